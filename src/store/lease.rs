//! A stored image as an overlay takes it: a stack of directories that cannot be evicted.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Layer;
use super::cache::entry::{self, EntryRecord, RECORD};
use super::records::read_json;

#[derive(Debug)]
pub struct Lease {
    /// This lock keeps the image from eviction while any copy of the descriptor is open.
    pub lock: File,
    pub directory: PathBuf,
    /// The lower directories, top first, as short names in `directory`. Some are symlinks.
    pub layers: Vec<PathBuf>,
}

impl Lease {
    /// Returns `None` if there is no image in `directory`.
    pub(super) fn acquire(directory: PathBuf) -> Result<Option<Self>> {
        let Some(lock) = entry::lock(&directory)? else {
            return Ok(None);
        };
        let damaged = "the store is damaged (run `pyxis verify --repair`)";
        let record = read_json::<EntryRecord>(&directory.join(RECORD)).context(damaged)?;
        let Some(count) = record.map(|record| record.lower_directories) else {
            return Ok(None);
        };
        Ok(Some(Self {
            lock,
            layers: (0..count).rev().map(|n| n.to_string().into()).collect(),
            directory,
        }))
    }

    /// The layers, bottom first, for a [`Snapshot`](super::Snapshot).
    pub fn snapshot_layers(&self) -> Vec<Layer> {
        let names = self.layers.iter().rev();
        names
            .map(|name| Layer::Directory(self.directory.join(name)))
            .collect()
    }
}
