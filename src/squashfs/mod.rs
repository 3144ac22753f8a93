//! SquashFS images: a reader, a writer and a FUSE server. `docs/squashfs.md` is the manual.

mod codec;
mod file;
mod format;
mod original;
mod read;
mod serve;
pub(crate) mod tree;
mod write;

use std::path::Path;

use anyhow::{Context, Result};

pub(crate) use self::file::{Changed, is_damage, open_unread};
pub use self::file::{FileIdentity, open_file};
pub use self::format::directory::DirectoryEntry;
pub use self::format::inode::{Body, Inode, InodeRef};
pub(crate) use self::original::Original;
pub(crate) use self::read::Access;
pub use self::read::Image;
pub(crate) use self::serve::Connection;
pub use self::serve::{Owner, Server};
pub(crate) use self::tree::Checkpoint;
use self::tree::{Modes, Tree};
pub(crate) use self::write::{EARLY_FILE_BYTES, MAX_EARLY_FILES, Writer, write};
use crate::progress::Progress;

/// Fills an empty directory with what [`Server`] would show of an image, less the devices.
pub fn unpack(image: &Image, directory: &Path, progress: &Progress) -> Result<()> {
    let mut tree = Tree::new();
    tree.add_image(image, Modes::Usable)?;
    tree.extract(directory, progress)
        .with_context(|| format!("cannot unpack {}", image.name().display()))
}

/// As [`unpack`], in a way that another process can continue: see [`Tree::extract_from`].
pub(crate) fn unpack_from(
    image: &Image,
    directory: &Path,
    start: Checkpoint,
    reached: impl FnMut(Checkpoint) -> Result<()>,
) -> Result<u64> {
    let mut tree = Tree::new();
    tree.add_image(image, Modes::Usable)?;
    tree.extract_from(directory, start, reached)
}

/// The bytes in an image's files, less their holes.
pub fn unpacked_size(image: &Image) -> Result<u64> {
    let (mut tree, mut size) = (Tree::new(), 0u64);
    tree.add_image(image, Modes::Original)?;
    for (_, inode) in tree.files_of(image) {
        if let Body::File(layout) = image.inode(inode).with_context(|| image.unreadable())?.body {
            size = size.saturating_add(layout.size - layout.sparse);
        }
    }
    Ok(size)
}
