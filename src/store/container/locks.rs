//! The two locks of a container.
//!
//! The setup lock is exclusive. A process holds it while it creates, mounts, joins, renames or
//! removes the container. The in-use lock is shared, and is held for as long as the container is
//! mounted or read, because the kernel would let its upper directory be mounted twice. Only the
//! holder of the setup lock can take the in-use lock.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::FlockOperation;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::directory::{RECORD, mark_unsaved};
use super::{Container, ContainerId, Record};
use crate::channel::Fd;
use crate::runtime::processes::is_suspended;
use crate::store::Store;
use crate::store::disk::make_private_directory;
use crate::store::lock::{lock_existing, pause};
use crate::store::records::{read_small_file, write_json};

const SETUP_LOCK: &str = "gate";
pub(super) const IN_USE_LOCK: &str = "lock";
const STAGED_RECORD: &str = "record.new";

/// A container's in-use lock. It is held while any copy of it is open, in any process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InUseLock(Fd);

impl InUseLock {
    /// Records the end of a use, which a keeper that was suspended and then killed has not done.
    pub(crate) fn release(self) {
        let file = self.0.into_owned().map(File::from);
        let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// Whether this is the lock of `container`. Returns `None` if that has no lock's file.
    pub(crate) fn is_of(&self, container: &Container) -> Option<bool> {
        let theirs = rustix::fs::stat(container.path().join(IN_USE_LOCK)).ok()?;
        Some(rustix::fs::fstat(&self.0).ok()?.st_ino == theirs.st_ino)
    }
}

impl Container {
    /// Whether a process has the container mounted, or reads it. This creates no file.
    ///
    /// A container that is being set up does not count, since the caller may be the failed start.
    pub(in crate::store) fn is_in_use(&self) -> bool {
        let how = FlockOperation::NonBlockingLockExclusive;
        let Ok(Some(_setup_lock)) = lock_existing(&self.path().join(SETUP_LOCK), how) else {
            return false;
        };
        let path = self.path().join(IN_USE_LOCK);
        matches!(lock_existing(&path, how), Ok(None)) && path.exists()
    }
}

/// A container's setup lock, with the operations that need it.
pub struct SetupLock {
    pub id: ContainerId,
    pub container: Container,
    /// The container's directory, which this descriptor still reaches after `pivot_root`.
    directory: File,
    lock: File,
}

impl SetupLock {
    /// Waits for the lock, and creates the container's directory if it is missing.
    pub fn acquire(store: &Store, id: &ContainerId) -> Result<Self> {
        let container = store.container(id);
        loop {
            make_private_directory(container.path())
                .map_err(|error| store.explain_full_disk(error.into()))
                .with_context(|| format!("cannot create {}", container.path().display()))?;
            if let Some(lock) = Self::acquire_existing(store, id)? {
                return Ok(lock);
            }
        }
    }

    /// Waits for the lock. Returns `None` if the container has no directory by then. It fails once
    /// the job that has the lock has been suspended for `takeover_seconds`.
    pub fn acquire_existing(store: &Store, id: &ContainerId) -> Result<Option<Self>> {
        let (container, start) = (store.container(id), Instant::now());
        let mut last_seen_running = start;
        loop {
            match Self::try_acquire(store, id)? {
                None if container.path().exists() => pause(start),
                other => return Ok(other),
            }
            match holder(&container).filter(|&(pid, _)| is_suspended(pid)) {
                None => last_seen_running = Instant::now(),
                Some((_, job)) => ensure!(
                    last_seen_running.elapsed() < store.settings().store.takeover(),
                    "job {job} was suspended while it started the container {}: try again when it \
                     has resumed, or choose another name",
                    id.label()
                ),
            }
        }
    }

    /// Returns `None` if another process holds the lock, or the container has no directory.
    pub(crate) fn try_acquire(store: &Store, id: &ContainerId) -> Result<Option<Self>> {
        let (container, operation) = (
            store.container(id),
            FlockOperation::NonBlockingLockExclusive,
        );
        let lock = || -> io::Result<Option<(File, File)>> {
            let Some(lock) = lock_file(&container, SETUP_LOCK, operation)? else {
                return Ok(None);
            };
            Ok(Some((File::open(container.path())?, lock)))
        };
        let locked = lock()
            .map_err(|error| store.explain_full_disk(error.into()))
            .with_context(|| format!("cannot lock {}", container.path().display()))?;
        Ok(locked.map(|(directory, lock)| Self {
            id: id.clone(),
            container,
            directory,
            lock,
        }))
    }

    /// Tells those who wait for the lock that this process of `job` has it.
    pub(crate) fn sign(&self, job: u32) {
        let line = format!("{:10} {job:10}", std::process::id());
        let _ = self.lock.write_all_at(line.as_bytes(), 0);
    }

    /// Takes the container's in-use lock.
    pub fn lock_in_use(&self) -> Result<InUseLock> {
        let lock = lock_file(&self.container, IN_USE_LOCK, FlockOperation::LockShared)?;
        Ok(InUseLock(Fd::new(lock.context("the container has gone")?)))
    }

    /// Whether no process holds the in-use lock. None can take it before `self` is dropped.
    pub fn is_unused(&self) -> Result<bool> {
        let how = FlockOperation::NonBlockingLockExclusive;
        Ok(lock_file(&self.container, IN_USE_LOCK, how)?.is_some())
    }

    /// Returns false if the container is still in use after `timeout`.
    pub fn wait_until_unused(&self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        while !self.is_unused()? {
            if start.elapsed() > timeout {
                return Ok(false);
            }
            pause(start);
        }
        Ok(true)
    }

    /// Replaces an unused container with an empty one, which exists once it has a record.
    pub fn clear(&self, store: &Store) -> Result<()> {
        let container = &self.container;
        if container.exists() {
            store.discard(&container.path().join(RECORD))?;
        }
        for entry in fs::read_dir(container.path())? {
            let entry = entry?;
            if entry.file_name() != SETUP_LOCK && entry.file_name() != IN_USE_LOCK {
                store.discard(&entry.path())?;
            }
        }
        fs::create_dir(container.files())?;
        Ok(fs::create_dir(container.mount_point())?)
    }

    /// Gives an unused container a work directory that an overlay accepts.
    pub fn renew_work_directory(&self, store: &Store) -> Result<()> {
        let work = self.container.work();
        // A volatile mount leaves this marker, and the kernel refuses a directory that has it.
        if work.join("work/incompat").exists() {
            store.discard(&work)?;
        }
        Ok(make_private_directory(&work)?)
    }

    /// Marks the container, so that cleanup keeps it under a name unless `step` has saved it.
    pub fn expect_save(&self, step: &str) -> Result<()> {
        mark_unsaved(&self.directory, step)
    }

    /// Writes the record that [`SetupLock::commit`] renames into place.
    pub fn stage_record(&self, record: &Record) -> Result<()> {
        write_json(&self.container.path().join(STAGED_RECORD), record)
    }

    /// Renames the staged record into place, which makes the container exist.
    pub fn commit(&self) -> Result<()> {
        rustix::fs::renameat(&self.directory, STAGED_RECORD, &self.directory, RECORD)
            .context("cannot write the container's record")
    }

    pub fn directory(&self) -> &File {
        &self.directory
    }

    /// Moves the container into the trash.
    pub fn discard(self, store: &Store) -> Result<()> {
        store.discard(self.container.path())
    }
}

/// The process and the job that last signed the setup lock.
fn holder(container: &Container) -> Option<(Pid, u32)> {
    let line = String::from_utf8(read_small_file(&container.path().join(SETUP_LOCK)).ok()?).ok()?;
    let (pid, job) = line.trim().split_once(' ')?;
    Some((
        Pid::from_raw(pid.parse::<u32>().ok()?.try_into().ok()?)?,
        job.trim().parse().ok()?,
    ))
}

fn lock_file(container: &Container, name: &str, how: FlockOperation) -> io::Result<Option<File>> {
    let path = container.path().join(name);
    // Opening a FIFO blocks, unless it is for both reading and writing.
    match File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(&path)
    {
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.and_then(|_| lock_existing(&path, how)),
    }
}
