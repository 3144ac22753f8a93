//! What images, layers and copies have in common.
//!
//! Each is an entry: a directory with a record in it. A shared lock on the record keeps the entry
//! from eviction, and the record's modification time is that of the entry's last use.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::fs::FlockOperation;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::checksum::SizeAndChecksum;
use crate::image::{Digest, Platform};
use crate::store::lock::lock_existing;

pub const RECORD: &str = "record.json";
/// The file in a copy's entry. Its readers lock it in place of the record.
pub const COPY: &str = "image.sqsh";

/// How long a reserved entry is kept from eviction for the process that will lease it.
const RESERVATION: Duration = Duration::from_secs(30);

/// The kernel's limit for an overlay's lower directories.
const MAX_LOWER_DIRECTORIES: usize = 500;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EntryRecord {
    /// The name under which the user first asked for the entry.
    pub name: String,
    pub digest: Option<Digest>,
    pub platform: Option<Platform>,
    /// The layer entries that an image needs.
    pub layers: Vec<String>,
    /// How many directories an image stacks. Their names are their numbers, 0 at the bottom.
    #[serde(rename = "height", deserialize_with = "lower_directory_count")]
    pub lower_directories: usize,
    #[serde(rename = "survey")]
    pub content: SizeAndChecksum,
}

/// A lease holds a name for each directory in memory, so a damaged count must not get that far.
fn lower_directory_count<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    match usize::deserialize(input)? {
        count @ ..=MAX_LOWER_DIRECTORIES => Ok(count),
        _ => Err(Error::custom(format!(
            "an overlay takes at most {MAX_LOWER_DIRECTORIES} directories"
        ))),
    }
}

/// Takes an entry's shared lock, which keeps it from eviction, and records the use. Returns `None`
/// if the entry is absent.
pub fn lock(entry: &Path) -> Result<Option<File>> {
    let record = lock_existing(&entry.join(RECORD), FlockOperation::LockShared)
        .with_context(|| format!("cannot lock {}", entry.display()))?;
    if let Some(record) = &record {
        // A failure only makes the entry an earlier candidate for eviction.
        let _ = record.set_modified(SystemTime::now());
    }
    Ok(record)
}

/// Keeps an entry from eviction until another process locks it, by dating its last use ahead.
/// Returns whether the entry is there.
pub fn reserve(entry: &Path) -> Result<bool> {
    let record = lock(entry)?;
    if let Some(record) = &record {
        let _ = record.set_modified(SystemTime::now() + RESERVATION);
    }
    Ok(record.is_some())
}

pub fn is_reserved(last_use: SystemTime) -> bool {
    let ahead = last_use.duration_since(SystemTime::now());
    ahead.is_ok_and(|ahead| ahead <= RESERVATION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_the_first_release_is_read_and_written_unchanged() {
        let json = concat!(
            r#"{"name":"/a.sqsh","digest":null,"platform":null,"layers":[],"height":1,"#,
            r#""survey":{"bytes":4096,"files":2,"fingerprint":7}}"#
        );
        let record: EntryRecord = serde_json::from_str(json).unwrap();
        assert_eq!((record.lower_directories, record.content.checksum), (1, 7));
        assert_eq!(serde_json::to_string(&record).unwrap(), json);
    }
}
