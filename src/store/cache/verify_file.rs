//! Checks the file of a site image, or of an image in the shared cache.

use anyhow::{Context, Result, ensure};

use super::checksum::checksum;
use crate::squashfs::{self, Image};
use crate::store::ImageId;
use crate::store::image_directory::ImageDirectory;

pub fn verify_file(directory: &ImageDirectory, id: &ImageId) -> Result<()> {
    let path = directory.file(id);
    let (file, _) = squashfs::open_file(&path)?;
    let Some(expected) = directory.checksum(id) else {
        // Without a checksum, only damage to the tables shows.
        return squashfs::unpacked_size(&Image::open(file, &path)?).map(drop);
    };
    let found = checksum(file, &mut vec![0; 1 << 20]);
    let found = found.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(found == expected, "{} has changed", path.display());
    Ok(())
}
