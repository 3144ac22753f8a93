//! Adds entries to a store, so that each is whole or absent, also after a power cut.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::checksum::{SizeAndChecksum, sync_tree};
use super::record::{EntryRecord, NOT_CONTENT, RECORD};
use super::{damage, entry};
use crate::store::records::write_json;
use crate::store::{Scratch, Store};

/// Up to this many files are synced one by one, so as not to wait for what other jobs write.
const FEW_FILES: u64 = 128;

/// Makes the directory that a layer or an image is built in.
pub fn begin(store: &Store) -> Result<Scratch> {
    let scratch = store.scratch()?;
    damage::plant_sentinels(scratch.path()).context("cannot write in the store")?;
    Ok(scratch)
}

/// A finished entry in a scratch directory or a partial entry, which [`publish`] renames into place.
pub struct StagedEntry {
    directory: PathBuf,
    _scratch: Option<Scratch>,
    destination: PathBuf,
    files: u64,
}

impl StagedEntry {
    /// Measures the entry and writes its record. `checksums` has the files' CRCs that are known
    /// already, by inode number.
    pub fn new(
        scratch: Scratch,
        destination: PathBuf,
        record: EntryRecord,
        checksums: &HashMap<u64, u32>,
    ) -> Result<Self> {
        let entry = Self::in_directory(scratch.path().into(), destination, record, checksums)?;
        Ok(Self {
            _scratch: Some(scratch),
            ..entry
        })
    }

    /// The same for a directory that the caller removes.
    pub fn in_directory(
        directory: PathBuf,
        destination: PathBuf,
        record: EntryRecord,
        checksums: &HashMap<u64, u32>,
    ) -> Result<Self> {
        let content = SizeAndChecksum::measure(&directory, &NOT_CONTENT, checksums)
            .with_context(|| format!("cannot read {}", directory.display()))?;
        write_json(&directory.join(RECORD), &EntryRecord { content, ..record })?;
        Ok(Self {
            directory,
            _scratch: None,
            destination,
            files: content.files,
        })
    }
}

/// Flushes entries of one area to the disk, and renames them into place. The returned locks keep
/// them from eviction.
pub fn publish(batch: Vec<StagedEntry>) -> Result<Vec<File>> {
    let Some(area) = batch.first().and_then(|entry| entry.destination.parent()) else {
        return Ok(Vec::new());
    };
    let area = File::open(area)?;
    let synced = match batch.iter().map(|entry| entry.files + 2).sum() {
        ..=FEW_FILES => batch.iter().try_for_each(|e| sync_tree(&e.directory)),
        _ => rustix::fs::syncfs(&area).map_err(io::Error::from),
    };
    synced.context("cannot write to the disk")?;
    let mut locks = Vec::new();
    for entry in batch {
        let placed = place(&entry.directory, &entry.destination);
        locks.push(
            placed.with_context(|| format!("cannot create {}", entry.destination.display()))?,
        );
    }
    area.sync_all().context("cannot write to the disk")?;
    Ok(locks)
}

/// Another process may have been faster, or the old entry may only have lost files. Either may be in
/// use, so it stays, and gets what it lacks from `fresh`.
fn place(fresh: &Path, destination: &Path) -> Result<File> {
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory};
    let own_lock = entry::lock(fresh)?.context("it was deleted while it was written")?;
    match fs::rename(fresh, destination) {
        Err(e) if [AlreadyExists, DirectoryNotEmpty].contains(&e.kind()) => {}
        Err(e) if e.kind() == NotADirectory => {
            fs::remove_file(destination)?;
            return Ok(fs::rename(fresh, destination).map(|()| own_lock)?);
        }
        other => return Ok(other.map(|()| own_lock)?),
    }
    let lock = match entry::lock(destination)? {
        Some(lock) => lock,
        // It has just been evicted.
        None if fs::rename(fresh, destination).is_ok() => return Ok(own_lock),
        None => {
            damage::remove_sentinels(destination);
            fs::rename(fresh.join(RECORD), destination.join(RECORD))?;
            own_lock
        }
    };
    if !damage::is_whole(destination, &[]) {
        damage::restore(fresh, destination)?;
        ensure!(
            damage::is_whole(destination, &[]),
            "its files are being deleted, as by a cleaner"
        );
    }
    Ok(lock)
}
