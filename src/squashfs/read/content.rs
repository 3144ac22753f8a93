//! The content of regular files.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::Image;
use super::cached::{BlockMap, Checkpoint, DataKey};
use super::metadata::Cursor;
use crate::squashfs::codec::decompress;
use crate::squashfs::format::inode::{Body, Inode, InodeRef, Layout, Tail};
use crate::squashfs::format::{Block, Fields, Position, SizeWord, corrupt};

const MIN_STRIDE: u64 = 64;
const MAX_CHECKPOINTS: u64 = 4096;

thread_local! {
    static COMPRESSED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Which of a read's blocks go through the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    PartlyRead,
    All,
}

struct Blocks<'a> {
    size_words: Cursor<'a>,
    start: u64,
    block_size: u64,
}

impl Blocks<'_> {
    fn next(&mut self) -> Result<Block> {
        let (start, size_word) = (self.start, SizeWord(self.size_words.u32()?));
        ensure!(size_word.length() <= self.block_size, overlong_block());
        self.start = start.saturating_add(size_word.length());
        Ok(Block { start, size_word })
    }
}

#[derive(Clone)]
pub struct ImageFile {
    image: Image,
    map: Arc<BlockMap>,
}

impl Image {
    pub fn file(&self, reference: InodeRef) -> Result<ImageFile> {
        let load = || self.map_blocks(reference);
        Ok(ImageFile {
            map: self.0.block_maps.get(reference, load)?,
            image: self.clone(),
        })
    }

    pub(in crate::squashfs) fn fragment(&self, index: u32) -> Result<Block> {
        let exists = index < self.superblock().fragment_count;
        ensure!(exists, corrupt("a fragment block is missing"));
        let mut entry = self
            .0
            .tables
            .table_entry(self.superblock().fragment_table, index)?;
        let (start, size_word) = (entry.u64()?, SizeWord(entry.u32()?));
        ensure!(size_word.length() <= self.block_size(), overlong_block());
        Ok(Block { start, size_word })
    }

    fn map_blocks(&self, reference: InodeRef) -> Result<BlockMap> {
        let mut size_words = self.at_inode(reference);
        let Body::File(layout) = Inode::parse(&mut size_words)?.body else {
            bail!(corrupt("something that is not a file is read as one"));
        };
        let (start, block_size) = (layout.start, self.block_size());
        let count = layout.block_count(block_size);
        let stride = count.div_ceil(MAX_CHECKPOINTS).max(MIN_STRIDE);
        let mut blocks = Blocks {
            size_words,
            start,
            block_size,
        };
        let mut checkpoints = Vec::with_capacity(count.div_ceil(stride) as usize);
        for index in 0..count {
            if index % stride == 0 {
                let (size_word, start) = (blocks.size_words.position(), blocks.start);
                checkpoints.push(Checkpoint { size_word, start });
            }
            blocks.next()?;
        }
        Ok(BlockMap {
            layout,
            stride,
            checkpoints,
        })
    }

    /// Returns the length of the block's data, which must fit into `out`.
    fn load(&self, block: Block, out: &mut [u8]) -> Result<usize> {
        let length = block.size_word.length() as usize;
        if !block.size_word.is_compressed() {
            let out = out.get_mut(..length).ok_or_else(overlong_block)?;
            return self.raw().read_exact_at(out, block.start).map(|()| length);
        }
        COMPRESSED.with_borrow_mut(|stored| {
            stored.resize(stored.len().max(length), 0);
            self.raw()
                .read_exact_at(&mut stored[..length], block.start)?;
            decompress(self.superblock().compressor, &stored[..length], out)
        })
    }

    pub(super) fn cached(&self, key: DataKey) -> Result<Arc<Vec<u8>>> {
        self.0.data.get(key, || {
            let block = match key {
                DataKey::Block(block) => block,
                DataKey::Fragment(index) => self.fragment(index)?,
            };
            let mut data = vec![0; self.block_size() as usize];
            let length = self.load(block, &mut data)?;
            data.truncate(length);
            Ok(data)
        })
    }

    /// Fills `out` from `offset` in a block that must hold `length` bytes.
    fn read_block(
        &self,
        block: Block,
        length: usize,
        offset: usize,
        out: &mut [u8],
        keep: Keep,
    ) -> Result<()> {
        let check = |found: usize| {
            ensure!(found == length, corrupt("a block has the wrong length"));
            Ok(())
        };
        if block.size_word.is_hole() {
            out.fill(0);
        } else if !block.size_word.is_compressed() {
            check(block.size_word.length() as usize)?;
            self.raw()
                .read_exact_at(out, block.start.saturating_add(offset as u64))?;
        } else if out.len() == length && keep == Keep::PartlyRead {
            check(self.load(block, out)?)?;
        } else {
            let data = self.cached(DataKey::Block(block))?;
            check(data.len())?;
            out.copy_from_slice(&data[offset..][..out.len()]);
        }
        Ok(())
    }

    fn read_tail(&self, tail: Tail, offset: usize, out: &mut [u8]) -> Result<()> {
        let data = self.cached(DataKey::Fragment(tail.fragment))?;
        let part = data.get(tail.offset as usize + offset..);
        let part = part.and_then(|rest| rest.get(..out.len()));
        out.copy_from_slice(part.ok_or_else(|| corrupt("a fragment block is too short"))?);
        Ok(())
    }
}

impl ImageFile {
    pub fn size(&self) -> u64 {
        self.map.layout.size
    }

    /// Fills `out`, or as much of it as the file has from `offset` on, and returns how much.
    pub fn read_at(&self, out: &mut [u8], offset: u64) -> Result<usize> {
        self.read_keeping(out, offset, Keep::PartlyRead)
    }

    pub(super) fn read_keeping(
        &self,
        out: &mut [u8],
        mut offset: u64,
        keep: Keep,
    ) -> Result<usize> {
        let block_size = self.image.block_size();
        let body_size = self.layout().body_size(block_size);
        let total = self.size().saturating_sub(offset).min(out.len() as u64) as usize;
        let mut out = &mut out[..total];
        let mut blocks = self.blocks(offset / block_size)?;
        while !out.is_empty() && offset < body_size {
            let Some(block) = blocks.next() else { break };
            let inside = (offset % block_size) as usize;
            let length = block_size.min(body_size - (offset - inside as u64)) as usize;
            let (part, rest) = out.split_at_mut(out.len().min(length - inside));
            self.image.read_block(block?, length, inside, part, keep)?;
            offset += part.len() as u64;
            out = rest;
        }
        if let Some(tail) = self.layout().tail.filter(|_| !out.is_empty()) {
            let inside = (offset - body_size) as usize;
            self.image.read_tail(tail, inside, out)?;
        }
        Ok(total)
    }

    /// The first offset from `offset` on that is not in a hole.
    pub fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        let body_size = self.layout().body_size(self.image.block_size());
        let found = self.find(offset, |size_word| !size_word.is_hole())?;
        let found = found.unwrap_or(body_size.max(offset));
        Ok((found < self.size()).then_some(found))
    }

    /// The first offset from `offset` on that is in a hole or at the end.
    pub fn next_hole(&self, offset: u64) -> Result<u64> {
        let found = self.find(offset, SizeWord::is_hole)?;
        Ok(found.unwrap_or(self.size()))
    }

    fn find(&self, offset: u64, wanted: impl Fn(SizeWord) -> bool) -> Result<Option<u64>> {
        let block_size = self.image.block_size();
        let first = offset / block_size;
        for (index, block) in (first..).zip(self.blocks(first)?) {
            if wanted(block?.size_word) {
                return Ok(Some(offset.max(index * block_size)));
            }
        }
        Ok(None)
    }

    pub(in crate::squashfs) fn image(&self) -> &Image {
        &self.image
    }

    pub(in crate::squashfs) fn layout(&self) -> &Layout {
        &self.map.layout
    }

    /// The file's own blocks, from number `first` on.
    pub(in crate::squashfs) fn blocks(
        &self,
        first: u64,
    ) -> Result<impl Iterator<Item = Result<Block>>> {
        let (map, block_size) = (&self.map, self.image.block_size());
        let count = map.layout.block_count(block_size);
        let checkpoint = map.checkpoints.get((first / map.stride) as usize);
        let mut blocks = Blocks {
            size_words: Cursor::new(
                &self.image.0.tables,
                0,
                checkpoint.map_or_else(Position::default, |m| m.size_word),
            ),
            start: checkpoint.map_or(0, |checkpoint| checkpoint.start),
            block_size,
        };
        if first < count {
            (0..first % map.stride).try_for_each(|_| blocks.next().map(drop))?;
        }
        Ok((first..count).map(move |_| blocks.next()))
    }
}

fn overlong_block() -> anyhow::Error {
    corrupt("a block is too long")
}
