//! Visits the names in a tree of any depth, which other processes may be changing.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{self, AtFlags, FileType, OFlags};
use rustix::io::Errno;

use crate::squashfs::tree::Directory;

/// Calls `visit` with each name below `top`, and its directory. It skips the directories that have
/// gone or are closed to the caller.
pub(super) fn for_each_name(top: &Path, mut visit: impl FnMut(&File, &CStr)) -> Result<()> {
    let (root, mut pending) = (Directory::open(top)?, vec![PathBuf::new()]);
    while let Some(path) = pending.pop() {
        let mut list = || -> Result<(), Errno> {
            let directory = root.open_below(&path, OFlags::DIRECTORY)?;
            for entry in fs::Dir::read_from(&directory)? {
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
