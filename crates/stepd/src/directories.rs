//! The directories that root makes for a user. Their parents are named by the site, never by the user.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pyxis_base::directories::make_open_to_all;
use pyxis_base::sys::Credentials;
use rustix::fs::{self, AtFlags, Gid, Mode, Uid};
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
