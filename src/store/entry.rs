//! What images, layers and copies have in common.
//!
//! Each is a directory with a record in it. A shared lock on the record keeps the entry from
//! eviction, and the record's modification time is that of the entry's last use.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::fs::FlockOperation;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lock::lock_existing;
use super::survey::{Survey, sync_tree};
use super::{Area, Scratch, Store};
use crate::image::{Digest, Platform};

pub(super) const RECORD: &str = "record.json";
/// The file in a copy's entry. Its readers lock it in place of the record.
pub(super) const COPY: &str = "image.sqsh";

/// How long an entry waits for the process that will lease it.
const RESERVATION: Duration = Duration::from_secs(30);

/// Up to this many files are synced one by one, so as not to wait for what other jobs write.
const FEW_FILES: u64 = 128;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// What the user called it when it came.
    pub name: String,
    pub digest: Option<Digest>,
    pub platform: Option<Platform>,
    /// The layer entries that an image needs.
    pub layers: Vec<String>,
    /// How many directories an image stacks. Their names are their numbers, 0 at the bottom.
    pub height: usize,
    pub survey: Survey,
}

/// An entry as it was found.
pub(super) struct Entry {
    pub area: Area,
    pub name: String,
    pub path: PathBuf,
    /// `None` if it is damaged.
    pub record: Option<Record>,
    pub last_use: SystemTime,
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        self.record.as_ref().map_or(0, |record| record.survey.bytes)
    }

    pub fn layers(&self) -> &[String] {
        self.record.as_ref().map_or(&[], |record| &record.layers)
    }

    pub fn label(&self) -> &str {
        self.record.as_ref().map_or(&self.name, |r| &r.name)
    }
}

/// A finished entry that has yet to appear.
pub(super) struct Sealed {
    scratch: Scratch,
    destination: PathBuf,
    files: u64,
}

impl Sealed {
    /// Completes the record and adds it. `checksums` has those that are known, by inode.
    pub fn new(
        scratch: Scratch,
        destination: PathBuf,
        record: Record,
        checksums: &HashMap<u64, u32>,
    ) -> Result<Self> {
        let survey = Survey::take(scratch.path(), checksums)
            .with_context(|| format!("cannot read {}", scratch.path().display()))?;
        write_json(&scratch.path().join(RECORD), &Record { survey, ..record })?;
        Ok(Self {
            scratch,
            destination,
            files: survey.files,
        })
    }
}

/// Makes entries of one area appear, once all that they hold is on the disk. The result keeps
/// them from eviction.
pub(super) fn publish(batch: Vec<Sealed>) -> Result<Vec<File>> {
    let Some(area) = batch.first().and_then(|entry| entry.destination.parent()) else {
        return Ok(Vec::new());
    };
    let area = File::open(area)?;
    let synced = match batch.iter().map(|entry| entry.files + 2).sum() {
        ..=FEW_FILES => batch.iter().try_for_each(|e| sync_tree(e.scratch.path())),
        _ => rustix::fs::syncfs(&area).map_err(io::Error::from),
    };
    synced.context("cannot write to the disk")?;
    let mut holds = Vec::new();
    for entry in batch {
        holds.extend(hold(entry.scratch.path())?);
        entry.scratch.publish(entry.destination)?;
    }
    area.sync_all().context("cannot write to the disk")?;
    Ok(holds)
}

/// Keeps an entry from eviction for as long as the result is open. `None` if it is absent.
pub(super) fn hold(entry: &Path) -> Result<Option<File>> {
    let record = lock_existing(&entry.join(RECORD), FlockOperation::LockShared)
        .with_context(|| format!("cannot lock {}", entry.display()))?;
    if let Some(record) = &record {
        // A failure only makes the entry an earlier candidate for eviction.
        let _ = record.set_modified(SystemTime::now());
    }
    Ok(record)
}

/// Keeps an entry from eviction until another process holds it, by dating its use ahead.
/// Returns whether the entry is there.
pub(super) fn reserve(entry: &Path) -> Result<bool> {
    let record = hold(entry)?;
    if let Some(record) = &record {
        let _ = record.set_modified(SystemTime::now() + RESERVATION);
    }
    Ok(record.is_some())
}

pub(super) fn is_reserved(last_use: SystemTime) -> bool {
    let ahead = last_use.duration_since(SystemTime::now());
    ahead.is_ok_and(|ahead| ahead <= RESERVATION)
}

/// How long ago that was, or zero.
pub(super) fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

pub(super) fn modified(path: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(path).and_then(|m| m.modified()).ok()
}

/// The names in a directory that are text, as all of ours are.
pub(super) fn names_in(directory: &Path) -> Result<Vec<String>> {
    let list = || -> io::Result<Vec<String>> {
        let all = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
        Ok(all
            .iter()
            .flat_map(|e| e.file_name().into_string())
            .collect())
    };
    list().with_context(|| format!("cannot read {}", directory.display()))
}

impl Store {
    pub(super) fn entries(&self, area: Area) -> Result<Vec<Entry>> {
        let names = names_in(&self.area(area))?.into_iter();
        names
            .filter_map(|name| self.entry(area, name).transpose())
            .collect()
    }

    pub(super) fn entry(&self, area: Area, name: String) -> Result<Option<Entry>> {
        let path = self.area(area).join(&name);
        let record = match fs::read(path.join(RECORD)) {
            Ok(content) => serde_json::from_slice(&content).ok(),
            Err(_) if !path.exists() => return Ok(None),
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => None,
            Err(e) => return Err(e).with_context(|| format!("cannot read {}", path.display())),
        };
        let last_use = modified(&path.join(RECORD)).unwrap_or(SystemTime::UNIX_EPOCH);
        Ok(Some(Entry {
            area,
            name,
            path,
            record,
            last_use,
        }))
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = match fs::read(path) {
        Err(e) if e.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.and_then(|content| Ok(serde_json::from_slice(&content)?)),
    };
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = || -> io::Result<()> { fs::write(path, serde_json::to_vec(value)?) };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A file name that stands for `parts`.
pub(super) fn key(parts: &[&str]) -> String {
    Digest::of(parts.join("\0").as_bytes()).hex()[..32].to_owned()
}
