//! A container's mounted root file system, and the changes that are made to it before `pivot_root`.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, UnmountFlags};
use tracing::warn;

use super::node::{Node, Time};
use super::plan::{Mount, Operation, Source};
use super::root::{Last, Place, Root, descriptor_path};
use super::root_mount::restrict;
use super::undo_log::{Persistence, UndoEntry, UndoLog};

pub struct Rootfs {
    root: Root,
    /// Where the root is mounted until `pivot_root`.
    path: PathBuf,
    /// The root's device number, which tells the container's own files from mounted ones.
    device: u64,
    undo_log: UndoLog,
    /// The time of every file made here. It lies in the past, so any later write changes it.
    modified: Time,
    persistence: Persistence,
}

impl Rootfs {
    pub fn new(path: &Path, undo_log: UndoLog) -> Result<Self> {
        let root = Root::open(path).context("cannot open the container's root")?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self {
            device: rustix::fs::fstat(&root)?.st_dev,
            root,
            path: path.to_owned(),
            undo_log,
            modified: Time {
                seconds: now.as_secs() as i64 - 2,
                nanoseconds: 0,
            },
            persistence: Persistence::UntilNextStart,
        })
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub fn undo_earlier_starts(&self) -> Result<()> {
        let undone = self.undo_log.undo(&self.root);
        undone.context("cannot clear what the container's last start added")
    }

    pub fn apply(&self, operation: &Operation) -> Result<()> {
        let modified = self.modified;
        let (path, node, last) = match operation.clone() {
            Operation::Mount(mount) => return self.mount(&mount, Last::Follow),
            Operation::Detach { target } => {
                return self
                    .detach(&target)
                    .with_context(|| format!("cannot {operation}"));
            }
            Operation::Directory { path, mode } => (path, Node::Directory { mode }, Last::Follow),
            Operation::Symlink { path, target } => {
                (path, Node::Symlink { target, modified }, Last::Keep)
            }
            Operation::File {
                path,
                content,
                mode,
            } => (
                path,
                Node::File {
                    content,
                    mode,
                    modified,
                },
                Last::Keep,
            ),
        };
        let created = self
            .root
            .locate(&path, last)
            .and_then(|place| self.create(place, &node, &[]));
        created.with_context(|| cannot_create(&path))?;
        Ok(())
    }

    /// As [`Rootfs::apply`], for a change that a named container keeps from one start to the next.
    pub fn apply_persistent(&mut self, operation: &Operation) -> Result<()> {
        self.persistence = Persistence::Persistent;
        let outcome = self.apply(operation);
        self.persistence = Persistence::UntilNextStart;
        outcome
    }

    /// Gives a text file a new `content`, which differs from the old by `lines`.
    pub fn add_lines(&self, path: &Path, content: Vec<u8>, lines: &[String]) -> Result<()> {
        let node = |place: &Place| Node::File {
            content,
            mode: place.found.map_or(0o644, |old| old.st_mode & 0o777),
            modified: self.modified,
        };
        let place = self.root.locate(path, Last::Follow);
        place
            .map(|place| (node(&place), place))
            .and_then(|(node, place)| self.create(place, &node, lines))
            .with_context(|| format!("cannot add to the container's {}", path.display()))?;
        Ok(())
    }

    /// Binds the container's `file` on `path`. If `path` is a symbolic link, the bind covers the
    /// link and not its target, which may be a multi-call program such as BusyBox.
    pub(crate) fn cover(&self, path: &Path, file: &Path) -> Result<()> {
        let mount = Mount::new(Source::Container(file.to_owned()), path);
        self.mount(&mount, Last::Keep)
    }

    /// Makes `path` lead to the container's `file`: by a symbolic link among the container's own
    /// files, and by a bind over a mounted file. Returns false if neither is possible, because
    /// `path` is a directory, or is missing from a mounted directory, which may be the host's.
    ///
    /// `host_mounts` are the targets of the binds from the host. A device number alone would not
    /// reveal them in a rootfs that is a plain directory on the same file system.
    pub(crate) fn link_or_cover<'a>(
        &self,
        path: &Path,
        file: &Path,
        mut host_mounts: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<bool> {
        let link = Node::Symlink {
            target: file.to_owned(),
            modified: self.modified,
        };
        let place = self.root.locate(path, Last::Keep);
        let place = place.with_context(|| cannot_create(path))?;
        let is_hosts = host_mounts.any(|target| place.directory_path.starts_with(target));
        let is_own = !is_hosts && self.is_own(&place)?;
        match place.kind() {
            Some(FileType::Directory) => return Ok(false),
            None if !is_own => return Ok(false),
            Some(_) if !is_own || is_mount_point(&place) => {}
            _ => {
                let linked = match place.missing.is_empty() {
                    true => self.put_logged(&place, &link, &[]),
                    false => self.create(place, &link, &[]).map(drop),
                };
                if !linked.as_ref().is_err_and(is_busy) {
                    return linked.map(|()| true).with_context(|| cannot_create(path));
                }
            }
        }
        self.cover(path, file).map(|()| true)
    }

    /// Makes the rootfs this process's root, and detaches the host's.
    pub fn pivot_root(self) -> Result<Root> {
        let pivot = || -> io::Result<()> {
            rustix::process::fchdir(&self.root)?;
            match rustix::process::pivot_root(".", ".") {
                Ok(()) => mount::unmount(".", UnmountFlags::DETACH)?,
                // A node that runs from its initramfs cannot pivot.
                Err(Errno::INVAL) => {
                    mount::mount_move(".", "/")?;
                    rustix::process::chroot(".")?;
                }
                Err(errno) => return Err(errno.into()),
            }
            Ok(rustix::process::chdir("/")?)
        };
        pivot().context("cannot switch to the container's root")?;
        Ok(self.root)
    }

    /// Opens an `O_PATH` handle on what `path` leads to.
    pub fn open(&self, path: &Path) -> io::Result<OwnedFd> {
        self.root.locate(path, Last::Follow)?.handle()
    }

    /// A mount is made with all of its flags or not at all, even if it is optional.
    fn mount(&self, mount: &Mount, last: Last) -> Result<()> {
        let place = match self.attach(mount, last) {
            Err(_) if mount.optional => return Ok(()),
            attached => attached?,
        };
        let Err(error) = set_flags(&place, mount) else {
            return Ok(());
        };
        let error = anyhow::Error::from(error).context(cannot_mount(mount));
        if !mount.optional || place.handle().and_then(unmount).is_err() {
            return Err(error);
        }
        warn!("leaving out an optional mount whose flags cannot be set: {error:#}");
        Ok(())
    }

    /// Makes the mount, and returns its mount point. A bind still lacks its flags.
    fn attach(&self, mount: &Mount, last: Last) -> Result<Place> {
        let is_directory = self.is_directory(&mount.source)?;
        let attach = || -> Result<Place> {
            let place = self.mount_point(&mount.target, last, is_directory)?;
            let covered = place.handle()?;
            let target = descriptor_path(&covered);
            match &mount.source {
                Source::Host(path) => mount::mount_bind_recursive(path, &target)?,
                Source::Container(path) => {
                    let source = self.open(path)?;
                    mount::mount_bind_recursive(descriptor_path(&source), &target)?;
                }
                Source::New { kind, options } => {
                    let (name, options) = (kind.name(), CString::new(&**options)?);
                    mount::mount(name, &target, name, mount.flags, &*options)?;
                }
            }
            Ok(place)
        };
        attach().with_context(|| cannot_mount(mount))
    }

    fn is_directory(&self, source: &Source) -> Result<bool> {
        Ok(match source {
            Source::Host(path) => match std::fs::metadata(path) {
                Ok(found) => found.is_dir(),
                Err(e) if e.kind() == ErrorKind::NotFound => bail!(missing_source(path)),
                Err(e) => bail!("cannot mount {}: {e}", path.display()),
            },
            Source::Container(path) => self
                .root
                .kind(path)
                .is_none_or(|kind| kind == FileType::Directory),
            Source::New { .. } => true,
        })
    }

    /// Finds the mount point `target`, or creates it.
    pub(super) fn mount_point(
        &self,
        target: &Path,
        last: Last,
        is_directory: bool,
    ) -> Result<Place> {
        let mut place = self.root.locate(target, last)?;
        if place.name == "." {
            let path = place.path();
            ensure!(
                path != Path::new("/"),
                "a mount cannot replace the container's root"
            );
            place = self.root.locate(&path, Last::Keep)?;
        }
        let node = match (
            place.kind().map(|kind| kind == FileType::Directory),
            is_directory,
        ) {
            (Some(true), false) => bail!("the source is a file, and the target is a directory"),
            (Some(false), true) => bail!("the source is a directory, and the target is a file"),
            (Some(_), _) => return Ok(place),
            (None, true) => Node::Directory { mode: 0o755 },
            (None, false) => Node::File {
                content: Vec::new(),
                mode: 0o644,
                modified: self.modified,
            },
        };
        Ok(self.create(place, &node, &[])?)
    }

    fn detach(&self, target: &Path) -> Result<()> {
        match unmount(self.open(target)?) {
            Err(e) if Errno::from_io_error(&e) == Some(Errno::INVAL) => {
                bail!("it is not a mount of the container's own")
            }
            other => Ok(other?),
        }
    }

    /// Puts `node` at `place`, and first creates the missing parents.
    fn create(&self, mut place: Place, node: &Node, lines: &[String]) -> io::Result<Place> {
        let (missing, found) = (std::mem::take(&mut place.missing), place.found.take());
        let name = std::mem::take(&mut place.name);
        for parent in missing {
            place.name = parent;
            self.put(&place, &Node::Directory { mode: 0o755 }, &[])?;
            place.directory = place.handle()?;
            place.directory_path.push(&place.name);
        }
        (place.name, place.found) = (name, found);
        match (node, place.kind()) {
            (Node::Directory { .. }, Some(FileType::Directory)) => {}
            (Node::Directory { .. }, Some(_)) => return Err(Errno::NOTDIR.into()),
            (_, Some(FileType::Directory)) => return Err(Errno::ISDIR.into()),
            _ => match self.put(&place, node, lines) {
                // The site or the image has mounted a file here, and that file stays.
                Err(e) if is_busy(&e) || is_mount_point(&place) => {}
                other => other?,
            },
        }
        Ok(place)
    }

    fn put(&self, place: &Place, node: &Node, lines: &[String]) -> io::Result<()> {
        match self.is_own(place)? {
            true => self.put_logged(place, node, lines),
            false => tolerate_race(node.put_untimed(place)),
        }
    }

    fn put_logged(&self, place: &Place, node: &Node, lines: &[String]) -> io::Result<()> {
        let before = Node::read(place)?;
        let entry = UndoEntry::for_change(place.path(), before, node, lines, self.persistence);
        self.undo_log.record(&entry)?;
        tolerate_race(node.put_keeping_parent_time(place))
    }

    /// Whether the directory of `place` is among the container's own files, and not on a mount.
    fn is_own(&self, place: &Place) -> io::Result<bool> {
        Ok(rustix::fs::fstat(&place.directory)?.st_dev == self.device)
    }
}

/// Sets what `mount(2)` could not set as it made the mount on `place`.
fn set_flags(place: &Place, mount: &Mount) -> io::Result<()> {
    let flags = match mount.source {
        Source::New { .. } => MountFlags::empty(),
        Source::Host(_) | Source::Container(_) => mount.flags,
    };
    if flags.is_empty() && mount.propagation.is_none() {
        return Ok(());
    }
    // A handle from before the mount would name the covered file.
    let mounted = place.handle()?;
    restrict(mounted.as_fd(), flags)?;
    if let Some(propagation) = mount.propagation {
        mount::mount_change(descriptor_path(&mounted), propagation)?;
    }
    Ok(())
}

fn unmount(mounted: OwnedFd) -> io::Result<()> {
    let path = descriptor_path(&mounted);
    Ok(mount::unmount(path, UnmountFlags::DETACH)?)
}

/// Before Linux 5.8 this is always false, and only [`is_busy`] reveals a mount point.
fn is_mount_point(place: &Place) -> bool {
    let (flags, fields) = (AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    rustix::fs::statx(&place.directory, &place.name, flags, fields)
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Whether the kernel has refused to rename a file over a mount point.
fn is_busy(error: &io::Error) -> bool {
    error.kind() == ErrorKind::ResourceBusy
}

/// Several nodes may make the same mount point in a shared directory.
fn tolerate_race(created: io::Result<()>) -> io::Result<()> {
    match created {
        Err(e) if e.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// Scripts match this text.
pub(crate) fn missing_source(path: &Path) -> String {
    format!(
        "cannot mount: source path does not exist: {}",
        path.display()
    )
}

fn cannot_create(path: &Path) -> String {
    format!("cannot create {} in the container", path.display())
}

fn cannot_mount(Mount { source, target, .. }: &Mount) -> String {
    format!("cannot mount {source} on {}", target.display())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    /// Opens the rootfs `tree` in `directory`, as each start does.
    fn open(directory: &TempDir) -> Rootfs {
        let tree = directory.path().join("tree");
        fs::create_dir_all(&tree).unwrap();
        Rootfs::new(&tree, UndoLog::open(&directory.path().join("log")).unwrap()).unwrap()
    }

    fn file(path: &str, content: &str) -> Operation {
        Operation::File {
            path: path.into(),
            content: content.into(),
            mode: 0o644,
        }
    }

    #[test]
    fn undo_takes_out_the_additions_and_keeps_the_users_changes() {
        let directory = tempfile::tempdir().unwrap();
        let (rootfs, tree) = (open(&directory), directory.path().join("tree"));
        for name in ["cache", "rebuilt", "passwd"] {
            fs::write(tree.join(name), "image\n").unwrap();
        }
        for path in ["/cache", "/rebuilt", "/empty/deep/file", "/used/file"] {
            rootfs.apply(&file(path, "first start\n")).unwrap();
        }
        rootfs.apply(&file("/cache", "joining step\n")).unwrap();
        let (path, lines) = (Path::new("/passwd"), ["alice".to_owned()]);
        rootfs
            .add_lines(path, b"image\nalice\n".into(), &lines)
            .unwrap();
        fs::write(tree.join("passwd"), "image\nalice\nbob\n").unwrap();
        fs::write(tree.join("rebuilt"), "user\n").unwrap();
        fs::write(tree.join("used/result"), "42").unwrap();

        open(&directory).undo_earlier_starts().unwrap();

        let read = |name| fs::read_to_string(tree.join(name)).ok();
        assert_eq!(read("cache").unwrap(), "image\n");
        assert_eq!(read("rebuilt").unwrap(), "user\n");
        assert_eq!(read("passwd").unwrap(), "image\nbob\n");
        assert_eq!(read("used/result").unwrap(), "42");
        assert_eq!(read("used/file"), None);
        assert!(!tree.join("empty").exists());
    }

    #[test]
    fn each_start_logs_its_changes_after_the_persistent_ones() {
        let directory = tempfile::tempdir().unwrap();
        let logged = || {
            let rootfs = open(&directory);
            let originals = rootfs.undo_log.originals(rootfs.root()).unwrap();
            Vec::from_iter(originals.into_iter().map(|(path, _)| path))
        };
        let mut first = open(&directory);
        first.apply(&file("/first", "")).unwrap();
        first.apply_persistent(&file("/home", "")).unwrap();
        // The second start replaces the log, and the third only shortens it.
        for path in ["/second", "/third"] {
            let rootfs = open(&directory);
            rootfs.undo_earlier_starts().unwrap();
            rootfs.apply(&file(path, "")).unwrap();
            assert_eq!(logged(), [path, "/home"].map(Path::new));
            assert_eq!(rootfs.root().list("/").unwrap(), ["home", &path[1..]]);
        }
    }
}
