//! Directories that root keeps for all users, such as the one that holds their stores.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::sys::{Credentials, NO_GROUP};

const OPEN_TO_ALL: Mode = Mode::from_raw_mode(0o755);
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// Opens the directory `path` with `O_PATH`, and makes its missing parts with mode 755, whatever the
/// umask. It follows only root's links, since a user may be able to write in a directory on the way.
pub fn make_open_to_all(path: &Path) -> io::Result<OwnedFd> {
    let start = fs::open("/", DIRECTORY | OFlags::PATH, Mode::empty())?;
    (std::path::absolute(path)?.iter())
        .try_fold(start, |parent, name| open_or_make(parent.as_fd(), name))
}

fn open_or_make(parent: BorrowedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let open = |flags| fs::openat(parent, name, flags | OFlags::NOFOLLOW, Mode::empty());
    match open(DIRECTORY | OFlags::PATH) {
        Err(Errno::NOENT) => {}
        Err(Errno::NOTDIR) => return follow(parent, name, open(OFlags::PATH | OFlags::CLOEXEC)?),
        other => return Ok(other?),
    }
    let is_new = match fs::mkdirat(parent, name, OPEN_TO_ALL) {
        Err(Errno::EXIST) => false,
        other => other.map(|()| true)?,
    };
    let made = open(DIRECTORY)?;
    // Whoever can write in `parent` may have put another directory in its place by now.
    if is_new && fs::fstat(&made)?.st_uid == geteuid().as_raw() {
        fs::fchmod(&made, OPEN_TO_ALL)?;
    }
    Ok(made)
}

fn follow(parent: BorrowedFd, name: &OsStr, link: OwnedFd) -> io::Result<OwnedFd> {
    let target = fs::readlinkat(&link, "", []).map_err(|_| Errno::NOTDIR)?;
    if fs::fstat(&link)?.st_uid != 0 {
        let cause =
            format!("the link {name:?} is not root's: remove it, or run `chown -h root` on it");
        return Err(io::Error::other(cause));
    }
    Ok(fs::openat(
        parent,
        target,
        DIRECTORY | OFlags::PATH,
        Mode::empty(),
    )?)
}

/// The users who have a directory named after their uid in one of `parents`. It enters none of those.
pub fn owners<'a>(parents: impl IntoIterator<Item = &'a Path>) -> Vec<Credentials> {
    let owner = |entry: std::fs::DirEntry| {
        let found = entry.metadata().ok().filter(|found| found.is_dir())?;
        let uid = Some(found.uid()).filter(|uid| entry.file_name() == *uid.to_string())?;
        // A directory's group may be one that the user was never in.
        let account = nix::unistd::User::from_uid(uid.into()).ok().flatten();
        let gid = account.map_or(NO_GROUP, |account| account.gid.as_raw());
        let groups = Vec::new();
        Some((uid, Credentials { uid, gid, groups }))
    };
    let entries = parents.into_iter().flat_map(std::fs::read_dir).flatten();
    let by_uid: BTreeMap<_, _> = entries.flatten().filter_map(owner).collect();
    by_uid.into_values().collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{lchown, symlink};

    use super::*;

    #[test]
    fn only_roots_links_are_followed() {
        let top = tempfile::tempdir().unwrap();
        let path = |name: &str| top.path().join(name);
        std::fs::create_dir(path("target")).unwrap();
        for (link, owner) in [("roots", 0), ("planted", 1234)] {
            symlink("target", path(link)).unwrap();
            lchown(path(link), Some(owner), None).unwrap();
        }
        make_open_to_all(&path("roots/a/b")).unwrap();
        assert_eq!(path("target/a/b").metadata().unwrap().mode() & 0o777, 0o755);

        let error = make_open_to_all(&path("planted/c"))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("the link \"planted\" is not root's"),
            "{error}"
        );
        assert!(!path("target/c").exists());
    }
}
