//! The tables, which are streams of small compressed blocks.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::cache::{Cache, Weight};
use super::raw::RawImage;
use crate::squashfs::codec::decompress;
use crate::squashfs::format::{Fields, METADATA_BLOCK, METADATA_UNCOMPRESSED, Position, corrupt};

/// The size of an entry in the fragment table, and in the table of attribute sets.
const TABLE_ENTRY: u64 = 16;

pub struct Tables {
    pub raw: RawImage,
    blocks: Cache<u64, MetadataBlock>,
}

struct MetadataBlock {
    bytes: Vec<u8>,
    next: u64,
}

impl Weight for MetadataBlock {
    fn weight(&self) -> usize {
        self.bytes.weight()
    }
}

/// A sequential reader of a table. It only moves forward in the file, so every loop ends.
pub struct Cursor<'a> {
    tables: &'a Tables,
    /// Counted from the start of the file.
    position: Position,
    block: Option<Arc<MetadataBlock>>,
}

impl<'a> Cursor<'a> {
    pub fn new(tables: &'a Tables, table: u64, mut position: Position) -> Self {
        position.block = position.block.saturating_add(table);
        Self {
            tables,
            position,
            block: None,
        }
    }

    /// Where the cursor is, in a table that starts with the file.
    pub fn position(&self) -> Position {
        self.position
    }
}

impl Fields for Cursor<'_> {
    fn fill(&mut self, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let block = match &self.block {
                Some(block) => block,
                None => self
                    .block
                    .insert(self.tables.metadata_block(self.position.block)?),
            };
            let rest = block.bytes.get(self.position.offset.into()..);
            let rest = rest.ok_or_else(|| corrupt("a record is outside its block"))?;
            let count = rest.len().min(out.len());
            out[..count].copy_from_slice(&rest[..count]);
            out = &mut out[count..];
            self.position.offset += count as u16;
            if count == rest.len() {
                (self.position.block, self.position.offset) = (block.next, 0);
                self.block = None;
            }
        }
        Ok(())
    }
}

impl Tables {
    pub fn new(raw: RawImage) -> Self {
        let blocks = Cache::new(16 << 20);
        Self { raw, blocks }
    }

    /// Finds an entry of a table, given the list of where the table's blocks are.
    pub fn table_entry(&self, list: u64, index: u32) -> Result<Cursor<'_>> {
        let (byte, block_size) = (u64::from(index) * TABLE_ENTRY, METADATA_BLOCK as u64);
        let mut block = [0; 8];
        self.raw
            .read_exact_at(&mut block, list + byte / block_size * 8)?;
        let position = Position {
            block: u64::from_le_bytes(block),
            offset: (byte % block_size) as u16,
        };
        Ok(Cursor::new(self, 0, position))
    }

    fn metadata_block(&self, start: u64) -> Result<Arc<MetadataBlock>> {
        self.blocks.get(start, || {
            // One read gets the length and the block, which matters on a network file system.
            let mut stored = [0; 2 + METADATA_BLOCK];
            let available = self.raw.superblock.bytes_used.saturating_sub(start);
            let stored = &mut stored[..available.min(2 + METADATA_BLOCK as u64) as usize];
            self.raw.read_exact_at(stored, start)?;

            let mut stored = &*stored;
            let header = stored.u16()?;
            let stored = stored.get(..usize::from(header & !METADATA_UNCOMPRESSED));
            let stored = stored.ok_or_else(|| corrupt("a table has an overlong block"))?;
            let bytes = if header & METADATA_UNCOMPRESSED == 0 {
                let mut bytes = vec![0; METADATA_BLOCK];
                let length = decompress(self.raw.superblock.compressor, stored, &mut bytes)?;
                bytes.truncate(length);
                bytes
            } else {
                stored.to_vec()
            };
            ensure!(!bytes.is_empty(), corrupt("a table has an empty block"));
            let next = start + 2 + stored.len() as u64;
            Ok(MetadataBlock { bytes, next })
        })
    }
}
