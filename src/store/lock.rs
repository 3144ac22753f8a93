//! Locks on files that may be renamed or removed while somebody waits for them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FlockOperation;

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
        let held = file.metadata()?;
        if fs::metadata(path).is_ok_and(|now| now.ino() == held.ino()) {
            return Ok(Some(file));
        }
    }
}

/// The sole right to do some work. Its file goes when the work ends.
#[derive(Debug)]
pub struct Turn {
    path: PathBuf,
    _file: File,
}

impl Turn {
    pub fn wait(path: PathBuf) -> io::Result<Self> {
        Self::take(path, FlockOperation::LockExclusive)?.ok_or(ErrorKind::WouldBlock.into())
    }

    /// `None` if somebody else has the turn.
    pub fn try_take(path: PathBuf) -> io::Result<Option<Self>> {
        Self::take(path, FlockOperation::NonBlockingLockExclusive)
    }

    fn take(path: PathBuf, operation: FlockOperation) -> io::Result<Option<Self>> {
        Ok(lock(&path, true, operation)?.map(|_file| Self { path, _file }))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
