//! A directory on disk, below which no link is ever followed.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

pub struct Directory {
    descriptor: OwnedFd,
}

impl Directory {
    pub fn open(path: &Path) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let descriptor = fs::open(path, flags, Mode::empty());
        let descriptor = descriptor.with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { descriptor })
    }

    /// Opens a path of plain names for reading, however long it is. The empty path is this
    /// directory.
    pub fn open_below(&self, path: &Path, flags: OFlags) -> Result<File, Errno> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return fs::openat(&self.descriptor, c".", flags, Mode::empty()).map(File::from);
        };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match fs::openat2(&self.descriptor, path, flags, Mode::empty(), resolve) {
            // Linux before 5.6, a seccomp filter, or a path beyond PATH_MAX.
            Err(Errno::NOSYS | Errno::PERM | Errno::NAMETOOLONG) => {}
            other => return other.map(File::from),
        }
        let through = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut reached: Option<OwnedFd> = None;
        for name in parent {
            let from = reached.as_ref().unwrap_or(&self.descriptor);
            reached = Some(fs::openat(from, name, through, Mode::empty())?);
        }
        let from = reached.as_ref().unwrap_or(&self.descriptor).as_fd();
        fs::openat(from, name, flags, Mode::empty()).map(File::from)
    }
}

/// A path from the root of a tree, as a user knows it.
pub fn shown(path: &Path) -> PathBuf {
    Path::new("/").join(path)
}
