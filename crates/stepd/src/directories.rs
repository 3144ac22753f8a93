//! The directories that root makes for a user. Their parents are named by the site, never by the user.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pyxis_base::directories::{make_open_to_all, open_trusted};
use pyxis_base::sys::Credentials;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

/// Makes `parent/UID` for that user alone, unless it is there.
pub fn provide(parent: &Path, user: &Credentials) -> Result<PathBuf> {
    let name = user.uid.to_string();
    let path = parent.join(&name);
    let make = || -> io::Result<()> {
        if std::fs::symlink_metadata(&path).is_ok_and(|found| found.uid() == user.uid) {
            return Ok(());
        }
        let parent = make_open_to_all(parent)?;
        let above = fs::fstat(&parent)?;
        // Where users can write, they could put anything under that name, and can make their own.
        if above.st_uid != 0 || above.st_mode & 0o022 != 0 {
            return Ok(());
        }
        match fs::mkdirat(&parent, &name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        let (owner, group) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        Ok(fs::chownat(
            &parent,
            &name,
            Some(owner),
            Some(group),
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    };
    make().with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// Makes `path` with mode 1777 if it is missing. Otherwise the first user would make it, and own it.
pub(crate) fn provide_sticky(path: &Path) -> io::Result<()> {
    make_missing(path, Mode::from_raw_mode(0o1777))
}

fn make_missing(path: &Path, mode: Mode) -> io::Result<()> {
    // A missing directory at the top is a disk that this node lacks.
    let parent = path.parent().filter(|parent| parent.parent().is_some());
    let (Some(parent), Some(name), false) = (parent, path.file_name(), path.exists()) else {
        return Ok(());
    };
    make_missing(parent, Mode::from_raw_mode(0o755))?;
    let parent = open_trusted(parent)?;
    match fs::mkdirat(&parent, name, mode) {
        Err(Errno::EXIST) => return Ok(()),
        other => other?,
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let made = fs::openat(&parent, name, flags, Mode::empty())?;
    // Under root_squash it has come to belong to nobody, and would shut all users out.
    Ok(match fs::fstat(&made)?.st_uid {
        0 => fs::fchmod(&made, mode),
        _ => fs::unlinkat(&parent, name, AtFlags::REMOVEDIR),
    }?)
}
