//! What a container's own files lie on.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::entry::{read_json, write_json};
use super::{Area, ImageId, Store};
use crate::squashfs::FileIdentity;

const FILE_NAME: &str = "base.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Base {
    Image(ImageId),
    File {
        identity: FileIdentity,
        #[serde(with = "crate::bytes_as_text")]
        path: PathBuf,
    },
    /// The container has a private copy of its image.
    None,
}

impl Base {
    /// Records the base in a container's directory, without a sync. Hold the image's lease until
    /// that directory is in its place: from then on eviction spares the base.
    pub fn write(&self, container: &Path) -> Result<()> {
        let draft = container.join("base.new");
        write_json(&draft, self)?;
        Ok(fs::rename(draft, container.join(FILE_NAME))?)
    }

    pub fn read(container: &Path) -> Result<Self> {
        let path = container.join(FILE_NAME);
        read_json(&path)?.with_context(|| format!("{} is missing", path.display()))
    }
}

impl Store {
    /// The entries that containers lie on.
    pub(super) fn bases(&self) -> Result<HashSet<PathBuf>> {
        let mut entries = HashSet::new();
        // A step's container can be given a name, so one that moves meanwhile is seen second.
        for area in [Area::Steps, Area::Containers] {
            for container in fs::read_dir(self.area(area))? {
                entries.extend(match Base::read(&container?.path()) {
                    Ok(Base::Image(id)) => Some(self.image_directory(&id)),
                    Ok(Base::File { identity, .. }) => Some(self.copy_directory(&identity)),
                    Ok(Base::None) | Err(_) => None,
                });
            }
        }
        Ok(entries)
    }
}
