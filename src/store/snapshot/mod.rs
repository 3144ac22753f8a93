//! A container's files as its overlay shows them, worked out from the layers without a mount.

mod edit;
mod scan;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::edit::Edit;
use self::scan::Scanner;
use super::{Scratch, Store};
use crate::config::save::SaveSettings;
use crate::progress::Progress;
use crate::squashfs::tree::{Modes, Tree};
use crate::squashfs::{self, Image};

pub enum Layer {
    /// In the form of an overlay with `userxattr`: devices numbered 0:0 delete names, and
    /// `user.overlay.opaque` hides a lower directory.
    Directory(PathBuf),
    Image(Image),
}

pub struct Snapshot {
    /// The bottom one first.
    pub layers: Vec<Layer>,
    /// Made to the merged layers. The paths are absolute in the container.
    pub edits: Vec<(PathBuf, Edit)>,
}

impl Store {
    /// A private copy of `layers`, the bottom one first.
    pub fn copy_layers(&self, layers: Vec<Layer>, progress: &Progress) -> Result<Scratch> {
        let scratch = self.scratch()?;
        let copied = Snapshot::of(layers).copy_into(scratch.path(), progress);
        copied.map_err(|error| self.explain_full_disk(error))?;
        Ok(scratch)
    }
}

impl Snapshot {
    /// Without edits.
    pub fn of(layers: Vec<Layer>) -> Self {
        let edits = Vec::new();
        Self { layers, edits }
    }

    /// Fills an empty file with a SquashFS image in which root owns everything. With
    /// `source_date_epoch`, no time is later than that, and equal files give equal bytes.
    pub fn write(
        &self,
        file: &File,
        settings: &SaveSettings,
        source_date_epoch: Option<i64>,
        progress: &Progress,
    ) -> Result<()> {
        let tree = self.merge(Modes::Original)?;
        squashfs::write(&tree, file, settings, source_date_epoch, progress)
    }

    /// Fills an empty directory with a copy that shares no file with the layers.
    pub fn copy_into(&self, directory: &Path, progress: &Progress) -> Result<()> {
        let tree = self.merge(Modes::Usable)?;
        tree.extract(directory, progress)
            .with_context(|| format!("cannot copy the image into {}", directory.display()))
    }

    fn merge(&self, image_modes: Modes) -> Result<Tree> {
        let (mut tree, mut scanner) = (Tree::new(), Scanner::default());
        for layer in &self.layers {
            match layer {
                Layer::Directory(path) => scanner.add(&mut tree, path)?,
                Layer::Image(image) => tree.add_image(image, image_modes)?,
            }
        }
        edit::apply(&mut tree, &self.edits)?;
        Ok(tree)
    }
}
