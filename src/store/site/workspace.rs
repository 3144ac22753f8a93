//! The unprivileged uid and the home directory of the process that pulls a site image.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Group, User};

use crate::store::image_directory::ImageDirectory;
use crate::store::image_id::hashed_name;
use crate::store::lock::LockFile;
use crate::sys::host_name;
use crate::sys::process::Credentials;

/// Distributions assign none of these ids, and they are within the 65,536 that a container maps.
const SPARE_IDS: std::ops::Range<u32> = 65_520..65_534;

/// The home of a uid that has no account, so that no user can signal its process or change the
/// image. `nobody` would not do, because daemons run as that.
pub struct Workspace {
    pub home: PathBuf,
    pub user: Credentials,
    _lock: LockFile,
}

impl Workspace {
    /// Waits until no other pull runs on this node. `images` is the node's own image directory.
    pub fn create(images: &ImageDirectory) -> Result<Self> {
        let home = home_in(images);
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
    pub fn remove_abandoned(images: &ImageDirectory) -> Result<()> {
        let home = home_in(images);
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

/// A name for this node that is safe in file names.
pub fn node_key() -> String {
    hashed_name(&[&host_name()])
}

fn home_in(images: &ImageDirectory) -> PathBuf {
    images.path().join(format!("work-{}", node_key()))
}

/// Removes a tree, and follows no symlink that the workspace's user may have made.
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
