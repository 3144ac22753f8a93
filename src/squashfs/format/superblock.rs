//! The first 96 bytes of an image.

use anyhow::{Result, bail, ensure};

use super::{Fields, NO_TABLE, corrupt};
use crate::config::save::{BlockSize, Compressor};

pub const MAGIC: &[u8; 4] = b"hsqs";
pub const LENGTH: usize = 96;

const COMPRESSORS: [(u16, Compressor); 5] = [
    (1, Compressor::Gzip),
    (3, Compressor::Lzo),
    (4, Compressor::Xz),
    (5, Compressor::Lz4),
    (6, Compressor::Zstd),
];

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u16 {
        const UNCOMPRESSED_DATA = 0x0002;
        const DUPLICATES_REMOVED = 0x0040;
        const NO_XATTRS = 0x0200;
        const COMPRESSOR_OPTIONS = 0x0400;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Superblock {
    pub inode_count: u32,
    pub created: u32,
    pub block_size: BlockSize,
    pub fragment_count: u32,
    pub compressor: Compressor,
    pub flags: Flags,
    pub root: u64,
    pub bytes_used: u64,
    pub id_table: u64,
    pub xattr_table: u64,
    pub inode_table: u64,
    pub directory_table: u64,
    pub fragment_table: u64,
}

impl Superblock {
    /// Parses the start of a file that is `file_size` bytes long and begins with [`MAGIC`].
    pub fn parse(start: &[u8], file_size: u64) -> Result<Self> {
        ensure!(start.len() >= LENGTH, truncated(file_size, LENGTH as u64));
        let mut from = &start[MAGIC.len()..];
        let (inode_count, created) = (from.u32()?, from.u32()?);
        let (block_size, fragment_count) = (from.u32()?, from.u32()?);
        let (compressor, block_log) = (from.u16()?, from.u16()?);
        let (flags, _id_count) = (from.u16()?, from.u16()?);
        let (major, minor) = (from.u16()?, from.u16()?);
        ensure!(
            (major, minor) == (4, 0),
            "it is SquashFS {major}.{minor}, and only 4.0 can be read: make it again with a \
             current mksquashfs"
        );
        let block_size = BlockSize::new(block_size.into())
            .filter(|size| size.bytes().ilog2() == u32::from(block_log))
            .ok_or_else(|| corrupt("impossible block size"))?;
        let compressor = match COMPRESSORS.iter().find(|(id, _)| *id == compressor) {
            Some((_, known)) => *known,
            None if compressor == 2 => {
                bail!("it uses the obsolete lzma compressor: make it again with `-comp zstd`")
            }
            None => bail!(corrupt(format_args!("unknown compressor {compressor}"))),
        };
        let superblock = Self {
            inode_count,
            created,
            block_size,
            fragment_count,
            compressor,
            flags: Flags::from_bits_retain(flags),
            root: from.u64()?,
            bytes_used: from.u64()?,
            id_table: from.u64()?,
            xattr_table: from.u64()?,
            inode_table: from.u64()?,
            directory_table: from.u64()?,
            fragment_table: from.u64()?,
        };
        superblock.check_layout(file_size)?;
        Ok(superblock)
    }

    fn check_layout(&self, file_size: u64) -> Result<()> {
        let end = self.bytes_used;
        let in_order = LENGTH as u64 <= self.inode_table
            && self.inode_table < self.directory_table
            && self.directory_table < end
            && self.id_table < end
            && (self.fragment_count == 0 || self.fragment_table < end)
            && (self.xattr_table == NO_TABLE || self.xattr_table < end);
        ensure!(in_order, corrupt("its tables are out of order"));
        ensure!(end <= file_size, truncated(file_size, end));
        Ok(())
    }

    /// Encodes the superblock of an image with one user id and no export table.
    pub fn encode(&self) -> Vec<u8> {
        let compressor = COMPRESSORS.iter().find(|(_, c)| *c == self.compressor);
        let compressor = compressor.map_or(0, |(id, _)| *id);
        let block_size = self.block_size.bytes();
        let mut out = MAGIC.to_vec();
        for field in [
            self.inode_count,
            self.created,
            block_size,
            self.fragment_count,
        ] {
            out.extend(field.to_le_bytes());
        }
        let (block_log, id_count) = (block_size.ilog2() as u16, 1);
        for field in [compressor, block_log, self.flags.bits(), id_count, 4, 0] {
            out.extend(field.to_le_bytes());
        }
        for field in [
            self.root,
            self.bytes_used,
            self.id_table,
            self.xattr_table,
            self.inode_table,
            self.directory_table,
            self.fragment_table,
            NO_TABLE,
        ] {
            out.extend(field.to_le_bytes());
        }
        out
    }
}

fn truncated(size: u64, needed: u64) -> String {
    format!(
        "it is truncated ({size} of {needed} bytes): copy it again, or wait until it is complete"
    )
}
