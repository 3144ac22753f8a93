//! Writes a layer's directory. Nothing here lets the kernel follow a link: a directory is reached
//! from the root one name at a time, and entries are made relative to its descriptor.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead};
use std::ops::Bound;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::path::{check_limits, resolve, split};
use super::{Extracted, LayerMetadata, WhiteoutFormat, limits};
use crate::image::tar::{Attributes, Extent, TRUNCATED};
use crate::sys::writeback::start_writeback;

/// Large files go to the disk while the rest is extracted, which leaves little for the sync.
const WRITEBACK_BYTES: u64 = 4 << 20;

/// This bounds the memory for checksums. The store reads later files again to get theirs.
const MAX_CHECKSUMS: usize = 450_000;

/// The mode of a directory that no layer has an entry for.
pub const IMPLICIT_MODE: u32 = 0o755;

struct Directory {
    mtime: (i64, u32),
    is_implicit: bool,
}

/// A layer's directory that is being written. The paths that its methods take have no link before
/// their last name: see [`Tree::resolve_parent`].
pub struct Tree {
    root: Rc<OwnedFd>,
    format: WhiteoutFormat,
    /// The directory last written in. An archive lists a directory's entries together.
    current: (PathBuf, Rc<OwnedFd>),
    directories: BTreeMap<PathBuf, Directory>,
    /// Deletions apply to lower layers only, wherever they stand in the archive, so they wait.
    deleted: BTreeSet<PathBuf>,
    opaque: BTreeSet<PathBuf>,
    outward_links: BTreeMap<PathBuf, PathBuf>,
    devices: BTreeSet<PathBuf>,
    checksums: HashMap<u64, u32>,
    memory_bytes: usize,
    /// Implicit directories get the time of the entry that is being written.
    current_mtime: (i64, u32),
}

impl Tree {
    /// Makes the directory `root`.
    pub fn create(root: &Path, format: WhiteoutFormat) -> Result<Self> {
        let root = Rc::new(make_directory(fs::CWD, root.as_os_str())?);
        let top = Directory {
            mtime: (0, 0),
            is_implicit: true,
        };
        Ok(Self {
            current: (PathBuf::new(), root.clone()),
            root,
            format,
            directories: BTreeMap::from([(PathBuf::new(), top)]),
            deleted: BTreeSet::new(),
            opaque: BTreeSet::new(),
            outward_links: BTreeMap::new(),
            devices: BTreeSet::new(),
            checksums: HashMap::new(),
            memory_bytes: 0,
            current_mtime: (0, 0),
        })
    }

    /// Where an entry named `path` belongs, given the links that this tree has so far.
    pub fn resolve_parent(&self, path: &Path) -> Result<PathBuf> {
        let (parent, name) = split(path);
        if parent == self.current.0 || self.has_directory(parent) {
            return Ok(path.to_owned());
        }
        let read_link = |path: &Path| match self.has_directory(split(path).0) {
            true => read_link(self.root.as_fd(), path),
            false => Ok(None),
        };
        let placed = resolve(parent, read_link)?.join(name);
        check_limits(&placed)?;
        Ok(placed)
    }

    pub fn has_directory(&self, path: &Path) -> bool {
        self.directories.contains_key(path)
    }

    pub fn directory(&mut self, path: &Path, attributes: &Attributes) -> Result<()> {
        if !self.has_directory(path) {
            let make = |at: BorrowedFd, name: &OsStr| fs::mkdirat(at, name, Mode::RWXU);
            if self.make(path, attributes, make)?.has_replaced {
                self.mark_deleted(path)?;
            }
            self.count_memory(path)?;
        }
        let (mtime, is_implicit) = (attributes.mtime, false);
        self.directories
            .insert(path.into(), Directory { mtime, is_implicit });
        let directory = self.enter(path)?;
        attributes.apply(directory.as_fd(), attributes.mode | 0o700)
    }

    /// Writes a file of `size` bytes, whose extents come from `content`.
    pub fn file(
        &mut self,
        path: &Path,
        attributes: &Attributes,
        (size, extents): (u64, &[Extent]),
        content: &mut impl BufRead,
    ) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let open = |at: BorrowedFd, name: &OsStr| fs::openat(at, name, flags, Mode::RWXU);
        let file = File::from(self.make(path, attributes, open)?.value);
        let (mut checksum, mut written, mut flushed) = (crc32fast::Hasher::new(), 0, 0);
        for extent in extents {
            let mut offset = extent.start;
            while offset < extent.end {
                let bytes = content.fill_buf()?;
                ensure!(!bytes.is_empty(), TRUNCATED);
                let length = (extent.end - offset).min(bytes.len() as u64);
                file.write_all_at(&bytes[..length as usize], offset)?;
                checksum.update(&bytes[..length as usize]);
                content.consume(length as usize);
                (offset, written) = (offset + length, written + length);
                if written - flushed >= WRITEBACK_BYTES {
                    start_writeback(file.as_fd());
                    flushed = written;
                }
            }
        }
        let inode = file.metadata()?.ino();
        if written == size {
            if self.checksums.len() < MAX_CHECKSUMS || self.checksums.contains_key(&inode) {
                self.checksums.insert(inode, checksum.finalize());
            }
        } else {
            self.checksums.remove(&inode);
            file.set_len(size)?;
        }
        attributes.apply(file.as_fd(), attributes.file_mode())?;
        fs::futimens(&file, &times(attributes.mtime))?;
        Ok(file)
    }

    pub fn symlink(&mut self, path: &Path, attributes: &Attributes, target: &OsStr) -> Result<()> {
        self.make(path, attributes, |at, name| {
            fs::symlinkat(target, at, name)?;
            set_times(at, name, attributes)
        })?;
        Ok(())
    }

    pub fn fifo(&mut self, path: &Path, attributes: &Attributes) -> Result<()> {
        let mode = Mode::from_raw_mode(attributes.file_mode());
        self.make(path, attributes, |at, name| {
            fs::mknodat(at, name, FileType::Fifo, mode, 0)?;
            fs::chmodat(at, name, mode, AtFlags::empty())?;
            set_times(at, name, attributes)
        })?;
        Ok(())
    }

    /// Leaves the name empty: a user cannot make a device, and a container gets its own `/dev`.
    pub fn device(&mut self, path: &Path, attributes: &Attributes) -> Result<()> {
        self.clear(path, attributes)?;
        self.devices.insert(path.into());
        self.mark_deleted(path)
    }

    /// Makes the directories above `path`, and removes what the tree has there.
    fn clear(&mut self, path: &Path, attributes: &Attributes) -> Result<()> {
        self.make(path, attributes, |_, _| Ok(()))?;
        self.remove(path)
    }

    /// Makes a hard link, or records one if this tree lacks the target.
    pub fn link(&mut self, path: &Path, attributes: &Attributes, target: &Path) -> Result<()> {
        ensure!(
            !self.has_directory(target),
            "a hard link cannot lead to a directory"
        );
        let (target_parent, target_name) = split(target);
        if self.has_directory(target_parent) {
            let source = self.enter(target_parent)?;
            if fs::statat(&source, target_name, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
                if path != target {
                    self.make(path, attributes, |at, name| {
                        fs::linkat(&source, target_name, at, name, AtFlags::empty())
                    })?;
                }
                return Ok(());
            }
        }
        if self.devices.contains(target) {
            return self.device(path, attributes);
        }
        let target = self
            .outward_links
            .get(target)
            .map_or(target, |t| t)
            .to_owned();
        self.clear(path, attributes)?;
        self.count_memory(path)?;
        self.count_memory(&target)?;
        self.outward_links.insert(path.into(), target);
        Ok(())
    }

    /// Makes a hard link to a file outside the tree.
    pub fn link_outside_file(&mut self, path: &Path, file: &Path) -> Result<()> {
        let link =
            |at: BorrowedFd, name: &OsStr| fs::linkat(fs::CWD, file, at, name, AtFlags::empty());
        self.make(path, &Attributes::default(), link).map(drop)
    }

    /// Hides what lower layers have at `path`.
    pub fn mark_deleted(&mut self, path: &Path) -> Result<()> {
        self.deleted.insert(path.into());
        self.count_memory(path)
    }

    /// Hides what lower layers have in the directory `path`.
    pub fn mark_opaque(&mut self, path: &Path) -> Result<()> {
        self.opaque.insert(path.into());
        self.count_memory(path)
    }

    /// Records the deletions, and gives the directories their times.
    pub fn finish(mut self) -> Result<Extracted> {
        let mut metadata = LayerMetadata::default();
        let mut whiteout_parents = BTreeSet::new();
        let deleted = std::mem::take(&mut self.deleted);
        let opaque = std::mem::take(&mut self.opaque);
        let mut covered: Option<&Path> = None;
        for path in deleted.union(&opaque) {
            let (parent, name) = split(path);
            let is_deleted = deleted.contains(path);
            if is_deleted && let Some(directory) = self.directories.get_mut(path) {
                directory.is_implicit = false;
            }
            if covered.is_some_and(|above| path.starts_with(above)) {
                continue;
            }
            covered = Some(path);
            let wants_directory = !is_deleted || self.has_directory(path);
            let directory = match self.enter(if wants_directory { path } else { parent }) {
                // A file has replaced the directory, and hides all that was in it.
                Err(e) if matches!(e.downcast_ref(), Some(&Errno::NOTDIR)) => continue,
                other => other?,
            };
            if path.as_os_str().is_empty() {
                metadata.opaque_root = true;
            } else if wants_directory {
                self.format.make_opaque(directory.as_fd())?;
            } else if fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW).is_err() {
                self.format.make_whiteout(directory.as_fd(), name)?;
                whiteout_parents.insert(parent.into());
            }
        }
        for (path, directory) in self.directories {
            let (at, flags) = (Path::new(".").join(&path), AtFlags::SYMLINK_NOFOLLOW);
            let at = if path.as_os_str().is_empty() {
                &at
            } else {
                &path
            };
            fs::utimensat(&self.root, at, &times(directory.mtime), flags)?;
            if directory.is_implicit {
                metadata.implicit.push(path.into());
            }
        }
        metadata.whiteout_parents = whiteout_parents.into_iter().collect();
        let links = self.outward_links.into_iter();
        metadata.outward_links = links.map(|(link, to)| (link.into(), to.into())).collect();
        let checksums = self.checksums;
        Ok(Extracted {
            notes: metadata,
            checksums,
        })
    }

    /// Runs `create` in the directory of `path`, in place of whatever is there.
    fn make<T>(
        &mut self,
        path: &Path,
        attributes: &Attributes,
        create: impl Fn(BorrowedFd, &OsStr) -> Result<T, Errno>,
    ) -> Result<Created<T>> {
        ensure!(path.file_name().is_some(), "the root must be a directory");
        self.current_mtime = attributes.mtime;
        let (parent, name) = split(path);
        let directory = self.enter(parent)?;
        let mut has_replaced = self.outward_links.remove(path).is_some();
        let value = match create(directory.as_fd(), name) {
            Err(Errno::EXIST) => {
                has_replaced = true;
                self.remove(path)?;
                create(directory.as_fd(), name)?
            }
            other => other?,
        };
        Ok(Created {
            value,
            has_replaced,
        })
    }

    fn remove(&mut self, path: &Path) -> Result<()> {
        let (parent, name) = split(path);
        let directory = self.enter(parent)?;
        if self.has_directory(path) {
            let parent = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
            std::fs::remove_dir_all(parent.join(name))?;
            remove_subtree(&mut self.directories, path);
            remove_subtree(&mut self.outward_links, path);
            return Ok(());
        }
        match fs::unlinkat(&directory, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            other => Ok(other?),
        }
    }

    /// Opens a directory, and makes those on the way that the layer has no entry for.
    fn enter(&mut self, path: &Path) -> Result<Rc<OwnedFd>> {
        let (mut here, mut directory) = match path.starts_with(&self.current.0) {
            true => self.current.clone(),
            false => (PathBuf::new(), self.root.clone()),
        };
        for name in path.iter().skip(here.iter().count()) {
            here.push(name);
            let next = if self.has_directory(&here) {
                open_directory(directory.as_fd(), name)?
            } else {
                let made = match make_directory(directory.as_fd(), name) {
                    _ if self.outward_links.contains_key(&here) => Err(Errno::NOTDIR),
                    Err(Errno::EXIST) => Err(Errno::NOTDIR),
                    other => other,
                };
                let made = made.with_context(|| format!("cannot enter {here:?}"))?;
                let (mtime, is_implicit) = (self.current_mtime, true);
                self.directories
                    .insert(here.clone(), Directory { mtime, is_implicit });
                self.count_memory(&here)?;
                made
            };
            directory = Rc::new(next);
        }
        self.current = (here, directory.clone());
        Ok(directory)
    }

    fn count_memory(&mut self, path: &Path) -> Result<()> {
        self.memory_bytes += path.as_os_str().len() + size_of::<(PathBuf, Directory)>();
        ensure!(
            self.memory_bytes <= limits::REMEMBERED_BYTES,
            "the paths of the layer's directories and deletions exceed the limit of {} MiB",
            limits::REMEMBERED_BYTES >> 20
        );
        Ok(())
    }
}

struct Created<T> {
    value: T,
    /// Whether the layer had something else there.
    has_replaced: bool,
}

impl Attributes {
    /// The owner may read every file, and run what anybody may.
    fn file_mode(&self) -> u32 {
        self.mode | if self.mode & 0o111 == 0 { 0o400 } else { 0o500 }
    }

    /// Only `user.` attributes can be set without privilege, and the overlay's own would let a
    /// layer redirect lookups. Like Docker, this goes on where the file system refuses one.
    fn apply(&self, file: BorrowedFd, mode: u32) -> Result<()> {
        for (name, value) in &self.xattrs {
            if name.starts_with(b"user.") && !name.starts_with(b"user.overlay.") {
                let _ = fs::fsetxattr(file, name.as_slice(), value, XattrFlags::empty());
            }
        }
        Ok(fs::fchmod(file, Mode::from_raw_mode(mode & 0o7777))?)
    }
}

/// The target of the link at `path`, if there is one. The path has no link before its last name.
pub fn read_link(root: BorrowedFd, path: &Path) -> io::Result<Option<PathBuf>> {
    match fs::readlinkat(root, path, Vec::new()) {
        Ok(target) => Ok(Some(OsString::from_vec(target.into_bytes()).into())),
        Err(Errno::INVAL | Errno::NOENT) => Ok(None),
        Err(other) => Err(other.into()),
    }
}

fn open_directory(parent: BorrowedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::empty())
}

fn make_directory(parent: BorrowedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    fs::mkdirat(parent, name, Mode::RWXU)?;
    let directory = open_directory(parent, name)?;
    fs::fchmod(&directory, Mode::from_raw_mode(IMPLICIT_MODE))?;
    Ok(directory)
}

fn remove_subtree<T>(map: &mut BTreeMap<PathBuf, T>, top: &Path) {
    let from_top = map.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
    let inside = from_top
        .map(|(path, _)| path)
        .take_while(|path| path.starts_with(top));
    for path in inside.cloned().collect::<Vec<_>>() {
        map.remove(&path);
    }
}

/// Sets the times of an entry that cannot be opened, without following a link.
fn set_times(at: impl AsFd, name: &OsStr, attributes: &Attributes) -> rustix::io::Result<()> {
    fs::utimensat(
        at,
        name,
        &times(attributes.mtime),
        AtFlags::SYMLINK_NOFOLLOW,
    )
}

fn times((seconds, nanoseconds): (i64, u32)) -> Timestamps {
    let time = Timespec {
        tv_sec: seconds,
        tv_nsec: nanoseconds.into(),
    };
    Timestamps {
        // A cleaner would take a file with an old access time for one that nothing uses.
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: fs::UTIME_NOW,
        },
        last_modification: time,
    }
}
