//! Carries out a plan's operations on a root that is not yet this process's own.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, UnmountFlags};

use super::ledger::{Entry, Ledger, Stay};
use super::node::{Node, Time};
use super::plan::{Mount, Operation, Source};
use super::root::{Last, Place, Root, descriptor_path};
use super::root_mount::restrict;

pub struct Assembly {
    root: Root,
    /// Tells the container's own files from what is mounted on them.
    device: u64,
    ledger: Ledger,
    /// The time of every file made here. It lies in the past, so any later write changes it.
    stamp: Time,
    stay: Stay,
}

impl Assembly {
    pub fn new(path: &Path, ledger: Ledger) -> Result<Self> {
        let root = Root::open(path).context("cannot open the container's root")?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self {
            device: rustix::fs::fstat(&root)?.st_dev,
            root,
            ledger,
            stamp: Time {
                seconds: now.as_secs() as i64 - 2,
                nanoseconds: 0,
            },
            stay: Stay::UntilNextStart,
        })
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    pub fn undo_earlier_starts(&self) -> Result<()> {
        let undone = self.ledger.undo(&self.root);
        undone.context("cannot clear what the container's last start added")
    }

    pub fn apply(&self, operation: &Operation) -> Result<()> {
        let modified = self.stamp;
        let (path, node, last) = match operation.clone() {
            Operation::Mount(mount) => {
                return self.mount(&mount).or_else(|error| match mount.optional {
                    true => Ok(()),
                    false => Err(error),
                });
            }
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
        let made = self
            .root
            .locate(&path, last)
            .and_then(|place| self.make(place, &node, &[]));
        made.with_context(|| format!("cannot create {} in the container", path.display()))?;
        Ok(())
    }

    /// As [`Assembly::apply`], for what a named container keeps from one start to the next.
    pub fn apply_for_good(&mut self, operation: &Operation) -> Result<()> {
        self.stay = Stay::ForGood;
        let outcome = self.apply(operation);
        self.stay = Stay::UntilNextStart;
        outcome
    }

    /// Gives a text file a new `content`, which differs from the old by `lines`.
    pub fn add_lines(&self, path: &Path, content: Vec<u8>, lines: &[String]) -> Result<()> {
        let node = Node::File {
            content,
            mode: 0o644,
            modified: self.stamp,
        };
        let place = self.root.locate(path, Last::Follow);
        place
            .and_then(|place| self.make(place, &node, lines))
            .with_context(|| format!("cannot add to the container's {}", path.display()))?;
        Ok(())
    }

    /// Makes the assembled root this process's own, and lets go of the host's.
    pub fn switch(self) -> Result<Root> {
        let switch = || -> io::Result<()> {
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
        switch().context("cannot switch to the container's root")?;
        Ok(self.root)
    }

    fn mount(&self, mount: &Mount) -> Result<()> {
        let is_directory = match &mount.source {
            Source::Host(path) => match std::fs::metadata(path) {
                Ok(found) => found.is_dir(),
                Err(e) if e.kind() == ErrorKind::NotFound => {
                    bail!(
                        "cannot mount: source path does not exist: {}",
                        path.display()
                    )
                }
                Err(e) => bail!("cannot mount {}: {e}", path.display()),
            },
            Source::Container(path) => self
                .root
                .kind(path)
                .is_none_or(|kind| kind == FileType::Directory),
            Source::New { .. } => true,
        };
        self.attach(mount, is_directory).with_context(|| {
            format!(
                "cannot mount {} on {}",
                mount.source,
                mount.target.display()
            )
        })
    }

    fn attach(&self, mount: &Mount, is_directory: bool) -> Result<()> {
        let place = self.mount_point(&mount.target, is_directory)?;
        let covered = place.handle()?;
        let target = descriptor_path(&covered);
        let mut flags = mount.flags;
        match &mount.source {
            Source::Host(path) => mount::mount_bind_recursive(path, &target)?,
            Source::Container(path) => {
                let source = self.open(path)?;
                mount::mount_bind_recursive(descriptor_path(&source), &target)?;
            }
            Source::New { kind, options } => {
                let (name, options) = (kind.name(), CString::new(&**options)?);
                mount::mount(name, &target, name, flags, &*options)?;
                flags = MountFlags::empty();
            }
        }
        if flags.is_empty() && mount.propagation.is_none() {
            return Ok(());
        }
        // The first handle still names what lies underneath.
        let mounted = place.handle()?;
        restrict(mounted.as_fd(), flags)?;
        if let Some(propagation) = mount.propagation {
            mount::mount_change(descriptor_path(&mounted), propagation)?;
        }
        Ok(())
    }

    fn mount_point(&self, target: &Path, is_directory: bool) -> Result<Place> {
        let mut place = self.root.locate(target, Last::Follow)?;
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
                modified: self.stamp,
            },
        };
        Ok(self.make(place, &node, &[])?)
    }

    fn detach(&self, target: &Path) -> Result<()> {
        match mount::unmount(descriptor_path(&self.open(target)?), UnmountFlags::DETACH) {
            Err(Errno::INVAL) => bail!("it is not a mount of the container's own"),
            other => Ok(other?),
        }
    }

    /// A handle on what `path` leads to.
    pub fn open(&self, path: &Path) -> io::Result<OwnedFd> {
        self.root.locate(path, Last::Follow)?.handle()
    }

    /// Puts `node` at `place`, after any directories that lead to it.
    fn make(&self, mut place: Place, node: &Node, lines: &[String]) -> io::Result<Place> {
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
            _ => self.put(&place, node, lines)?,
        }
        Ok(place)
    }

    fn put(&self, place: &Place, node: &Node, lines: &[String]) -> io::Result<()> {
        if rustix::fs::fstat(&place.directory)?.st_dev != self.device {
            return tolerate_race(node.put_roughly(place));
        }
        let path: PathBuf = place.path();
        let entry = Entry::new(path, Node::read(place)?, node, lines, self.stay);
        self.ledger.record(&entry)?;
        tolerate_race(node.put_quietly(place))
    }
}

/// Several nodes may make the same mount point in a shared directory.
fn tolerate_race(made: io::Result<()>) -> io::Result<()> {
    match made {
        Err(e) if e.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}
