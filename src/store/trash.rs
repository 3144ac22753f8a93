//! Removal in two parts: a rename, which is quick and atomic, and the deletion later.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, Mode};
use rustix::io::Errno;

use super::disk::{open_directory, unique_name};

/// Deeper directories are moved to the top of the trash, so any tree needs few descriptors.
const MAX_OPEN_DEPTH: usize = 32;
/// A directory is deleted this many names at a time, so any tree needs little memory.
const BATCH: usize = 16_384;

pub(super) fn put(path: &Path, trash: &Path) -> io::Result<()> {
    let place = trash.join(unique_name()?);
    match std::fs::rename(path, &place) {
        Err(e) if e.kind() == ErrorKind::NotFound && trash.exists() => Ok(()),
        // Moving a directory changes its `..`, which needs write permission on the directory.
        Err(e) if e.kind() == ErrorKind::PermissionDenied && !path.is_symlink() => {
            fs::chmod(path, Mode::RWXU)?;
            std::fs::rename(path, place)
        }
        other => other,
    }
}

/// Deletes all that is in `trash`, whatever its modes.
pub(crate) fn empty(trash: &Path) -> io::Result<()> {
    let trash = File::open(trash)?;
    clear(trash.as_fd(), trash.as_fd(), 0)
}

/// The first names in an open directory.
fn next_batch(directory: BorrowedFd) -> io::Result<Vec<CString>> {
    let all = Dir::read_from(directory)?.map(|entry| Ok(entry?.file_name().to_owned()));
    all.filter(|name| !matches!(name, Ok(name) if [c".", c".."].contains(&name.as_c_str())))
        .take(BATCH)
        .collect()
}

fn clear(directory: BorrowedFd, trash: BorrowedFd, depth: usize) -> io::Result<()> {
    loop {
        let mut failure = None;
        let names = next_batch(directory)?;
        for name in &names {
            match remove(directory, name, trash, depth) {
                Err(e) if e.kind() != ErrorKind::NotFound => failure = Some(e),
                _ => {}
            }
        }
        if let Some(error) = failure {
            return Err(error);
        } else if names.is_empty() || (depth > 0 && names.len() < BATCH) {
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
