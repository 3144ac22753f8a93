//! The user and the directory with which root has a site image pulled.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Group, User};

use crate::store::entry;
use crate::store::lock::LockFile;
use crate::store::shelf::Shelf;
use crate::sys::host_name;
use crate::sys::process::Credentials;

/// Distributions give these ids to nobody, and a container's range of ids still has them.
const SPARE_IDS: std::ops::Range<u32> = 65_520..65_534;

/// The home of a user who has no account. Daemons run as `nobody`, and could change the image.
pub struct Workspace {
    pub home: PathBuf,
    pub user: Credentials,
    _lock: LockFile,
}

impl Workspace {
    /// Waits until no other pull runs on this node. `shelf` is the node's own.
    pub fn create(shelf: &Shelf) -> Result<Self> {
        let home = home_on(shelf);
        let id = SPARE_IDS.rev().find(|&id| is_unused(id));
        let id = id.with_context(|| format!("all of the ids {SPARE_IDS:?} have accounts"))?;
        let create = || -> io::Result<LockFile> {
            let lock = LockFile::acquire(home.with_extension("lock"))?;
            remove(&home)?;
            DirBuilder::new().mode(0o700).create(&home)?;
            chown(&home, Some(id), Some(id))?;
            Ok(lock)
        };
        let _lock = create().with_context(|| format!("cannot create {}", home.display()))?;
        let (uid, gid, groups) = (id, id, Vec::new());
        let user = Credentials { uid, gid, groups };
        Ok(Self { home, user, _lock })
    }

    /// Removes what a killed pull has left.
    pub fn remove_abandoned(shelf: &Shelf) -> Result<()> {
        let home = home_on(shelf);
        let lock = LockFile::try_acquire(home.with_extension("lock"));
        lock.and_then(|lock| lock.map_or(Ok(()), |_lock| remove(&home)))
            .with_context(|| format!("cannot remove {}", home.display()))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = remove(&self.home);
    }
}

/// Stands for this node in file names.
pub fn node_key() -> String {
    entry::key(&[&host_name()])
}

fn home_on(shelf: &Shelf) -> PathBuf {
    shelf.path().join(format!("work-{}", node_key()))
}

/// It follows no link that the workspace's user may have made.
fn remove(home: &Path) -> io::Result<()> {
    match fs::remove_dir_all(home) {
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

fn is_unused(id: u32) -> bool {
    !matches!(User::from_uid(id.into()), Ok(Some(_)))
        && !matches!(Group::from_gid(id.into()), Ok(Some(_)))
}
