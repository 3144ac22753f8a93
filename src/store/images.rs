//! Images as the runtime sees them: a stack of directories, safe from eviction while leased.

use std::fmt;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::entry::{self, RECORD, Record};
use super::{Area, Layer, Snapshot, Store};
use crate::image::{Digest, Platform};
use crate::progress::Progress;
use crate::squashfs::FileIdentity;

/// The name of an image's directory in the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ImageId(pub(super) String);

impl ImageId {
    pub(super) fn of(digest: &Digest, platform: &Platform) -> Self {
        Self(entry::key(&[&digest.to_string(), &platform.to_string()]))
    }

    pub(super) fn of_file(identity: &FileIdentity) -> Self {
        Self(entry::key(&["file", &identity.key()]))
    }
}

impl fmt::Display for ImageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug)]
pub struct Lease {
    /// Keeps the image from eviction while any copy of the descriptor is open.
    pub lock: File,
    pub directory: PathBuf,
    /// Top first, as short names relative to `directory`. Some are links to directories.
    pub layers: Vec<PathBuf>,
}

impl Lease {
    /// The layers, bottom first, for a [`Snapshot`].
    pub fn snapshot_layers(&self) -> Vec<Layer> {
        let names = self.layers.iter().rev();
        names
            .map(|name| Layer::Directory(self.directory.join(name)))
            .collect()
    }
}

impl Store {
    pub(super) fn image_directory(&self, id: &ImageId) -> PathBuf {
        self.area(Area::Images).join(&id.0)
    }

    pub(super) fn has_image(&self, id: &ImageId) -> bool {
        self.image_directory(id).join(RECORD).exists()
    }

    /// Fills an empty file with an image that the caller holds, in the site's format.
    pub(super) fn write_image(&self, id: &ImageId, file: &File, progress: &Progress) -> Result<()> {
        let lease = self
            .lease(id)?
            .context("the image has gone from the store")?;
        Snapshot::of(lease.snapshot_layers()).write(file, &self.settings.save, None, progress)
    }

    /// `None` if the image has been evicted.
    pub fn lease(&self, id: &ImageId) -> Result<Option<Lease>> {
        let directory = self.image_directory(id);
        let Some(lock) = entry::hold(&directory)? else {
            return Ok(None);
        };
        let record: Option<Record> = entry::read_json(&directory.join(RECORD))
            .context("the store is damaged (run `pyxis verify --repair`)")?;
        Ok(record.map(|record| Lease {
            lock,
            layers: (0..record.height)
                .rev()
                .map(|n| n.to_string().into())
                .collect(),
            directory,
        }))
    }
}
