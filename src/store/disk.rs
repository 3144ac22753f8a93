//! File system helpers that all parts of the store use.

use std::ffi::CStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};

/// The most names of one directory that are held in memory. Cleanup runs outside the job's cgroup,
/// and the user can write anything into their store.
pub(super) const MAX_NAMES: usize = 200_000;

pub(super) fn is_full_disk(error: &anyhow::Error) -> bool {
    lack_of_room(error).is_some()
}

/// Tells a full disk from a quota, if either is the cause of `error`.
pub(super) fn lack_of_room(error: &anyhow::Error) -> Option<ErrorKind> {
    let kind = |cause: &(dyn std::error::Error + 'static)| {
        let errno = || cause.downcast_ref().map(|e: &rustix::io::Errno| e.kind());
        cause.downcast_ref().map(io::Error::kind).or_else(errno)
    };
    let mut kinds = error.chain().filter_map(kind);
    kinds.find(|kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

pub(super) fn make_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

pub(super) fn open_directory(parent: BorrowedFd, name: &CStr) -> io::Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(parent, name, flags, Mode::empty())?.into())
}

/// Opens a regular file for reading. Any other kind is `InvalidData`, and a FIFO does not block.
pub(super) fn open_regular(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = options.read(true).open(path)?;
    if !file.metadata()?.is_file() {
        let problem = "it is not a regular file";
        return Err(io::Error::new(ErrorKind::InvalidData, problem));
    }
    Ok(file)
}

/// Creates a file unless it exists, and sets its modification time to now. A FIFO does not block.
pub(super) fn touch(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = options.append(true).create(true).open(path)?;
    file.set_modified(SystemTime::now())
}

/// A file name that no other process generates.
pub fn unique_name() -> io::Result<String> {
    // Forked tasks would share the state of a generator, so the bytes come from the kernel.
    let mut random = [0; 8];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    Ok(format!("{:016x}", u64::from_ne_bytes(random)))
}

/// How long ago `time` was. A time in the future has age zero.
pub(super) fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

pub(super) fn modified(path: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(path).and_then(|m| m.modified()).ok()
}

/// All UTF-8 names in a directory. The store creates no others.
pub(super) fn names_in(directory: &Path) -> Result<Vec<String>> {
    let list = || -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(directory)? {
            if names.len() == MAX_NAMES {
                return Err(io::Error::other(format!(
                    "it has more than {MAX_NAMES} entries: remove some by hand"
                )));
            }
            names.extend(entry?.file_name().into_string());
        }
        Ok(names)
    };
    list().with_context(|| format!("cannot read {}", directory.display()))
}

/// The UTF-8 names in a directory, one at a time. An error ends the listing silently.
pub(super) fn readable_names_in(directory: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    let entries = entries.map_while(Result::ok);
    entries.flat_map(|entry| entry.file_name().into_string())
}

/// Removes the files in `directory` for whose name and age `is_due` holds, and ignores errors.
pub(super) fn remove_where(directory: &Path, is_due: impl Fn(&str, Duration) -> bool) {
    for name in readable_names_in(directory) {
        let path = directory.join(&name);
        if modified(&path).is_some_and(|time| is_due(&name, age(time))) {
            let _ = fs::remove_file(path);
        }
    }
}
