//! Makes a stack of layers show what applying them in turn would give.
//!
//! Shared layers are never changed. Where stacking differs, a patch goes on top of the layer: a
//! small directory that belongs to one image.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;

use super::patch::{Patch, attributes};
use super::tree::{IMPLICIT_MODE, Tree};
use super::view::{Found, Layer, View};
use super::{LayerMetadata, WhiteoutFormat};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Member {
    /// A directory given to [`Stack::push`].
    Layer(PathBuf),
    /// A directory made in the stack's workspace.
    Patch(PathBuf),
}

pub struct Stack {
    workspace: PathBuf,
    format: WhiteoutFormat,
    members: Vec<Member>,
    layers: Vec<Layer>,
    whiteout_parents: BTreeSet<PathBuf>,
    patches: usize,
    has_markers: bool,
}

impl Stack {
    pub fn new(workspace: &Path, format: WhiteoutFormat) -> Self {
        Self {
            workspace: workspace.to_owned(),
            format,
            members: Vec::new(),
            layers: Vec::new(),
            whiteout_parents: BTreeSet::new(),
            patches: 0,
            has_markers: false,
        }
    }

    /// Puts an extracted layer on top.
    pub fn push(
        &mut self,
        directory: &Path,
        format: WhiteoutFormat,
        metadata: &LayerMetadata,
    ) -> Result<()> {
        // An overlay ignores the mark on a layer's root.
        if metadata.opaque_root {
            self.drop_lowest(self.members.len())?;
        }
        self.has_markers |=
            format == WhiteoutFormat::Markers || self.format == WhiteoutFormat::Markers;
        let index = self.layers.len();
        self.layers.push(Layer::open(directory, format)?);
        self.members.push(Member::Layer(directory.to_owned()));
        self.record_whiteouts(metadata);

        let masked = self.masked_by_implicit_directories(metadata)?;
        if masked.is_empty() && metadata.outward_links.is_empty() {
            return Ok(());
        }
        self.patch(|patch| {
            for (path, found) in &masked {
                match found.kind() {
                    FileType::Directory => patch.directory(path, &attributes(&found.stat))?,
                    _ => patch.copy(found.layers[0], path, path)?,
                }
            }
            let implicit = metadata.implicit.iter().map(Path::new).collect();
            for (path, _) in masked.iter().filter(|(_, f)| f.kind() == FileType::Symlink) {
                let written = patch.write_through(index, path, path, &implicit);
                written.with_context(|| format!("cannot write through the link {path:?}"))?;
            }
            for (link, target) in &metadata.outward_links {
                let linked = patch.link(index, link.as_ref(), target.as_ref());
                linked.with_context(|| format!("cannot link {link:?} to {target:?}"))?;
            }
            Ok(())
        })
    }

    /// Lays `files` (path, content and mode) on top, and returns the members, bottom first.
    pub fn finish(mut self, files: &[(&str, Vec<u8>, u32)]) -> Result<Vec<Member>> {
        // An overlay refuses a directory twice, and the upper one covers all that the lower has.
        for index in (0..self.members.len()).rev() {
            if self.members[index + 1..].contains(&self.members[index]) {
                self.members.remove(index);
                self.layers.remove(index);
            }
        }
        let whiteout_parents = std::mem::take(&mut self.whiteout_parents);
        if self.has_markers {
            self.flatten()?;
        }
        self.patch(|patch| {
            // An overlay lists the whiteouts of a directory that only one layer has.
            for path in &whiteout_parents {
                let found = patch.view.find(path)?;
                if found.is_some_and(|f| f.kind() == FileType::Directory && f.layers.len() == 1) {
                    patch.ensure_directory(path)?;
                }
            }
            for (path, content, mode) in files {
                let written = patch.write(Path::new(path), content, *mode);
                written.with_context(|| format!("cannot write /{path}"))?;
            }
            Ok(())
        })?;
        Ok(self.members)
    }

    /// Replaces the stack with one directory, since no overlay understands marker files.
    fn flatten(&mut self) -> Result<()> {
        let height = self.layers.len();
        self.patch(|patch| {
            let lower = View(&patch.view.0[..height]);
            let root = lower.find(Path::new(""))?.context("the stack is empty")?;
            patch.merge(lower, Path::new(""), &root)
        })?;
        self.drop_lowest(height)
    }

    fn drop_lowest(&mut self, count: usize) -> Result<()> {
        self.layers.drain(..count);
        for member in self.members.drain(..count) {
            if let Member::Patch(hidden) = member {
                fs::remove_dir_all(hidden)?;
            }
        }
        Ok(())
    }

    /// The lower links, and lower directories of another mode, that the top layer hides only
    /// because it has entries under them.
    fn masked_by_implicit_directories(
        &self,
        metadata: &LayerMetadata,
    ) -> Result<Vec<(PathBuf, Found)>> {
        let Some((top, lower)) = self.layers.split_last() else {
            return Ok(Vec::new());
        };
        let mut masked = Vec::new();
        let mut skipped: Option<&Path> = None;
        for path in metadata.implicit.iter().map(Path::new) {
            if skipped.is_some_and(|above| path.starts_with(above)) {
                continue;
            }
            let is_cut_off = || path.ancestors().skip(1).any(|above| top.is_opaque(above));
            let found = View(lower).find(path)?.filter(|_| !is_cut_off());
            let kind = found.as_ref().map(Found::kind);
            if kind != Some(FileType::Directory) {
                skipped = Some(path);
            }
            let differs = |found: &Found| match found.kind() {
                FileType::Directory => found.stat.st_mode & 0o7777 != IMPLICIT_MODE,
                kind => kind == FileType::Symlink,
            };
            masked.extend(found.filter(differs).map(|found| (path.to_owned(), found)));
        }
        Ok(masked)
    }

    fn patch(&mut self, fill: impl FnOnce(&mut Patch) -> Result<()>) -> Result<()> {
        self.patches += 1;
        let directory = self.workspace.join(format!("patch{}", self.patches));
        let mut tree = Tree::create(&directory, self.format)?;
        if let Some(root) = View(&self.layers).find(Path::new(""))? {
            tree.directory(Path::new(""), &attributes(&root.stat))?;
        }
        self.layers.push(Layer::open(&directory, self.format)?);
        self.members.push(Member::Patch(directory));
        let mut patch = Patch::new(tree, View(&self.layers));
        fill(&mut patch)?;
        let metadata = patch.tree.finish()?.notes;
        ensure!(
            !metadata.opaque_root,
            "a layer empties the root through a link"
        );
        ensure!(
            metadata.outward_links.is_empty(),
            "a layer replaces the target of its hard link"
        );
        self.record_whiteouts(&metadata);
        Ok(())
    }

    fn record_whiteouts(&mut self, metadata: &LayerMetadata) {
        self.whiteout_parents
            .extend(metadata.whiteout_parents.iter().map(PathBuf::from));
    }
}
