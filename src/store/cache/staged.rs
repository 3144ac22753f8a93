//! Adds entries to a store, so that each is whole or absent, also after a power cut.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::checksum::{SizeAndChecksum, sync_tree};
use super::entry::{self, EntryRecord, RECORD};
use crate::store::Scratch;
use crate::store::records::write_json;

/// Up to this many files are synced one by one, so as not to wait for what other jobs write.
const FEW_FILES: u64 = 128;

/// A finished entry in a scratch directory, which [`publish`] renames into place.
pub struct StagedEntry {
    scratch: Scratch,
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
        let content = SizeAndChecksum::measure(scratch.path(), RECORD, checksums)
            .with_context(|| format!("cannot read {}", scratch.path().display()))?;
        write_json(
            &scratch.path().join(RECORD),
            &EntryRecord { content, ..record },
        )?;
        Ok(Self {
            scratch,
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
        ..=FEW_FILES => batch.iter().try_for_each(|e| sync_tree(e.scratch.path())),
        _ => rustix::fs::syncfs(&area).map_err(io::Error::from),
    };
    synced.context("cannot write to the disk")?;
    let mut locks = Vec::new();
    for entry in batch {
        locks.extend(entry::lock(entry.scratch.path())?);
        entry.scratch.publish(entry.destination)?;
    }
    area.sync_all().context("cannot write to the disk")?;
    Ok(locks)
}
