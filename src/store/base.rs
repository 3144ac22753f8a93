//! The image under a container's own files, as the container's `base.json` records it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::ImageId;
use super::records::{read_json, write_json};
use crate::runtime::root::shown_path;
use crate::squashfs::FileIdentity;

pub(super) const FILE_NAME: &str = "base.json";

/// [`Lower`](super::container::Lower) is the same, opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Base {
    /// Directories in the store, or else the file of that id among the site's images or in the shared cache.
    Image(ImageId),
    /// A `.sqsh` file.
    File {
        identity: FileIdentity,
        #[serde(with = "crate::bytes_as_text")]
        path: PathBuf,
    },
    /// The container has a private copy of its image.
    None,
}

impl Base {
    /// Records the base in a container's directory. The caller holds the image's lease until this
    /// returns. From then on, eviction skips the image.
    pub fn write(&self, container: &Path) -> Result<()> {
        let staged = container.join("base.new");
        write_json(&staged, self)?;
        // A power cut must not leave an empty file in place of the old one. A new container's keeper syncs.
        if container.join(FILE_NAME).exists() {
            fs::File::open(&staged)?.sync_data()?;
        }
        Ok(fs::rename(staged, container.join(FILE_NAME))?)
    }

    pub fn read(container: &Path) -> Result<Self> {
        let path = container.join(FILE_NAME);
        read_json(&path)?.with_context(|| format!("{} is missing", shown_path(&path).display()))
    }
}
