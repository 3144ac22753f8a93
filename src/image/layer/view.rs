//! Looks paths up in a stack of layers as an overlay would, without mounting one.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{self, AtFlags, FileType, Stat};
use rustix::io::Errno;

use super::WhiteoutFormat;
use super::path::{self, split};
use super::tree::read_link;
use super::whiteout::{is_whiteout, marker_of};

pub struct Layer {
    root: File,
    format: WhiteoutFormat,
}

impl Layer {
    pub fn open(directory: &Path, format: WhiteoutFormat) -> io::Result<Self> {
        File::open(directory).map(|root| Self { root, format })
    }

    /// A name for one of the layer's files that does not grow with the store's own path.
    pub fn path_of(&self, path: &Path) -> PathBuf {
        PathBuf::from(format!("/proc/self/fd/{}/.", self.root.as_raw_fd())).join(path)
    }

    pub fn is_opaque(&self, directory: &Path) -> bool {
        self.format.is_opaque(&self.path_of(directory))
    }

    /// `path` must have no link before its last name.
    pub fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        match fs::statat(
            &self.root,
            path,
            AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH,
        ) {
            Err(Errno::NOENT | Errno::NAMETOOLONG) => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    fn has_marker_for(&self, path: &Path) -> io::Result<bool> {
        let (parent, name) = split(path);
        Ok(self.format == WhiteoutFormat::Markers
            && self.stat(&parent.join(marker_of(name)))?.is_some())
    }
}

/// Layers, bottom first.
#[derive(Clone, Copy)]
pub struct View<'a>(pub &'a [Layer]);

pub struct Found {
    pub stat: Stat,
    /// The layer that has the entry, then for a directory the lower ones that merge with it.
    pub layers: Vec<usize>,
}

impl Found {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }
}

impl View<'_> {
    /// Looks up `path` without following links, so a path that crosses a link is not found.
    pub fn find(self, path: &Path) -> io::Result<Option<Found>> {
        let Some(stat) = self
            .0
            .last()
            .map_or(Ok(None), |top| top.stat(Path::new("")))?
        else {
            return Ok(None);
        };
        let layers = (0..self.0.len()).rev().collect();
        let (mut found, mut here) = (Found { stat, layers }, PathBuf::new());
        for name in path {
            here.push(name);
            match self.child(&found, &here)? {
                Some(child) => found = child,
                None => return Ok(None),
            }
        }
        Ok(Some(found))
    }

    /// Looks up `path` in the directory `parent`.
    pub fn child(self, parent: &Found, path: &Path) -> io::Result<Option<Found>> {
        let mut found: Option<Found> = None;
        if parent.kind() != FileType::Directory {
            return Ok(None);
        }
        for &index in &parent.layers {
            let layer = &self.0[index];
            let stat = match layer.stat(path)? {
                Some(stat) if !is_whiteout(&stat) => stat,
                None if !layer.has_marker_for(path)? => continue,
                _ => break,
            };
            let is_directory = FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
            if is_directory || found.is_none() {
                let layers = Vec::new();
                found
                    .get_or_insert(Found { stat, layers })
                    .layers
                    .push(index);
            }
            if !is_directory || layer.is_opaque(path) {
                break;
            }
        }
        Ok(found)
    }

    /// The names in the directory at `path`, in order. Some may be hidden, or be those of whiteouts.
    pub fn names(self, directory: &Found, path: &Path) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for &index in &directory.layers {
            for entry in std::fs::read_dir(self.0[index].path_of(path))? {
                names.insert(entry?.file_name());
            }
        }
        Ok(names)
    }

    pub fn read_link(self, path: &Path) -> io::Result<Option<PathBuf>> {
        match self.find(path)? {
            Some(found) => read_link(self.0[found.layers[0]].root.as_fd(), path),
            None => Ok(None),
        }
    }

    /// Replaces every link in `path`. The result need not exist.
    pub fn resolve(self, path: &Path) -> Result<PathBuf> {
        path::resolve(path, |path| self.read_link(path))
    }

    /// Replaces the links before the last name of `path`.
    pub fn resolve_parent(self, path: &Path) -> Result<PathBuf> {
        let (parent, name) = split(path);
        Ok(self.resolve(parent)?.join(name))
    }
}

/// Directories that an overlay could stack, opened. Paths are relative to their root.
pub struct Merged(Vec<Layer>);

impl Merged {
    /// The bottom directory comes first.
    pub fn open(directories: &[PathBuf]) -> io::Result<Self> {
        let open = |directory: &PathBuf| Layer::open(directory, WhiteoutFormat::Overlay);
        directories
            .iter()
            .map(open)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub fn view(&self) -> View<'_> {
        View(&self.0)
    }

    /// A path by which this process can open what was found at `path`.
    pub fn path_of(&self, found: &Found, path: &Path) -> PathBuf {
        self.0[found.layers[0]].path_of(path)
    }
}
