//! Removal in two parts: a rename, which is quick and atomic, and the deletion later.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use super::{Area, Store};

/// Deeper directories are moved to the top of the trash, so any tree needs few descriptors.
const MAX_OPEN_DEPTH: usize = 32;

impl Store {
    /// Moves a file or a tree into the trash. It need not exist.
    pub fn discard(&self, path: &Path) -> Result<()> {
        put(path, &self.area(Area::Trash))
            .with_context(|| format!("cannot remove {}", path.display()))
    }

    /// Deletes what is in the trash, in turn with others who do so.
    pub fn empty_trash(&self) -> Result<()> {
        let path = self.area(Area::Trash);
        let empty = || -> io::Result<()> {
            let trash = File::open(&path)?;
            if names(trash.as_fd())?.is_empty() {
                return Ok(());
            }
            // A full disk may have no room for the lock, and the lock only spares double work.
            let _lock = self.lock("trash");
            clear(trash.as_fd(), trash.as_fd(), 0)
        };
        empty().with_context(|| format!("cannot empty {}", path.display()))
    }
}

pub(super) fn put(path: &Path, trash: &Path) -> io::Result<()> {
    let place = trash.join(unique_name()?);
    match std::fs::rename(path, &place) {
        Err(e) if e.kind() == ErrorKind::NotFound && trash.exists() => Ok(()),
        // Moving a directory changes its `..`, which takes the right to write in it.
        Err(e) if e.kind() == ErrorKind::PermissionDenied && !path.is_symlink() => {
            fs::chmod(path, Mode::RWXU)?;
            std::fs::rename(path, place)
        }
        other => other,
    }
}

/// Asks the kernel, since forked tasks would share the state of a generator.
pub(super) fn unique_name() -> io::Result<String> {
    let mut random = [0; 8];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    Ok(format!("{:016x}", u64::from_ne_bytes(random)))
}

/// The names in an open directory.
fn names(directory: BorrowedFd) -> io::Result<Vec<CString>> {
    let all = Dir::read_from(directory)?.map(|entry| Ok(entry?.file_name().to_owned()));
    all.filter(|name| !matches!(name, Ok(name) if [c".", c".."].contains(&name.as_c_str())))
        .collect()
}

pub(super) fn open_directory(parent: BorrowedFd, name: &CStr) -> io::Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name, flags, Mode::empty())?.into())
}

fn clear(directory: BorrowedFd, trash: BorrowedFd, depth: usize) -> io::Result<()> {
    loop {
        let mut failure = None;
        let names = names(directory)?;
        for name in &names {
            match remove(directory, name, trash, depth) {
                Err(e) if e.kind() != ErrorKind::NotFound => failure = Some(e),
                _ => {}
            }
        }
        if let Some(error) = failure {
            return Err(error);
        } else if depth > 0 || names.is_empty() {
            return Ok(());
        }
    }
}

fn remove(parent: BorrowedFd, name: &CStr, trash: BorrowedFd, depth: usize) -> io::Result<()> {
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        other => return Ok(other?),
    }
    fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    if depth == MAX_OPEN_DEPTH {
        return Ok(fs::renameat(parent, name, trash, unique_name()?)?);
    }
    clear(open_directory(parent, name)?.as_fd(), trash, depth + 1)?;
    Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}
