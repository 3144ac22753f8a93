//! The tree of a layer that adds files to a stage, with the stage's links followed on the way.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::FileType;

use crate::image::layer::{View, marked_by};
use crate::squashfs::tree::{Attributes, Kind, NodeId, Tree, shown};
use crate::symlinks;

/// Paths start at the root, with or without a slash.
pub struct Changes<'a> {
    pub tree: Tree,
    below: View<'a>,
    /// The time of the directories that are made on the way.
    time: i64,
    /// The directory that was last asked for, with its path free of links.
    last: (PathBuf, PathBuf, NodeId),
}

impl<'a> Changes<'a> {
    pub fn new(below: View<'a>, time: i64) -> Self {
        Self {
            tree: Tree::new(),
            below,
            time,
            last: (PathBuf::new(), PathBuf::new(), Tree::ROOT),
        }
    }

    /// Returns `None` if nothing has been added.
    pub fn finish(mut self) -> Option<Tree> {
        (!self.tree.entries_mut(Tree::ROOT).is_empty()).then_some(self.tree)
    }

    pub fn is_directory(&self, path: &Path) -> Result<bool> {
        Ok(self.kind(&self.resolve(path)?)? == Some(FileType::Directory))
    }

    /// Makes the directory and those above it. Those that the stage has keep their attributes.
    pub fn directory(&mut self, path: &Path) -> Result<NodeId> {
        if self.last.0 == path {
            return Ok(self.last.2);
        }
        let (resolved, mut here, mut id) = (self.resolve(path)?, PathBuf::new(), Tree::ROOT);
        for name in &resolved {
            here.push(name);
            check_name(&here)?;
            if self.kind(&here)?.is_some_and(|kind| !kind.is_dir()) {
                bail!(
                    "{} is a file, and cannot become a directory",
                    shown(&here).display()
                );
            }
            let is_new = self.tree.child(id, name).is_none();
            id = self.tree.subdirectory(id, name);
            if is_new {
                let stat = self.below.find(&here)?.map(|found| found.stat);
                let (mode, time) =
                    stat.map_or((0o755, self.time), |stat| (stat.st_mode, stat.st_mtime));
                self.tree[id].attributes = Attributes::new(mode, time);
            }
        }
        self.last = (path.into(), resolved, id);
        Ok(id)
    }

    /// Adds a node at `path`, and returns it. A directory merges with the one that is there.
    pub fn add(&mut self, path: &Path, attributes: Attributes, kind: Kind) -> Result<NodeId> {
        if let Kind::Directory(_) = kind {
            let id = self.directory(path)?;
            self.tree[id].attributes = attributes;
            return Ok(id);
        }
        let id = self.tree.add(attributes, kind);
        self.link(path, id).map(|()| id)
    }

    /// Gives a node that is no directory one more name.
    pub fn link(&mut self, path: &Path, id: NodeId) -> Result<()> {
        let (parent, name) =
            (path.parent().zip(path.file_name())).context("a file cannot replace the root")?;
        let directory = self.directory(parent)?;
        let resolved = self.last.1.join(name);
        check_name(&resolved)?;
        ensure!(
            self.kind(&resolved)? != Some(FileType::Directory),
            "{} is a directory, and cannot become a file",
            shown(&resolved).display()
        );
        self.tree.entries_mut(directory).insert(name.into(), id);
        Ok(())
    }

    /// The node that has been added at `path`.
    pub fn find(&self, path: &Path) -> Option<NodeId> {
        self.tree
            .find(&self.resolve(path.parent()?).ok()?.join(path.file_name()?))
    }

    /// Follows all links in `path`, as a process in the stage would.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        symlinks::resolve(path, |path| {
            match self.tree.find(path).map(|id| &self.tree[id].kind) {
                Some(Kind::Symlink(target)) => Ok(Some(target.into())),
                Some(_) => Ok(None),
                None => self.below.read_link(path),
            }
        })
    }

    fn kind(&self, resolved: &Path) -> io::Result<Option<FileType>> {
        Ok(match self.tree.find(resolved) {
            Some(id) => Some(self.tree[id].kind.file_type()),
            None => self.below.find(resolved)?.map(|found| found.kind()),
        })
    }
}

fn check_name(path: &Path) -> Result<()> {
    ensure!(
        path.file_name().and_then(marked_by).is_none(),
        "no name in a layer can start with .wh., as that of {} does: rename it",
        shown(path).display()
    );
    Ok(())
}
