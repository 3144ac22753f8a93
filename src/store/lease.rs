//! A stored image as an overlay takes it: a stack of directories that cannot be evicted.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Layer;
use super::cache::record::{EntryRecord, RECORD};
use super::cache::{damage, entry};
use super::records::read_json;
use super::space::Usage;

#[derive(Debug, thiserror::Error)]
#[error("files of the image have been deleted from the store, as by a cleaner or an epilog")]
pub(crate) struct ImageLost;

#[derive(Debug)]
pub struct Lease {
    /// This lock keeps the image from eviction while any copy of the descriptor is open.
    pub lock: File,
    pub directory: PathBuf,
    /// The lower directories, top first, as short names in `directory`. Some are symlinks.
    pub layers: Vec<PathBuf>,
}

impl Lease {
    /// Returns `None` if there is no image in `directory`, or if it has lost files.
    pub(super) fn acquire(directory: PathBuf) -> Result<Option<Self>> {
        let Some((lock, record)) = entry::lock_whole(&directory)? else {
            return Ok(None);
        };
        let count = record.lower_directories;
        Ok(Some(Self {
            lock,
            layers: (0..count).rev().map(|n| n.to_string().into()).collect(),
            directory,
        }))
    }

    /// Counts the image's files, and fails if any has been deleted. The next start then fetches them.
    pub(crate) fn check_whole(&self) -> Result<()> {
        let record = read_json::<EntryRecord>(&self.directory.join(RECORD))?;
        ensure!(
            record.is_some_and(|r| damage::is_whole_by_count(&self.directory, &r.layers)),
            ImageLost
        );
        Ok(())
    }

    /// The path that the file had, if this image is an unpacked one.
    pub(super) fn unpacked_from(&self) -> Option<PathBuf> {
        let record = read_json::<EntryRecord>(&self.directory.join(RECORD)).ok()??;
        record.digest.is_none().then(|| record.name.into())
    }

    /// The room that the image's files take.
    pub(super) fn usage(&self) -> Result<Usage> {
        let read = |entry: &Path| read_json::<EntryRecord>(&entry.join(RECORD))?.context(ImageLost);
        let entries = damage::with_layers(&self.directory, &read(&self.directory)?.layers);
        (entries.iter()).try_fold(
            Usage::default(),
            |sum, entry| Ok(sum + read(entry)?.usage()),
        )
    }

    /// The layers, bottom first, for a [`Snapshot`](super::Snapshot).
    pub fn snapshot_layers(&self) -> Vec<Layer> {
        let names = self.layers.iter().rev();
        names
            .map(|name| Layer::Directory(self.directory.join(name)))
            .collect()
    }
}
