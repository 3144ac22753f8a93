//! A lock that keeps a node's processes from doing the same work twice.
//!
//! Slurm can suspend its holder for days. So the holder keeps the file's modification time fresh,
//! and a waiter takes over when that has stood still. Both may then finish the work, which is
//! harmless, because results are renamed into place.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::disk::age;
use super::heartbeat::Heartbeat;
use super::lock::{LockFile, pause};

/// It has a thread, so a task must not hold one.
pub(super) struct WorkLock {
    _heartbeat: Heartbeat,
    _lock: LockFile,
}

impl WorkLock {
    /// Returns `None` if the work is done before the lock is free.
    pub fn acquire(
        path: &Path,
        takeover: Duration,
        is_done: impl Fn() -> bool,
    ) -> io::Result<Option<Self>> {
        // Release 0.1.0 has no heartbeat, and leaves the file empty.
        let is_silent = |found: fs::Metadata| {
            found.len() > 0 && found.modified().is_ok_and(|time| age(time) > takeover)
        };
        let start = Instant::now();
        loop {
            if let Some(lock) = LockFile::try_acquire(path.to_owned())? {
                return Self::hold(lock, takeover).map(Some);
            } else if is_done() {
                return Ok(None);
            } else if fs::metadata(path).is_ok_and(is_silent) {
                let _ = fs::remove_file(path);
            }
            pause(start);
        }
    }

    fn hold(lock: LockFile, takeover: Duration) -> io::Result<Self> {
        // Neither call needs space on the disk. If they fail, a waiter takes over.
        let beat = |file: &File| drop(file.set_modified(SystemTime::now()));
        let file = lock.file().try_clone()?;
        let _ = file.set_len(1);
        beat(&file);
        Ok(Self {
            _heartbeat: Heartbeat::start(takeover, move |_| beat(&file))?,
            _lock: lock,
        })
    }
}
