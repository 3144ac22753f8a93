//! What images, layers and copies have in common.
//!
//! Each is an entry: a directory with a record in it. A shared lock on the record keeps the entry
//! from eviction, and the record's modification time is that of the entry's last use.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::FlockOperation;

use super::damage::is_whole;
use super::record::{EntryRecord, RECORD};
use crate::store::lock::{lock_existing, pause};
use crate::store::records::read_json;

/// How long a reserved entry is kept from eviction for the process that will lease it.
const RESERVATION: Duration = Duration::from_secs(30);
/// Eviction holds an entry's lock for a moment, unless its job is suspended just then.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Takes an entry's shared lock, which keeps it from eviction, and records the use. Returns `None`
/// if the entry is absent.
pub fn lock(entry: &Path) -> Result<Option<File>> {
    let (path, start) = (entry.join(RECORD), Instant::now());
    let lock = || loop {
        match lock_existing(&path, FlockOperation::NonBlockingLockShared)? {
            None if path.exists() => pause(start),
            other => return Ok(other),
        }
        ensure!(
            start.elapsed() < LOCK_TIMEOUT,
            "a suspended job of yours is evicting it: try again when that has resumed"
        );
    };
    let record = lock().with_context(|| format!("cannot lock {}", entry.display()))?;
    if let Some(record) = &record {
        // A failure only makes the entry an earlier candidate for eviction.
        let _ = record.set_modified(SystemTime::now());
    }
    Ok(record)
}

/// As [`lock`], but also returns the record, and takes an entry that has lost files for absent.
pub fn lock_whole(entry: &Path) -> Result<Option<(File, EntryRecord)>> {
    let Some(lock) = lock(entry)? else {
        return Ok(None);
    };
    let record = read_json::<EntryRecord>(&entry.join(RECORD))
        .context("the store is damaged (run `pyxis verify --repair`)")?;
    let record = record.filter(|record| is_whole(entry, &record.layers));
    Ok(record.map(|record| (lock, record)))
}

/// Keeps an entry from eviction until another process locks it, by dating its last use ahead.
/// Returns whether the entry is there and whole.
pub fn reserve(entry: &Path) -> Result<bool> {
    let locked = lock_whole(entry)?;
    if let Some((record, _)) = &locked {
        let _ = record.set_modified(SystemTime::now() + RESERVATION);
    }
    Ok(locked.is_some())
}

pub fn is_reserved(last_use: SystemTime) -> bool {
    let ahead = last_use.duration_since(SystemTime::now());
    ahead.is_ok_and(|ahead| ahead <= RESERVATION)
}
