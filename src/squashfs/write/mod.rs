//! Writing a tree as an image. The bytes depend on the tree and the settings, not on the threads.

mod contents;
mod data;
mod early;
mod metadata;
mod output;
mod reuse;
mod tables;

use std::fs::File;
use std::time::UNIX_EPOCH;

use anyhow::Result;

use self::contents::Contents;
use self::early::EarlyFiles;
pub(crate) use self::early::{EARLY_FILE_BYTES, MAX_EARLY_FILES};
use self::output::Output;
use super::Image;
use super::codec::Codec;
use super::format::superblock::{self, Flags};
use super::format::{METADATA_UNCOMPRESSED, put};
use super::tree::{Kind, Origin, Tree};
use crate::config::save::{Compressor, WriteOptions};
use crate::progress::Progress;

/// Fills an empty file. With `source_date_epoch`, no time in the image is later than that. Returns
/// the file's CRC-32, unless blocks were copied into it unread.
pub fn write(
    tree: &Tree,
    file: &File,
    options: WriteOptions,
    source_date_epoch: Option<i64>,
    progress: &Progress,
) -> Result<Option<u32>> {
    let base = base_image(tree).filter(|image| reuse::is_possible(image, options));
    Writer::with_base(file, options, base)?.finish(tree, source_date_epoch, progress)
}

/// An image that has been begun.
pub(crate) struct Writer<'a> {
    output: Output<'a>,
    codec: Codec,
    flags: Flags,
    /// The image whose blocks are taken over.
    base: Option<&'a Image>,
    early: EarlyFiles,
}

impl<'a> Writer<'a> {
    pub fn new(file: &'a File, options: WriteOptions) -> Result<Self> {
        Self::with_base(file, options, None)
    }

    fn with_base(file: &'a File, options: WriteOptions, base: Option<&'a Image>) -> Result<Self> {
        let WriteOptions {
            settings,
            uncompressed,
        } = options;
        let base_block_size = base.map(|image| image.superblock().block_size);
        let codec = Codec {
            compressor: settings.compressor(),
            level: settings.level,
            block_size: settings.block_size.or(base_block_size).unwrap_or_default(),
            uncompressed,
        };
        let mut output = Output::new(file);
        let mut start = vec![0; superblock::LENGTH];
        let mut flags = Flags::from_bits_retain(uncompressed.bits());
        if codec.compressor == Compressor::Lz4 {
            // Readers insist on these options: the legacy format, without flags.
            put!(start, METADATA_UNCOMPRESSED | 8, 1u32, 0u32);
            flags |= Flags::COMPRESSOR_OPTIONS;
        }
        output.append(&start)?;
        Ok(Self {
            output,
            codec,
            flags,
            base,
            early: EarlyFiles::default(),
        })
    }

    /// Writes a finished file of at least [`EARLY_FILE_BYTES`], which the tree will probably have.
    pub fn add_early(&mut self, file: File) -> Result<()> {
        self.early.add(file, self.codec, &mut self.output)
    }

    /// As [`write`].
    pub fn finish(
        self,
        tree: &Tree,
        source_date_epoch: Option<i64>,
        progress: &Progress,
    ) -> Result<Option<u32>> {
        let (codec, mut output, names) = (self.codec, self.output, tree.count_names()?);
        progress.expect(tree.content_size(&names));
        let mut contents = Contents::of(tree);
        self.early.place(tree, &mut contents, progress)?;
        if let Some(image) = self.base {
            let copy = reuse::Reuse::plan(image, codec, tree, &names, &mut contents)?;
            copy.copy_blocks(&mut output, &mut contents, progress)?;
        }
        data::compress(
            tree,
            (codec, usize::MAX),
            &mut output,
            &mut contents,
            progress,
        )?;

        let latest = source_date_epoch.unwrap_or(i64::MAX);
        let mut superblock = tables::write(tree, &names, &contents, codec, latest, &mut output)?;
        let now = || UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
        superblock.created = tables::timestamp(source_date_epoch.unwrap_or_else(now));
        superblock.flags |= self.flags;
        output.finish(&superblock)
    }
}

/// The image that the tree's first files come from.
fn base_image(tree: &Tree) -> Option<&Image> {
    tree.nodes().find_map(|(_, node)| match &node.kind {
        Kind::File {
            origin: Origin::Image(image, _),
            ..
        } => Some(image),
        _ => None,
    })
}
