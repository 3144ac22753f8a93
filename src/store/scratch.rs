//! Directories in which entries are built before they appear.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::lock::LockFile;
use super::{Area, Store, make_private_directory, trash};

/// A temporary directory. It goes to the trash when dropped, or when its owner has died.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    trash: PathBuf,
    _owner: LockFile,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes all that is in it outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(fs::File::open(&self.path)?)?)
    }

    /// Renames the directory to `to`. That fails if `to` exists and is not empty.
    pub fn publish(self, to: impl AsRef<Path>) -> Result<()> {
        let to = to.as_ref();
        fs::rename(&self.path, to).with_context(|| format!("cannot create {}", to.display()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if fs::remove_dir(&self.path).is_err_and(|e| e.kind() != io::ErrorKind::NotFound) {
            let _ = trash::put(&self.path, &self.trash);
        }
    }
}

impl Store {
    pub fn scratch(&self) -> Result<Scratch> {
        let make = || -> io::Result<Scratch> {
            let path = self.area(Area::Scratch).join(trash::unique_name()?);
            let _owner = LockFile::acquire(owner_lock(&path))?;
            make_private_directory(&path)?;
            let trash = self.area(Area::Trash);
            Ok(Scratch {
                path,
                trash,
                _owner,
            })
        };
        make()
            .map_err(|error| self.explain_full_disk(error.into()))
            .with_context(|| format!("cannot make a directory in {}", self.path.display()))
    }

    pub(super) fn discard_dead_scratch(&self) -> Result<()> {
        for entry in fs::read_dir(self.area(Area::Scratch))? {
            let directory = entry?.path().with_extension("");
            if let Some(_lock) = LockFile::try_acquire(owner_lock(&directory))? {
                self.discard(&directory)?;
            }
        }
        Ok(())
    }
}

fn owner_lock(directory: &Path) -> PathBuf {
    directory.with_extension("lock")
}
