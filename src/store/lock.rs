//! Locks on files that may be renamed or removed while a process waits for them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::FlockOperation;

#[allow(deprecated)]
pub use crate::deprecated::store::Turn;

/// Locks the file that is at `path` once the lock is granted. `None` means that there is no such
/// file, or that the operation does not wait and the file is busy.
pub fn lock_existing(path: &Path, operation: FlockOperation) -> io::Result<Option<File>> {
    match lock(path, false, operation) {
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(None),
        other => other,
    }
}

fn lock(path: &Path, create: bool, operation: FlockOperation) -> io::Result<Option<File>> {
    // NFS grants an exclusive lock only on a file that is open for writing.
    let mut options = File::options();
    options.read(true).write(true).create(create).mode(0o600);
    loop {
        let file = options.open(path)?;
        match rustix::io::retry_on_intr(|| rustix::fs::flock(&file, operation)) {
            Err(rustix::io::Errno::WOULDBLOCK) => return Ok(None),
            other => other?,
        }
        if is_at(&file, path)? {
            return Ok(Some(file));
        }
    }
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let held = file.metadata()?;
    Ok(fs::metadata(path).is_ok_and(|now| now.ino() == held.ino()))
}

/// Sleeps between two tries for a lock that has been wanted since `start`. `flock` has no timeout.
pub(super) fn pause(start: Instant) {
    let pause = start.elapsed() / 8;
    std::thread::sleep(pause.clamp(Duration::from_micros(500), Duration::from_millis(100)));
}

/// An exclusive lock on a file that exists only while the lock is held.
#[derive(Debug)]
pub struct LockFile {
    path: PathBuf,
    file: File,
}

impl LockFile {
    pub fn acquire(path: PathBuf) -> io::Result<Self> {
        Self::open(path, FlockOperation::LockExclusive)?.ok_or(ErrorKind::WouldBlock.into())
    }

    /// Returns `None` if another process holds the lock.
    pub fn try_acquire(path: PathBuf) -> io::Result<Option<Self>> {
        Self::open(path, FlockOperation::NonBlockingLockExclusive)
    }

    fn open(path: PathBuf, operation: FlockOperation) -> io::Result<Option<Self>> {
        Ok(lock(&path, true, operation)?.map(|file| Self { path, file }))
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // A process that has taken over has a file of its own there.
        if is_at(&self.file, &self.path).unwrap_or(false) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
