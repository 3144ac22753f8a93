//! Building a table: a stream of small compressed blocks.

use anyhow::Result;

use super::output::Output;
use crate::config::save::Uncompressed;
use crate::squashfs::codec::{Codec, Encoder};
use crate::squashfs::format::{METADATA_BLOCK, METADATA_UNCOMPRESSED, Position, put};

pub struct TableWriter {
    encoder: Encoder,
    part: Uncompressed,
    stored: Vec<u8>,
    block_starts: Vec<u64>,
    /// This holds less than a block between calls.
    pending: Vec<u8>,
}

impl TableWriter {
    pub fn new(codec: Codec, part: Uncompressed) -> Result<Self> {
        Ok(Self {
            encoder: codec.encoder()?,
            part,
            stored: Vec::new(),
            block_starts: Vec::new(),
            pending: Vec::new(),
        })
    }

    /// Where the next record goes.
    pub fn position(&self) -> Position {
        Position {
            block: self.stored.len() as u64,
            offset: self.pending.len() as u16,
        }
    }

    /// Appends the record that `encode` adds to its argument, and returns its length as well.
    pub fn append<T>(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> T) -> Result<(T, usize)> {
        let before = self.pending.len();
        let result = encode(&mut self.pending);
        let length = self.pending.len() - before;
        self.compress(self.pending.len() - self.pending.len() % METADATA_BLOCK)?;
        Ok((result, length))
    }

    /// Writes the table, and returns where it starts.
    pub fn finish(&mut self, output: &mut Output) -> Result<u64> {
        self.compress(self.pending.len())?;
        output.append(&self.stored)
    }

    /// Writes the table, then `header` and the list of its blocks. Returns where `header` starts.
    pub fn finish_with_list(mut self, output: &mut Output, mut header: Vec<u8>) -> Result<u64> {
        let start = self.finish(output)?;
        for block in &self.block_starts {
            put!(header, start + block);
        }
        output.append(&header)
    }

    fn compress(&mut self, length: usize) -> Result<()> {
        for block in self.pending[..length].chunks(METADATA_BLOCK) {
            self.block_starts.push(self.stored.len() as u64);
            let (bytes, flag) = match self.encoder.compress(self.part, block)? {
                Some(compressed) => (compressed, 0),
                None => (block, METADATA_UNCOMPRESSED),
            };
            put!(self.stored, bytes.len() as u16 | flag);
            self.stored.extend_from_slice(bytes);
        }
        self.pending.drain(..length);
        Ok(())
    }
}
