//! A container's files as its overlay shows them, worked out from the layers without a mount.

mod changes;
mod edit;
mod files;
mod layer;
mod scan;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(crate) use self::changes::changes;
pub use self::edit::Edit;
pub(crate) use self::files::Files;
pub use self::layer::Layer;
use self::scan::Scanner;
use crate::config::save::{SaveSettings, WriteOptions};
use crate::progress::Progress;
use crate::squashfs::tree::{Modes, Tree};
use crate::squashfs::{self, Writer};

pub struct Snapshot {
    /// The layers, bottom first.
    pub layers: Vec<Layer>,
    /// The changes to make to the merged layers. The paths are absolute in the container.
    pub edits: Vec<(PathBuf, Edit)>,
}

impl Snapshot {
    /// A snapshot without edits.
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
        (self.write_and_sum(file, settings.into(), source_date_epoch, progress)).map(drop)
    }

    /// Also returns the file's CRC-32, unless blocks of an image were copied into it unread.
    pub(crate) fn write_and_sum(
        &self,
        file: &File,
        options: WriteOptions,
        source_date_epoch: Option<i64>,
        progress: &Progress,
    ) -> Result<Option<u32>> {
        let tree = self.merge(Modes::Original)?;
        squashfs::write(&tree, file, options, source_date_epoch, progress)
    }

    /// The same for an image that has been begun.
    pub(crate) fn finish(&self, writer: Writer, progress: &Progress) -> Result<Option<u32>> {
        writer.finish(&self.merge(Modes::Original)?, None, progress)
    }

    /// Fills an empty directory with a copy that shares no file with the layers.
    pub fn copy_into(&self, directory: &Path, progress: &Progress) -> Result<()> {
        let tree = self.merge(Modes::Usable)?;
        tree.extract(directory, progress)
            .with_context(|| format!("cannot copy the image into {}", directory.display()))
    }

    /// All files, with the modes that they have in the layers.
    pub(crate) fn tree(&self) -> Result<Tree> {
        self.merge(Modes::Original)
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
