//! Directories in which entries are built before they are renamed into place.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::disk::{make_private_directory, unique_name};
use super::lock::LockFile;
use super::trash;

/// A temporary directory. It goes to the trash when dropped, or when its owner has died.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    trash: PathBuf,
    _owner: LockFile,
}

impl Scratch {
    pub(super) fn create(parent: &Path, trash: PathBuf) -> io::Result<Self> {
        let path = parent.join(unique_name()?);
        let _owner = LockFile::acquire(owner_lock(&path))?;
        make_private_directory(&path)?;
        Ok(Self {
            path,
            trash,
            _owner,
        })
    }

    /// Calls `discard` for each directory in `parent` whose owner has died.
    pub(super) fn for_each_dead(
        parent: &Path,
        discard: impl Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        for entry in fs::read_dir(parent)? {
            let directory = entry?.path().with_extension("");
            if let Some(_lock) = LockFile::try_acquire(owner_lock(&directory))? {
                discard(&directory)?;
            }
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Flushes the directory's whole file system to the disk.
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

fn owner_lock(directory: &Path) -> PathBuf {
    directory.with_extension("lock")
}
