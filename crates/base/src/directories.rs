//! Directories that root keeps for all users, such as the one that holds their stores.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::sys::{Credentials, NO_GROUP};

const OPEN_TO_ALL: Mode = Mode::from_raw_mode(0o755);
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// Follows the uid in the name of a user's directory, if another user has taken the plain name.
pub const FALLBACK_MARK: char = '+';

/// The kernel's own limit.
const MAX_LINKS: u32 = 40;

/// Opens the directory `path` with `O_PATH`. It follows only root's links, also in the target of
/// a link, since a user may be able to write in a directory on the way.
pub fn open_trusted(path: &Path) -> io::Result<OwnedFd> {
    Walk {
        makes_missing: false,
        links: 0,
    }
    .open(path)
}

/// As [`open_trusted`], and makes the missing directories with mode 755, whatever the umask.
pub fn make_open_to_all(path: &Path) -> io::Result<OwnedFd> {
    Walk {
        makes_missing: true,
        links: 0,
    }
    .open(path)
}

/// Makes `path` with mode 1777 if it is missing. Otherwise the first user would make it, and own it.
pub fn provide_sticky(path: &Path) -> io::Result<()> {
    make_missing(path, Mode::from_raw_mode(0o1777))
}

fn make_missing(path: &Path, mode: Mode) -> io::Result<()> {
    // A missing directory at the top is a disk that this node lacks.
    let parent = path.parent().filter(|parent| parent.parent().is_some());
    let (Some(parent), Some(name), false) = (parent, path.file_name(), path.exists()) else {
        return Ok(());
    };
    make_missing(parent, OPEN_TO_ALL)?;
    let parent = open_trusted(parent)?;
    match fs::mkdirat(&parent, name, mode) {
        Err(Errno::EXIST) => return Ok(()),
        other => other?,
    }
    let made = open(&parent, name, DIRECTORY)?;
    // Under root_squash it has come to belong to nobody, and would shut all users out.
    Ok(match fs::fstat(&made)?.st_uid {
        0 => fs::fchmod(&made, mode),
        _ => fs::unlinkat(&parent, name, AtFlags::REMOVEDIR),
    }?)
}

struct Walk {
    makes_missing: bool,
    links: u32,
}

impl Walk {
    fn open(mut self, path: &Path) -> io::Result<OwnedFd> {
        let top = fs::open("/", DIRECTORY | OFlags::PATH, Mode::empty())?;
        self.descend(top, &std::path::absolute(path)?)
    }

    fn descend(&mut self, start: OwnedFd, path: &Path) -> io::Result<OwnedFd> {
        (path.iter()).try_fold(start, |parent, name| self.enter(parent, name))
    }

    fn enter(&mut self, parent: OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
        match open(&parent, name, DIRECTORY | OFlags::PATH) {
            Err(Errno::NOENT) if self.makes_missing => make(&parent, name),
            Err(Errno::NOTDIR) if self.links < MAX_LINKS => {
                self.links += 1;
                let target = read_roots_link(&parent, name)?;
                self.descend(parent, &target)
            }
            other => Ok(other?),
        }
    }
}

fn open(parent: &OwnedFd, name: &OsStr, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, name, flags | OFlags::NOFOLLOW, Mode::empty())
}

fn make(parent: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let is_new = match fs::mkdirat(parent, name, OPEN_TO_ALL) {
        Err(Errno::EXIST) => false,
        other => other.map(|()| true)?,
    };
    let made = open(parent, name, DIRECTORY)?;
    // Whoever can write in `parent` may have put another directory in its place by now.
    if is_new && fs::fstat(&made)?.st_uid == geteuid().as_raw() {
        fs::fchmod(&made, OPEN_TO_ALL)?;
    }
    Ok(made)
}

fn read_roots_link(parent: &OwnedFd, name: &OsStr) -> io::Result<PathBuf> {
    let link = open(parent, name, OFlags::PATH | OFlags::CLOEXEC)?;
    let target = fs::readlinkat(&link, "", []).map_err(|_| Errno::NOTDIR)?;
    if fs::fstat(&link)?.st_uid != 0 {
        let cause =
            format!("the link {name:?} is not root's: remove it, or run `chown -h root` on it");
        return Err(io::Error::other(cause));
    }
    Ok(OsStr::from_bytes(target.as_bytes()).into())
}

/// The users who have a directory named after their uid in one of `parents`. It enters none of those.
pub fn owners<'a>(parents: impl IntoIterator<Item = &'a Path>) -> Vec<Credentials> {
    let owner = |entry: std::fs::DirEntry| {
        let found = entry.metadata().ok().filter(|found| found.is_dir())?;
        let name = entry.file_name().into_string().ok()?;
        let uid = name.split(FALLBACK_MARK).next()?.parse::<u32>().ok();
        let uid = uid.filter(|&uid| uid == found.uid())?;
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
        for (link, target, owner) in [
            ("roots", path("target"), 0),
            ("planted", "target".into(), 1234),
            ("to-planted", "target/../planted".into(), 0),
            ("loop", "loop".into(), 0),
        ] {
            symlink(target, path(link)).unwrap();
            lchown(path(link), Some(owner), None).unwrap();
        }
        make_open_to_all(&path("roots/a/b")).unwrap();
        assert_eq!(path("target/a/b").metadata().unwrap().mode() & 0o777, 0o755);

        let planted = "the link \"planted\" is not root's";
        for (start, expected) in [
            ("planted", planted),
            ("to-planted", planted),
            ("loop", "Not a directory"),
        ] {
            let error = make_open_to_all(&path(start).join("c")).unwrap_err();
            assert!(error.to_string().starts_with(expected), "{error}");
        }
        assert!(open_trusted(&path("roots/c")).is_err());
        assert!(!path("target/c").exists());
    }
}
