//! A container's root directory, in which no path leads outside.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use crate::symlinks::{Found, Lookup, Resolved, walk};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// An open root directory. Its links are read here, and never followed by the kernel. That works on
/// every kernel, and tells where a missing path would have to be made.
#[derive(Debug)]
pub struct Root(OwnedFd);

/// Whether a link in a path's last place is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Last {
    Follow,
    Keep,
}

/// Where a path leads.
pub struct Place {
    /// The deepest directory on the way that exists.
    pub directory: OwnedFd,
    /// That directory's path from the root, free of links.
    pub directory_path: PathBuf,
    /// Directories to make under it before `name` can be.
    pub missing: Vec<OsString>,
    /// The last name; `.` if the path ends in `directory` itself.
    pub name: OsString,
    /// The status of the file at the path, if there is one.
    pub found: Option<Stat>,
}

/// What a walk keeps of one name.
enum Node {
    Directory(OwnedFd),
    /// The path's last name, which may be of any type.
    Leaf(Stat),
    Missing,
}

impl Place {
    /// Opens the file at the path with `O_PATH`, which suffices to mount on it.
    pub fn handle(&self) -> io::Result<OwnedFd> {
        if !self.missing.is_empty() {
            return Err(Errno::NOENT.into());
        }
        Ok(fs::openat(
            &self.directory,
            &self.name,
            HANDLE,
            Mode::empty(),
        )?)
    }

    /// The path from the root, free of links.
    pub fn path(&self) -> PathBuf {
        let mut path = self.directory_path.clone();
        path.extend(
            self.missing
                .iter()
                .chain([&self.name])
                .filter(|n| *n != "."),
        );
        path
    }

    pub fn kind(&self) -> Option<FileType> {
        self.found.map(|stat| FileType::from_raw_mode(stat.st_mode))
    }
}

impl Root {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(fs::open(path.as_ref(), flags, Mode::empty())?))
    }

    /// Walks `path`. One that climbs above the root fails with `EXDEV`; a link that does so stays
    /// at the root, as it would inside the container.
    pub fn locate(&self, path: &Path, last: Last) -> io::Result<Place> {
        if climbs_out(path) {
            return Err(Errno::XDEV.into());
        }
        if let Some(place) = self.locate_directly(path, last) {
            return Ok(place);
        }
        let Resolved { path, nodes } = walk(path, |lookup| self.look_up(lookup, last))?;
        let (mut directory, mut directory_path) = (None, PathBuf::from("/"));
        let (mut missing, mut leaf) = (Vec::new(), None);
        for (name, node) in path.iter().zip(nodes) {
            match node {
                Node::Directory(handle) => {
                    directory = Some(handle);
                    directory_path.push(name);
                }
                Node::Leaf(stat) => leaf = Some((name.to_owned(), stat)),
                Node::Missing => missing.push(name.to_owned()),
            }
        }
        let directory = directory.map_or_else(|| self.0.try_clone(), Ok)?;
        let (name, found) = match (leaf, missing.pop()) {
            (Some((name, stat)), _) => (name, Some(stat)),
            (None, Some(name)) => (name, None),
            (None, None) => (".".into(), Some(fs::fstat(&directory)?)),
        };
        Ok(Place {
            directory,
            directory_path,
            missing,
            name,
            found,
        })
    }

    /// Each name is opened relative to its parent's descriptor, so a rename cannot divert the walk.
    fn look_up(&self, lookup: Lookup<Node>, last: Last) -> io::Result<Found<Node>> {
        let parent = match lookup.parent {
            None => self.as_fd(),
            Some(Node::Directory(handle)) => handle.as_fd(),
            Some(Node::Leaf(_) | Node::Missing) => return Ok(Found::Node(Node::Missing)),
        };
        let stat = match fs::statat(parent, lookup.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(Found::Node(Node::Missing)),
            other => other?,
        };
        let is_link = FileType::from_raw_mode(stat.st_mode) == FileType::Symlink;
        Ok(if is_link && (last == Last::Follow || !lookup.is_last) {
            let target = fs::readlinkat(parent, lookup.name, Vec::new())?;
            Found::Link(OsString::from_vec(target.into_bytes()).into())
        } else if lookup.is_last {
            Found::Node(Node::Leaf(stat))
        } else {
            let flags = HANDLE | OFlags::DIRECTORY;
            let handle = fs::openat(parent, lookup.name, flags, Mode::empty())?;
            Found::Node(Node::Directory(handle))
        })
    }

    /// Spares the walk in the usual case: the parent exists, and no link is on the way to it.
    fn locate_directly(&self, path: &Path, last: Last) -> Option<Place> {
        let mut names: Vec<OsString> = names(path).collect();
        if names.iter().any(|name| name == "..") {
            return None;
        }
        let (name, parent) = (names.pop()?, PathBuf::from_iter(names));
        let flags = HANDLE | OFlags::DIRECTORY;
        let how = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
        let directory = fs::openat2(
            self,
            Path::new(".").join(&parent),
            flags,
            Mode::empty(),
            how,
        )
        .ok()?;
        let found = match fs::statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            other => Some(other.ok()?),
        };
        let place = Place {
            directory,
            directory_path: PathBuf::from_iter(Path::new("/").iter().chain(&parent)),
            missing: Vec::new(),
            name,
            found,
        };
        (last == Last::Keep || place.kind() != Some(FileType::Symlink)).then_some(place)
    }

    /// The type of what `path` leads to, if it leads anywhere.
    pub fn kind(&self, path: impl AsRef<Path>) -> Option<FileType> {
        self.locate(path.as_ref(), Last::Follow).ok()?.kind()
    }

    /// Whether `path` itself is a directory, and not a link to one.
    pub fn is_directory(&self, path: &Path) -> bool {
        let place = self.locate(path, Last::Keep);
        place.is_ok_and(|place| place.kind() == Some(FileType::Directory))
    }

    /// `path` without its links, if it exists.
    pub fn canonicalize(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let place = self.locate(path.as_ref(), Last::Follow).ok()?;
        place.found.map(|_| place.path())
    }

    /// Opens a regular file. Anything else counts as absent, so that a FIFO cannot block us.
    pub fn open_file(&self, path: impl AsRef<Path>) -> io::Result<Option<File>> {
        let place = match self.locate(path.as_ref(), Last::Follow) {
            Err(e) if matches!(Errno::from_io_error(&e), Some(Errno::NOTDIR | Errno::LOOP)) => {
                return Ok(None);
            }
            other => other?,
        };
        if place.kind() != Some(FileType::RegularFile) {
            return Ok(None);
        }
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = fs::openat(&place.directory, &place.name, flags, Mode::empty())?;
        Ok(Some(file.into()))
    }

    /// Reads a regular file of at most `limit` bytes.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.open_file(path)? else {
            return Ok(None);
        };
        let mut content = Vec::with_capacity(4096);
        if file.take(limit + 1).read_to_end(&mut content)? as u64 > limit {
            return Err(io::Error::other(format!("larger than {limit} bytes")));
        }
        Ok(Some(content))
    }

    /// The names in a directory, sorted; none if `path` is not a directory.
    pub fn list(&self, path: impl AsRef<Path>) -> io::Result<Vec<OsString>> {
        if self.kind(&path) != Some(FileType::Directory) {
            return Ok(Vec::new());
        }
        let directory = self.locate(path.as_ref(), Last::Follow)?.handle()?;
        let mut names = std::fs::read_dir(descriptor_path(&directory))?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A path that names an open descriptor, for calls that take only paths.
pub fn descriptor_path(fd: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// For a message: `path` with the directory's own name in place of a leading [`descriptor_path`].
pub(crate) fn shown_path(path: &Path) -> PathBuf {
    let resolve = || {
        let descriptors = Some(Path::new("/proc/self/fd"));
        let link = path
            .ancestors()
            .find(|above| above.parent() == descriptors)?;
        let mut shown = std::fs::read_link(link).ok()?;
        shown.extend(path.strip_prefix(link).ok()?);
        Some(shown)
    };
    resolve().unwrap_or_else(|| path.into())
}

fn names(path: &Path) -> impl Iterator<Item = OsString> {
    path.components()
        .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir))
        .map(|part| part.as_os_str().to_owned())
}

/// Whether `path`, read as text, goes above the directory that it starts in.
pub fn climbs_out(path: &Path) -> bool {
    let step = |depth: usize, name: OsString| match name == ".." {
        true => depth.checked_sub(1),
        false => Some(depth + 1),
    };
    names(path).try_fold(0, step).is_none()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn paths_stay_inside_the_root() {
        let tree = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(tree.path().join("usr/lib")).unwrap();
        for (link, target) in [
            ("lib", "usr/lib"),
            ("absolute", "/usr"),
            ("up", "../../../etc"),
            ("loop", "loop"),
        ] {
            symlink(target, tree.path().join(link)).unwrap();
        }
        let root = Root::open(tree.path()).unwrap();
        for (path, last, expected) in [
            ("/", Last::Follow, Ok(("/", true))),
            ("/lib", Last::Follow, Ok(("/usr/lib", true))),
            ("/lib", Last::Keep, Ok(("/lib", true))),
            (
                "./absolute/lib/a/b",
                Last::Keep,
                Ok(("/usr/lib/a/b", false)),
            ),
            ("/lib/..", Last::Follow, Ok(("/usr", true))),
            ("/up/passwd", Last::Follow, Ok(("/etc/passwd", false))),
            ("/a/../usr", Last::Follow, Ok(("/usr", true))),
            ("/usr/lib/new", Last::Follow, Ok(("/usr/lib/new", false))),
            ("/lib/new", Last::Keep, Ok(("/usr/lib/new", false))),
            ("../x", Last::Follow, Err(Errno::XDEV)),
            ("/loop", Last::Follow, Err(Errno::LOOP)),
        ] {
            let outcome = root
                .locate(Path::new(path), last)
                .map(|place| (place.path(), place.found.is_some()))
                .map_err(|e| Errno::from_io_error(&e).unwrap());
            assert_eq!(outcome, expected.map(|(p, f)| (p.into(), f)), "{path}");
        }
    }
}
