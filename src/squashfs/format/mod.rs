//! The records of SquashFS 4 and their bytes. Nothing here does I/O.

pub mod superblock;

use std::fmt::Display;

use anyhow::{Result, anyhow};

/// Stands for a table that the image lacks.
pub const NO_TABLE: u64 = u64::MAX;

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
