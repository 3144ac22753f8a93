//! Visits the names in a tree of any depth, which other processes may be changing.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, OFlags};
use rustix::io::Errno;

use super::space::Usage;
use crate::squashfs::tree::Directory;

/// Calls `visit` with each name below `top`, and its directory. It skips the directories that have
/// gone or are closed to the caller.
pub(super) fn for_each_name(top: &Path, visit: impl FnMut(&File, &CStr)) -> Result<()> {
    for_each_name_until(top, None, visit)
}

/// The room that a tree takes on its disk, or what of that has been counted by `deadline`.
pub(super) fn usage_of(top: &Path, deadline: Option<Instant>) -> Usage {
    let (mut total, mut linked) = (Usage::default(), HashSet::new());
    let _ = for_each_name_until(top, deadline, |directory, name| {
        if let Ok(found) = fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)
            && (found.st_nlink == 1 || linked.insert(found.st_ino))
        {
            let bytes = found.st_blocks as u64 * 512;
            total += Usage { bytes, inodes: 1 };
        }
    });
    total
}

fn for_each_name_until(
    top: &Path,
    deadline: Option<Instant>,
    mut visit: impl FnMut(&File, &CStr),
) -> Result<()> {
    let has_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
    let (root, mut pending) = (Directory::open(top)?, vec![PathBuf::new()]);
    while let Some(path) = pending.pop().filter(|_| has_time()) {
        let mut list = || -> Result<(), Errno> {
            let directory = root.open_below(&path, OFlags::DIRECTORY)?;
            for entry in fs::Dir::read_from(&directory)?.take_while(|_| has_time()) {
                let entry = entry?;
                let name = entry.file_name();
                if [c".", c".."].contains(&name) {
                    continue;
                }
                visit(&directory, name);
                if is_directory(&directory, &entry) {
                    pending.push(path.join(OsStr::from_bytes(name.to_bytes())));
                }
            }
            Ok(())
        };
        match list() {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => {}
            other => other.with_context(|| format!("cannot read {}", top.join(path).display()))?,
        }
    }
    Ok(())
}

pub(crate) fn count_names(top: &Path) -> Result<u64> {
    let mut count = 0;
    for_each_name(top, |_, _| count += 1)?;
    Ok(count)
}

fn is_directory(parent: &File, entry: &fs::DirEntry) -> bool {
    let stat = || fs::statat(parent, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW);
    match entry.file_type() {
        FileType::Unknown => {
            stat().is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
        }
        known => known.is_dir(),
    }
}
