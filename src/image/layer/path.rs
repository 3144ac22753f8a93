//! Paths inside a layer. All are relative to its root, which is the empty path.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

use super::limits;
use crate::symlinks;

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

/// [`symlinks::resolve`] within the limits on a layer's paths.
pub fn resolve(
    path: &Path,
    mut read_link: impl FnMut(&Path) -> io::Result<Option<PathBuf>>,
) -> Result<PathBuf> {
    let resolved = symlinks::resolve(path, |path| {
        let target = read_link(path)?;
        target.as_deref().map(check_limits).transpose()?;
        anyhow::Ok(target)
    })?;
    check_limits(&resolved)?;
    Ok(resolved)
}
