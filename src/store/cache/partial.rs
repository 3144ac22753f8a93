//! Entries that are built over several steps. One process stops at any point, and the next goes on.
//!
//! A partial entry's record has the size that it will reach, so it counts towards the limits and is
//! evicted like any other. Nothing in it is synced until it is published, so it is of use only
//! until the machine restarts.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::FlockOperation;

use super::checksum::SizeAndChecksum;
use super::record::{EntryRecord, RECORD};
use super::staged::StagedEntry;
use crate::config::store::days;
use crate::squashfs::Checkpoint;
use crate::store::Store;
use crate::store::disk::{age, make_private_directory, modified, readable_names_in, touch};
use crate::store::layout::Area;
use crate::store::lock::lock_existing;
use crate::store::records::write_json;
use crate::store::space::Usage;

/// The directory that is renamed into place.
const CONTENT: &str = "entry";
/// The checkpoints that have been reached, each as four numbers of 8 bytes.
const JOURNAL: &str = "journal";

pub struct Partial {
    path: PathBuf,
    journal: File,
    last: Checkpoint,
    /// The CRC-32 of each file's written part, by inode number.
    checksums: HashMap<u64, u32>,
    _lock: File,
}

impl Partial {
    /// The place of the partial entry that will be called `name`.
    pub fn path(store: &Store, name: &str) -> PathBuf {
        (store.area(Area::Partial)).join(format!("{name}{}", this_boot()))
    }

    /// Makes a partial entry, unless another process is faster. `prepare` gets the empty [`Self::content`].
    pub fn create(
        store: &Store,
        path: &Path,
        (label, Usage { bytes, inodes }): (&str, Usage),
        prepare: impl FnOnce(&Path) -> std::io::Result<()>,
    ) -> Result<()> {
        let scratch = store.scratch()?;
        let record = EntryRecord {
            name: label.into(),
            content: SizeAndChecksum {
                bytes,
                files: inodes,
                checksum: 0,
            },
            ..EntryRecord::default()
        };
        write_json(&scratch.path().join(RECORD), &record)?;
        File::create_new(scratch.path().join(JOURNAL))?;
        fs::create_dir(scratch.path().join(CONTENT))?;
        prepare(&scratch.path().join(CONTENT))?;
        make_private_directory(&store.area(Area::Partial))?;
        match scratch.publish(path) {
            Err(_) if Self::exists(path) => Ok(()),
            other => other,
        }
    }

    /// One that has lost a part, as to a cleaner or by being published, does not count.
    pub fn exists(path: &Path) -> bool {
        [RECORD, JOURNAL, CONTENT]
            .iter()
            .all(|name| path.join(name).exists())
    }

    /// Returns `None` if the entry is absent, or another process works on it.
    pub fn try_open(path: &Path) -> Result<Option<Self>> {
        let record = path.join(RECORD);
        let lock = lock_existing(&record, FlockOperation::NonBlockingLockExclusive)?;
        let Some(lock) = lock.filter(|_| Self::exists(path)) else {
            return Ok(None);
        };
        touch(&record)?;
        let journal = (File::options().read(true).append(true)).open(path.join(JOURNAL))?;
        let (mut last, mut checksums) = (Checkpoint::default(), HashMap::new());
        let (mut reader, mut words) = (BufReader::new(&journal), [[0; 8]; 4]);
        while reader.read_exact(words.as_flattened_mut()).is_ok() {
            let [entry, inode, offset, checksum] = words.map(u64::from_le_bytes);
            last = Checkpoint {
                entry,
                inode,
                offset,
                checksum: checksum as u32,
            };
            checksums.insert(inode, last.checksum);
        }
        Ok(Some(Self {
            path: path.to_owned(),
            journal,
            last,
            checksums,
            _lock: lock,
        }))
    }

    pub fn content(&self) -> PathBuf {
        self.path.join(CONTENT)
    }

    pub fn last_checkpoint(&self) -> Checkpoint {
        self.last
    }

    pub fn record(&mut self, reached: Checkpoint) -> Result<()> {
        let checksum = reached.checksum.into();
        let words = [reached.entry, reached.inode, reached.offset, checksum].map(u64::to_le_bytes);
        (self.journal.write_all(words.as_flattened())).context("cannot write in the store")?;
        self.checksums.insert(reached.inode, reached.checksum);
        self.last = reached;
        Ok(())
    }

    /// Call [`Self::discard`] once the result is published.
    pub fn stage(&self, destination: PathBuf, record: EntryRecord) -> Result<StagedEntry> {
        StagedEntry::in_directory(self.content(), destination, record, &self.checksums)
    }

    pub fn discard(self, store: &Store) -> Result<()> {
        store.discard(&self.path)
    }
}

/// Moves the partial entries that no step will finish into the trash.
pub fn discard_abandoned(store: &Store) -> Result<()> {
    let area = store.area(Area::Partial);
    for name in readable_names_in(&area) {
        let (path, record) = (area.join(&name), area.join(&name).join(RECORD));
        let is_recent = modified(&record).is_some_and(|time| age(time) < days(1));
        if is_recent && name.ends_with(&this_boot()) && Partial::exists(&path) {
            continue;
        }
        let lock = lock_existing(&record, FlockOperation::NonBlockingLockExclusive)?;
        if lock.is_some() || !record.exists() {
            store.discard(&path)?;
        }
    }
    Ok(())
}

/// The end of the names of the entries that were begun since the machine started.
fn this_boot() -> String {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!(".{}", id.trim())
}
