//! Taking over the blocks of unchanged files from the image that they came from.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use anyhow::{Context, Result};

use super::contents::{Contents, Placement, State};
use super::output::Output;
use crate::config::save::{Uncompressed, WriteOptions};
use crate::progress::Progress;
use crate::squashfs::codec::Codec;
use crate::squashfs::format::Block;
use crate::squashfs::format::superblock::Flags;
use crate::squashfs::tree::{NodeId, Table, Tree};
use crate::squashfs::{Body, Image};

const COPY_BYTES: u64 = 8 << 20;

/// Uncompressed blocks suit any compressor. They are kept unless a setting has them compressed.
pub fn is_possible(image: &Image, options: WriteOptions) -> bool {
    let (old, settings) = (image.superblock(), options.settings);
    let suits = match old.flags.contains(Flags::UNCOMPRESSED_DATA) {
        true => settings.compressor.is_none() || options.uncompressed.contains(Uncompressed::DATA),
        false => old.compressor == settings.compressor(),
    };
    suits && (settings.block_size).is_none_or(|size| size == old.block_size)
}

pub struct Reuse<'a> {
    image: &'a Image,
    files: Vec<NodeId>,
    /// What to copy, in order. Files with equal content share their blocks, and go on doing so.
    ranges: Vec<Range<u64>>,
    content_size: u64,
}

impl<'a> Reuse<'a> {
    /// Enters files and fragment blocks in `contents`, still with their places in `image`.
    pub(super) fn plan(
        image: &'a Image,
        codec: Codec,
        tree: &Tree,
        names: &Table<u32>,
        contents: &mut Contents,
    ) -> Result<Self> {
        let mut reuse = Self {
            image,
            files: Vec::new(),
            ranges: Vec::new(),
            content_size: 0,
        };
        let planned = reuse.gather(codec, tree, names, contents);
        planned.with_context(|| image.unreadable())?;
        reuse.ranges.sort_by_key(|range| range.start);
        reuse.ranges.dedup_by(|next, range| {
            let joins = next.start <= range.end;
            if joins {
                range.end = range.end.max(next.end);
            }
            joins
        });
        Ok(reuse)
    }

    fn gather(
        &mut self,
        codec: Codec,
        tree: &Tree,
        names: &Table<u32>,
        contents: &mut Contents,
    ) -> Result<()> {
        let image = self.image;
        let is_same = image.superblock().compressor == codec.compressor;
        let suits = |part, block: &Block| {
            !block.size_word.is_compressed() || (is_same && !codec.uncompressed.contains(part))
        };
        // A deleted file's bytes must not survive in a fragment block that it shared with other
        // files.
        let mut with_deleted_data = HashSet::new();
        for (_, inode) in tree.files_of(image).filter(|(id, _)| names[*id] == 0) {
            if let Body::File(layout) = image.inode(inode)?.body {
                with_deleted_data.extend(layout.tail.map(|tail| tail.fragment));
            }
        }

        // The new number of each fragment block, if it is taken over.
        let mut fragments = BTreeMap::<u32, Option<u32>>::new();
        'files: for (id, inode) in tree.files_of(image).filter(|(id, _)| names[*id] > 0) {
            let file = image.file(inode)?;
            let (mut layout, mut size_words) = (*file.layout(), Vec::new());
            let mut end = layout.start;
            for block in file.blocks(0)? {
                let block = block?;
                if !suits(Uncompressed::DATA, &block) {
                    continue 'files;
                }
                size_words.push(block.size_word);
                end = end.saturating_add(block.size_word.length());
            }
            self.add(layout.start..end);

            let mut state = State::Written;
            let body_size = layout.body_size(image.block_size());
            if let Some(tail) = &mut layout.tail {
                let old = tail.fragment;
                if let Entry::Vacant(new) = fragments.entry(old) {
                    let block = image.fragment(old)?;
                    let usable = suits(Uncompressed::FRAGMENTS, &block)
                        && !block.size_word.is_hole()
                        && !with_deleted_data.contains(&old);
                    new.insert(usable.then_some(contents.fragments.len() as u32));
                    if usable {
                        contents.fragments.push(block);
                        self.add(block.start..block.start.saturating_add(block.size_word.length()));
                    }
                }
                match fragments[&old] {
                    Some(new) => tail.fragment = new,
                    None if body_size == layout.size => layout.tail = None,
                    None => (state, layout.size, layout.tail) = (State::LacksTail, body_size, None),
                }
            }
            self.content_size += layout.size;
            self.files.push(id);
            contents.placements[id] = Placement {
                layout,
                size_words,
                state,
            };
        }
        Ok(())
    }

    fn add(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.ranges.push(range);
        }
    }

    /// Copies the blocks, and gives `contents` their new places.
    pub(super) fn copy_blocks(
        self,
        output: &mut Output,
        contents: &mut Contents,
        progress: &Progress,
    ) -> Result<()> {
        let lengths = self.ranges.iter().map(|range| range.end - range.start);
        let mut stored_left = lengths.fold(0, u64::saturating_add);
        let (mut content_left, mut new_starts) = (self.content_size, Vec::new());
        for range in &self.ranges {
            new_starts.push(output.position());
            for start in range.clone().step_by(COPY_BYTES as usize) {
                let length = COPY_BYTES.min(range.end - start);
                output.append_from(self.image, start..start + length)?;
                let share = u128::from(content_left) * u128::from(length) / u128::from(stored_left);
                progress.advance(share as u64);
                (content_left, stored_left) = (content_left - share as u64, stored_left - length);
            }
        }
        progress.advance(content_left);

        let moved = |old: u64| {
            let index = self.ranges.partition_point(|range| range.end <= old);
            let range = self.ranges.get(index).filter(|range| range.contains(&old));
            range.map_or(0, |range| new_starts[index] + (old - range.start))
        };
        for &id in &self.files {
            let layout = &mut contents.placements[id].layout;
            layout.start = moved(layout.start);
        }
        for block in &mut contents.fragments {
            block.start = moved(block.start);
        }
        Ok(())
    }
}
