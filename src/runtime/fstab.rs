//! Carries out an fstab line in a rootfs.

use std::ffi::CString;
use std::fmt;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::io::Errno;
use rustix::mount;

use super::plan::{Mount, Operation, Source};
use super::root::{Last, descriptor_path};
use super::root_mount::{add_flags, reconfigure};
use super::rootfs::Rootfs;
use crate::config::fstab::{Action, FstabEntry, MountPoint};

impl Rootfs {
    /// The failure of an entry that has `nofail` is no error.
    pub(crate) fn apply_entry(&self, entry: &FstabEntry) -> Result<()> {
        let target = self.target_of(entry);
        let applied = match &entry.action {
            Action::Bind(source) => self.bind(entry, source, target),
            Action::Detach => self.apply(&Operation::Detach { target }),
            _ => (self.change_mount(entry, &target)).with_context(|| format!("cannot {entry}")),
        };
        match entry.flags.optional {
            true => Ok(()),
            false => applied,
        }
    }

    /// The entry's target, as a path in the container.
    pub(crate) fn target_of(&self, entry: &FstabEntry) -> PathBuf {
        let target = entry.target.as_deref().unwrap_or(Path::new(""));
        (self.inside(target)).unwrap_or_else(|| Path::new("/").join(target))
    }

    /// The container's name for a path of the host that leads through the root's mount point.
    fn inside(&self, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(self.path()).ok();
        let rest = rest.filter(|_| self.path() != Path::new("/"))?;
        Some(Path::new("/").join(rest))
    }

    fn bind(&self, entry: &FstabEntry, source: &Path, target: PathBuf) -> Result<()> {
        let source = match self.inside(source) {
            Some(path) => {
                // The source may be the target, which the line creates.
                if self.root().kind(&path).is_none() {
                    self.create_target(entry, &target)?;
                }
                Source::Container(path)
            }
            None => Source::Host(source.to_owned()),
        };
        self.apply(&Operation::Mount(Mount {
            source,
            target,
            flags: entry.flags.set,
            propagation: entry.flags.propagation,
            optional: entry.flags.optional,
        }))
    }

    fn change_mount(&self, entry: &FstabEntry, target: &Path) -> Result<()> {
        self.create_target(entry, target)?;
        let (flags, options) = (entry.flags.set, entry.flags.others.join(","));
        let mount_point = |is_directory| {
            anyhow::Ok((self.mount_point(target, Last::Follow, is_directory)?).handle()?)
        };
        match &entry.action {
            Action::New { source, kind } => {
                let (covered, options) = (mount_point(true)?, CString::new(options)?);
                match mount::mount(source, descriptor_path(&covered), kind, flags, &*options) {
                    Err(Errno::NODEV) => bail!("the kernel has no file system of this type"),
                    other => other?,
                }
            }
            Action::Move(source) => {
                mount::mount_move(source, descriptor_path(&mount_point(source.is_dir())?))?;
            }
            Action::Remount { of_bind: true } => add_flags(self.open(target)?.as_fd(), flags)?,
            Action::Remount { .. } => reconfigure(self.open(target)?.as_fd(), flags, &options)?,
            Action::Bind(_) | Action::Detach | Action::Nothing => {}
        }
        if let Some(propagation) = entry.flags.propagation {
            mount::mount_change(descriptor_path(&self.open(target)?), propagation)?;
        }
        Ok(())
    }

    fn create_target(&self, entry: &FstabEntry, target: &Path) -> Result<()> {
        if let Some(kind) = entry.creates.filter(|_| self.root().kind(target).is_none()) {
            self.mount_point(target, Last::Follow, kind == MountPoint::Directory)?;
        }
        Ok(())
    }
}

impl fmt::Display for FstabEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target.as_deref().unwrap_or(Path::new("")).display();
        match &self.action {
            Action::Bind(source) => write!(f, "mount {} on {target}", source.display()),
            Action::New { kind, .. } => write!(f, "mount {kind} on {target}"),
            Action::Move(source) => write!(f, "move {} to {target}", source.display()),
            Action::Remount { .. } => write!(f, "remount {target}"),
            Action::Detach => write!(f, "unmount {target}"),
            Action::Nothing => write!(f, "create {target} or set its propagation"),
        }?;
        match self.flags.set.contains(mount::MountFlags::RDONLY) {
            true => f.write_str(", read-only"),
            false => Ok(()),
        }
    }
}
