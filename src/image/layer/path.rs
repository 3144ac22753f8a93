//! Paths inside a layer. All are relative to its root, which is the empty path.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::io::Errno;

use super::limits;

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;

/// Reads a name from an archive as Docker does: `..` cancels the name before it.
pub fn clean(name: &[u8]) -> Result<PathBuf> {
    ensure!(!name.contains(&0), "the path holds a NUL byte");
    let mut path = PathBuf::new();
    for part in Path::new(OsStr::from_bytes(name)).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => ensure!(path.pop(), "the path leads outside the image"),
            _ => {}
        }
    }
    check_limits(&path)?;
    Ok(path)
}

pub fn check_limits(path: &Path) -> Result<()> {
    use limits::{DEPTH, NAME_BYTES, PATH_BYTES};
    ensure!(
        path.as_os_str().len() <= PATH_BYTES,
        "the path is longer than the limit of {PATH_BYTES} bytes"
    );
    ensure!(
        path.iter().count() <= DEPTH,
        "the path is deeper than the limit of {DEPTH} directories"
    );
    ensure!(
        path.iter().all(|name| name.len() <= NAME_BYTES),
        "a name is longer than the limit of {NAME_BYTES} bytes"
    );
    Ok(())
}

/// The directory and the name of a path. The root is `.` in itself.
pub fn split(path: &Path) -> (&Path, &OsStr) {
    let name = path.file_name().unwrap_or(OsStr::new("."));
    (path.parent().unwrap_or(path), name)
}

/// Replaces the links in `path` as the kernel would inside the container, so never above the
/// root. `read_link` is asked only about paths with no link before their last name.
pub fn resolve(
    path: &Path,
    mut read_link: impl FnMut(&Path) -> io::Result<Option<PathBuf>>,
) -> Result<PathBuf> {
    let mut ahead: VecDeque<OsString> = path.iter().map(OsStr::to_owned).collect();
    let mut resolved = PathBuf::new();
    let mut links = 0;
    while let Some(name) = ahead.pop_front() {
        match name.as_bytes() {
            b"/" => resolved.clear(),
            b"." => {}
            b".." => drop(resolved.pop()),
            _ => {
                resolved.push(name);
                if let Some(target) = read_link(&resolved)? {
                    links += 1;
                    ensure!(links <= MAX_LINKS, io::Error::from(Errno::LOOP));
                    resolved.pop();
                    ahead = target.iter().map(OsStr::to_owned).chain(ahead).collect();
                    check_limits(&ahead.iter().collect::<PathBuf>())?;
                }
            }
        }
    }
    check_limits(&resolved)?;
    Ok(resolved)
}
