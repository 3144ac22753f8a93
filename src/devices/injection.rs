//! Collects the nodes, mounts, files and variables that are added to a container.
//!
//! The host's files are mounted under the step's own directory, and the container's usual paths
//! only link there. So a step that joins the container can have a driver of its own.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags};
use rustix::mount::MountFlags;
use tracing::warn;

use super::loader::Library;
use crate::environment::Change;
use crate::runtime::node::MAX_FILE_SIZE;
use crate::runtime::plan::{Mount, Operation, STEP_DIRECTORY};
use crate::runtime::root::{Last, Place, Root};

pub const READ_ONLY: MountFlags = MountFlags::RDONLY
    .union(MountFlags::NOSUID)
    .union(MountFlags::NODEV);
pub const DATA_ONLY: MountFlags = MountFlags::NOEXEC
    .union(MountFlags::NOSUID)
    .union(MountFlags::NODEV);

pub struct Injection<'a> {
    pub root: &'a Root,
    /// The host's device nodes. GPUs share some, so they are kept as a set.
    pub nodes: BTreeSet<PathBuf>,
    pub operations: Vec<Operation>,
    /// Libraries for the loader, those that rank highest first.
    pub libraries: Vec<Library>,
    pub environment: Vec<Change>,
}

/// Where the step's own file is kept that the container knows as `path`.
pub fn step_path(path: &Path) -> PathBuf {
    let relative = path.strip_prefix("/").unwrap_or(path);
    Path::new(STEP_DIRECTORY).join("host").join(relative)
}

impl<'a> Injection<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self {
            root,
            nodes: BTreeSet::new(),
            operations: Vec::new(),
            libraries: Vec::new(),
            environment: Vec::new(),
        }
    }

    pub fn bind(&mut self, source: &Path, target: &Path, flags: MountFlags) {
        let mount = Mount::bind(source, target).with(flags);
        self.operations.push(mount.into());
    }

    /// Shows one of the host's files or sockets at `path`.
    pub fn share(&mut self, source: &Path, path: &Path, flags: MountFlags) {
        self.bind(source, &step_path(path), flags);
        self.link(path, step_path(path));
    }

    /// Shows a file of this step's own at `path`.
    pub fn provide(&mut self, path: &Path, content: impl Into<Vec<u8>>) {
        self.write(step_path(path), content);
        self.link(path, step_path(path));
    }

    pub fn write(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        let (path, content) = (path.into(), content.into());
        if is_per_step(&path) || self.replaceable(&path).is_some() {
            self.operations.push(Operation::File {
                path,
                content,
                mode: 0o644,
            });
        }
    }

    pub fn link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        let (path, target) = (path.into(), target.into());
        let is_missing = |place: Place| {
            let present = (place.kind() == Some(FileType::Symlink))
                .then(|| rustix::fs::readlinkat(&place.directory, &place.name, Vec::new()).ok());
            let wanted = target.as_os_str().as_encoded_bytes();
            present.flatten().is_none_or(|p| p.as_bytes() != wanted)
        };
        if is_per_step(&path) || self.replaceable(&path).is_some_and(is_missing) {
            self.operations.push(Operation::Symlink { path, target });
        }
    }

    /// As [`Injection::link`], but what the site or the user has mounted at or above `path` stays.
    pub fn link_unless_mounted(&mut self, path: &Path, target: PathBuf) {
        let is_mounted = |place: Place| {
            let device = |fd| rustix::fs::fstat(fd).ok().map(|found| found.st_dev);
            let (flags, fields) = (AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
            let found = rustix::fs::statx(&place.directory, &place.name, flags, fields);
            device(place.directory.as_fd()) != device(self.root.as_fd())
                || found.is_ok_and(|f| f.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        };
        if !self.root.locate(path, Last::Keep).is_ok_and(is_mounted) {
            self.link(path, target);
        }
    }

    /// Makes the links named `name` that are planned among the image's files lead to `target`.
    pub fn redirect_links(&mut self, name: &str, target: &Path) {
        for operation in &mut self.operations {
            if let Operation::Symlink { path, target: old } = operation
                && path.ends_with(name)
                && !is_per_step(path)
            {
                target.clone_into(old);
            }
        }
    }

    /// Locates `path` if a driver file may take its place. If not, this warns, and the job goes on.
    fn replaceable(&self, path: &Path) -> Option<Place> {
        let obstacle = match self.root.locate(path, Last::Keep) {
            Ok(place) if place.found.is_some_and(|f| f.st_size > MAX_FILE_SIZE) => {
                "it has a large file of its own there".to_owned()
            }
            Ok(place) if place.kind() != Some(FileType::Directory) => return Some(place),
            Ok(_) => "it has a directory there".to_owned(),
            Err(error) => error.to_string(),
        };
        warn!(
            "cannot add the GPU driver's {} to the image: {obstacle}",
            path.display()
        );
        None
    }
}

/// Whether `path` is on a file system that each step gets empty.
fn is_per_step(path: &Path) -> bool {
    path.starts_with(STEP_DIRECTORY) || path.starts_with("/dev")
}
