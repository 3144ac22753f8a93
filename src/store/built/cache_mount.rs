//! The directories of `RUN --mount=type=cache`, which outlast their builds.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::AtFlags;
use tracing::info;

use crate::store::cache::checksum::SizeAndChecksum;
use crate::store::cache::entry;
use crate::store::cache::evict::{Goal, evict};
use crate::store::cache::record::{Built, EntryRecord, RECORD};
use crate::store::cache::staged::{self, StagedEntry};
use crate::store::image_id::hashed_name;
use crate::store::records::write_json;
use crate::store::walk::for_each_name;
use crate::store::{ImageId, Store};

const FILES: &str = "files";

pub struct CacheMount {
    id: String,
    entry: PathBuf,
    /// These keep the entry from eviction, and from other builds if it is not shared.
    _locks: Vec<File>,
}

impl CacheMount {
    /// A new directory gets `mode`. Unless `is_shared`, this waits for the builds that use it.
    pub fn open(store: &Store, id: &str, mode: u32, is_shared: bool) -> Result<Self> {
        let entry = entry_of(store, id);
        let mut locks = match entry::lock(&entry)? {
            Some(lock) => vec![lock],
            None => {
                let staged =
                    StagedEntry::new(store.scratch()?, entry.clone(), record(id), &HashMap::new())?;
                staged::publish(vec![staged])?
            }
        };
        let files = entry.join(FILES);
        if fs::create_dir(&files).is_ok() {
            fs::set_permissions(&files, Permissions::from_mode(mode | 0o700))?;
        }
        let directory = File::open(&entry).context("cannot open a cache mount")?;
        if !is_shared && directory.try_lock().is_err() {
            info!("waiting for another build that uses the cache {id:?}");
            directory.lock()?;
        }
        locks.push(directory);
        Ok(Self {
            id: id.into(),
            entry,
            _locks: locks,
        })
    }

    /// One that another build is using stays.
    pub fn empty(store: &Store, id: &str) -> Result<()> {
        let path = entry_of(store, id);
        evict(store, Goal::Chosen(&|entry| entry.path == path)).map(drop)
    }

    pub fn path(&self) -> PathBuf {
        self.entry.join(FILES)
    }
}

fn entry_of(store: &Store, id: &str) -> PathBuf {
    store.image_path(&ImageId(hashed_name(&["cache mount", id])))
}

fn record(id: &str) -> EntryRecord {
    EntryRecord {
        name: format!("--mount=type=cache,id={id}"),
        built: Some(Built::CacheMount),
        ..EntryRecord::default()
    }
}

impl Drop for CacheMount {
    /// Tells eviction the new size. The record is the file that is locked, so it changes in place.
    fn drop(&mut self) {
        let mut content = SizeAndChecksum::default();
        let _ = for_each_name(&self.path(), |directory, name| {
            let found = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW);
            content.bytes += found.map_or(0, |found| found.st_blocks as u64 * 512);
            content.files += 1;
        });
        let _ = write_json(
            &self.entry.join(RECORD),
            &EntryRecord {
                content,
                ..record(&self.id)
            },
        );
    }
}
