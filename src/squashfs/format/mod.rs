//! The records of SquashFS 4 and their bytes. Nothing here does I/O.

pub mod directory;
pub mod inode;
pub mod superblock;
pub mod xattr;

use std::fmt::Display;

use anyhow::{Result, anyhow, ensure};

/// The superblock has this offset for a table that the image lacks.
pub const NO_TABLE: u64 = u64::MAX;

/// Inodes, listings and the other tables are compressed in blocks of this many bytes.
pub const METADATA_BLOCK: usize = 8192;
/// Set in the 16-bit length before a metadata block that is not compressed.
pub const METADATA_UNCOMPRESSED: u16 = 1 << 15;

/// A place in a table: where a metadata block starts, and an offset in its uncompressed bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    pub block: u64,
    pub offset: u16,
}

impl Position {
    pub fn from_bits(bits: u64) -> Self {
        Self {
            block: bits >> 16,
            offset: bits as u16,
        }
    }

    pub fn bits(self) -> u64 {
        self.block << 16 | u64::from(self.offset)
    }
}

/// The stored length of a data block, with a bit that marks the block as uncompressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SizeWord(pub u32);

impl SizeWord {
    pub const HOLE: Self = Self(0);
    const UNCOMPRESSED: u32 = 1 << 24;

    pub fn new(length: usize, compressed: bool) -> Self {
        Self(length as u32 | if compressed { 0 } else { Self::UNCOMPRESSED })
    }

    /// The bytes that the block takes in the image.
    pub fn length(self) -> u64 {
        (self.0 & !Self::UNCOMPRESSED).into()
    }

    pub fn is_hole(self) -> bool {
        self.length() == 0
    }

    pub fn is_compressed(self) -> bool {
        !self.is_hole() && self.0 & Self::UNCOMPRESSED == 0
    }
}

/// A block of one file, or a fragment block, which holds the ends of many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub start: u64,
    pub size_word: SizeWord,
}

/// Appends integers in little-endian order.
macro_rules! put {
    ($out:expr, $($field:expr),+ $(,)?) => {{
        $($out.extend_from_slice(&$field.to_le_bytes());)+
    }};
}
pub(super) use put;

pub fn corrupt(detail: impl Display) -> anyhow::Error {
    anyhow!("it is corrupt ({detail}): copy or import it again")
}

/// Little-endian fields, one after another.
pub trait Fields {
    fn fill(&mut self, out: &mut [u8]) -> Result<()>;

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads `length` bytes of `what`, which may have no more than `limit`.
    fn bytes(&mut self, length: usize, limit: usize, what: &str) -> Result<Vec<u8>> {
        ensure!(length <= limit, corrupt(format_args!("{what} is too long")));
        let mut bytes = vec![0; length];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

impl Fields for &[u8] {
    fn fill(&mut self, out: &mut [u8]) -> Result<()> {
        let taken = self.split_off(..out.len());
        out.copy_from_slice(taken.ok_or_else(|| corrupt("a record is cut short"))?);
        Ok(())
    }
}
