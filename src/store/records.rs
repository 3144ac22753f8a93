//! Reads and writes the store's small JSON files.
//!
//! Cleanup and saves run outside the job's cgroup, and the user can replace any of these files.
//! So reading has limits, and never blocks on a FIFO.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::open_regular;
use crate::runtime::root::shown_path;

/// The limit for one file. An image with the most layers allowed has a record of 32 KiB.
const MAX_RECORD_BYTES: u64 = 1 << 20;
/// The limit for all the files that one listing keeps in memory.
const MAX_LISTING_BYTES: usize = 64 << 20;

/// Fails with `InvalidData` if the file is too large or not a regular one.
pub(super) fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(4096);
    let mut file = open_regular(path)?.take(MAX_RECORD_BYTES + 1);
    if file.read_to_end(&mut content)? as u64 > MAX_RECORD_BYTES {
        let problem = format!("it is larger than {} MiB", MAX_RECORD_BYTES >> 20);
        return Err(io::Error::new(ErrorKind::InvalidData, problem));
    }
    Ok(content)
}

/// Returns `None` if the file is missing.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = match read_small_file(path) {
        Err(e) if e.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.and_then(|content| Ok(serde_json::from_slice(&content)?)),
    };
    parsed.with_context(|| format!("cannot read {}", shown_path(path).display()))
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = || -> io::Result<()> { fs::write(path, serde_json::to_vec(value)?) };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Reads the records of one directory, and counts their bytes against the limit for a listing.
#[derive(Default)]
pub(super) struct RecordReader {
    bytes_read: usize,
}

impl RecordReader {
    /// Returns `None` if the file is missing or damaged.
    pub fn read<T: DeserializeOwned>(&mut self, path: &Path) -> Result<Option<T>> {
        use ErrorKind::{InvalidData, NotADirectory, NotFound};
        let content = match read_small_file(path) {
            Err(e) if matches!(e.kind(), InvalidData | NotADirectory | NotFound) => {
                return Ok(None);
            }
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        self.bytes_read += content.len();
        ensure!(
            self.bytes_read <= MAX_LISTING_BYTES,
            "cannot read {}: it and the records beside it exceed {} MiB: remove some by hand",
            path.display(),
            MAX_LISTING_BYTES >> 20
        );
        Ok(serde_json::from_slice(&content).ok())
    }
}
