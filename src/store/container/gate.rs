//! The two locks of a container.
//!
//! The gate lets one process at a time make, mount, join, rename or remove it. A tenancy is held
//! for as long as it is mounted or read, because the kernel would mount its files twice. Tenancies
//! begin only at the gate.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::{Container, ContainerId, RECORD, Record, UNSAVED};
use crate::channel::Fd;
use crate::store::entry::write_json;
use crate::store::lock::lock_existing;
use crate::store::{Store, make_private_directory};

const GATE: &str = "gate";
const TENANCY: &str = "lock";
const DRAFT: &str = "record.new";

/// Lasts while any copy of it is open, in any process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenancy(Fd);

pub struct Gate {
    pub id: ContainerId,
    pub container: Container,
    /// Still leads there after the root has been switched.
    directory: File,
    _lock: File,
}

impl Store {
    /// Waits at a container's gate. Its directory is made if need be.
    pub fn gate(&self, id: &ContainerId) -> Result<Gate> {
        loop {
            let path = self.container(id).path;
            make_private_directory(&path)
                .map_err(|error| self.explain_full_disk(error.into()))
                .with_context(|| format!("cannot create {}", path.display()))?;
            if let Some(gate) = self.existing_gate(id)? {
                return Ok(gate);
            }
        }
    }

    /// `None` if there is no such directory by the time that the gate is free.
    pub fn existing_gate(&self, id: &ContainerId) -> Result<Option<Gate>> {
        self.pass(id, FlockOperation::LockExclusive)
    }

    /// `None` also if another process is at the gate.
    pub(crate) fn free_gate(&self, id: &ContainerId) -> Result<Option<Gate>> {
        self.pass(id, FlockOperation::NonBlockingLockExclusive)
    }

    fn pass(&self, id: &ContainerId, operation: FlockOperation) -> Result<Option<Gate>> {
        let container = self.container(id);
        let pass = || -> io::Result<Option<(File, File)>> {
            let Some(lock) = lock_file(&container, GATE, operation)? else {
                return Ok(None);
            };
            Ok(Some((File::open(&container.path)?, lock)))
        };
        let passed = pass()
            .map_err(|error| self.explain_full_disk(error.into()))
            .with_context(|| format!("cannot lock {}", container.path.display()))?;
        Ok(passed.map(|(directory, _lock)| Gate {
            id: id.clone(),
            container,
            directory,
            _lock,
        }))
    }
}

fn lock_file(container: &Container, name: &str, how: FlockOperation) -> io::Result<Option<File>> {
    let path = container.path.join(name);
    match File::options().append(true).create(true).open(&path) {
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.and_then(|_| lock_existing(&path, how)),
    }
}

impl Gate {
    /// Becomes one of the container's tenants.
    pub fn share(&self) -> Result<Tenancy> {
        let lock = lock_file(&self.container, TENANCY, FlockOperation::LockShared)?;
        Ok(Tenancy(Fd::new(lock.context("the container has gone")?)))
    }

    /// Whether it has no tenant. That holds until the gate is left.
    pub fn is_vacant(&self) -> Result<bool> {
        let how = FlockOperation::NonBlockingLockExclusive;
        Ok(lock_file(&self.container, TENANCY, how)?.is_some())
    }

    /// Gives the tenants time to leave. A lock cannot be waited for with a time limit.
    pub fn wait_until_vacant(&self, patience: Duration) -> Result<bool> {
        let start = Instant::now();
        while !self.is_vacant()? {
            let waited = start.elapsed();
            if waited > patience {
                return Ok(false);
            }
            std::thread::sleep(
                (waited / 8).clamp(Duration::from_millis(1), Duration::from_secs(1)),
            );
        }
        Ok(true)
    }

    /// Leaves a vacant directory with an empty container that does not exist yet.
    pub fn clear(&self, store: &Store) -> Result<()> {
        let container = &self.container;
        store.discard(&container.path.join(RECORD))?;
        for entry in fs::read_dir(&container.path)? {
            let entry = entry?;
            if entry.file_name() != GATE && entry.file_name() != TENANCY {
                store.discard(&entry.path())?;
            }
        }
        fs::create_dir(container.files())?;
        Ok(fs::create_dir(container.mount_point())?)
    }

    /// Gives a vacant container a work directory that an overlay accepts.
    pub fn renew_work_directory(&self, store: &Store) -> Result<()> {
        let work = self.container.work();
        // A volatile mount leaves a mark, and the kernel refuses a directory that has it.
        if work.join("work/incompat").exists() {
            store.discard(&work)?;
        }
        Ok(make_private_directory(&work)?)
    }

    /// Has the container rescued when it ends, unless `step` has saved it by then.
    pub fn expect_save(&self, step: &str) -> Result<()> {
        let (name, flags) = (format!("{UNSAVED}{step}"), OFlags::CREATE | OFlags::CLOEXEC);
        rustix::fs::openat(&self.directory, name, flags, Mode::RUSR)
            .context("cannot write in the store")?;
        Ok(())
    }

    /// Writes the record that [`Gate::commit`] puts in force.
    pub fn draft(&self, record: &Record) -> Result<()> {
        write_json(&self.container.path.join(DRAFT), record)
    }

    /// Makes the container exist.
    pub fn commit(&self) -> Result<()> {
        rustix::fs::renameat(&self.directory, DRAFT, &self.directory, RECORD)
            .context("cannot write the container's record")
    }

    pub fn directory(&self) -> &File {
        &self.directory
    }

    /// Moves the container into the trash.
    pub fn discard(self, store: &Store) -> Result<()> {
        store.discard(&self.container.path)
    }
}
