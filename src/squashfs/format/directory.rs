//! Directory listings: runs of entries in the order of their names, and an index of the runs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use rustix::fs::FileType;

use super::inode::{InodeRef, kind_number};
use super::{Fields, Position, corrupt, put};

const MAX_NAME: usize = 256;
const MAX_RUN: usize = 256;
const RUN_HEADER: u64 = 12;
const ENTRY_HEADER: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct DirectoryEntry<'a> {
    pub name: &'a OsStr,
    pub inode: InodeRef,
    /// The offset in the listing of what follows this entry.
    pub end: u64,
}

/// Parses a listing from the start of one of its runs. No entry can name anything but a child.
pub struct ListingParser<F> {
    from: F,
    offset: u64,
    length: u64,
    left_in_run: u32,
    inode_block: u32,
    name: Vec<u8>,
    previous: Vec<u8>,
}

impl<F: Fields> ListingParser<F> {
    pub fn new(from: F, offset: u32, length: u32) -> Self {
        Self {
            from,
            offset: offset.into(),
            length: length.into(),
            left_in_run: 0,
            inode_block: 0,
            name: Vec::new(),
            previous: Vec::new(),
        }
    }

    pub fn next_entry(&mut self) -> Result<Option<DirectoryEntry<'_>>> {
        if self.left_in_run == 0 {
            if self.offset >= self.length {
                return Ok(None);
            }
            let (last, block, _number) = (self.from.u32()?, self.from.u32()?, self.from.u32()?);
            ensure!(
                last < MAX_RUN as u32,
                corrupt("a listing has too long a run")
            );
            (self.left_in_run, self.inode_block) = (last + 1, block);
            self.offset += RUN_HEADER;
        }
        let mut header = &self.from.array::<{ ENTRY_HEADER as usize }>()?[..];
        let (offset, _number_and_kind) = (header.u16()?, header.u32()?);
        let length = usize::from(header.u16()?) + 1;
        self.left_in_run -= 1;
        self.offset += ENTRY_HEADER + length as u64;
        let fits = length <= MAX_NAME && self.offset <= self.length;
        ensure!(fits, corrupt("a name is too long"));

        std::mem::swap(&mut self.name, &mut self.previous);
        self.name.resize(length, 0);
        self.from.fill(&mut self.name)?;
        let name = OsStr::from_bytes(&self.name);
        let is_plain = name != "." && name != ".." && !self.name.iter().any(|b| b"/\0".contains(b));
        ensure!(is_plain, corrupt(format_args!("a file is named {name:?}")));
        let in_order = self.previous < self.name;
        ensure!(in_order, corrupt("names are repeated or out of order"));

        let block = self.inode_block.into();
        Ok(Some(DirectoryEntry {
            name,
            inode: InodeRef::new(Position { block, offset })?,
            end: self.offset,
        }))
    }
}

/// What a listing records of a child.
#[derive(Clone, Copy)]
pub struct Child<'a> {
    pub name: &'a OsStr,
    pub kind: FileType,
    pub number: u32,
    pub inode: Position,
}

/// Encodes as many of `children` as one run can hold, and returns how many that is.
pub fn encode_run(children: &[Child], out: &mut Vec<u8>) -> usize {
    let first = children[0];
    let distance = |child: &Child| i16::try_from(i64::from(child.number) - i64::from(first.number));
    let fits = |child: &&Child| child.inode.block == first.inode.block && distance(child).is_ok();
    let count = children.iter().take(MAX_RUN).take_while(fits).count();
    put!(
        out,
        count as u32 - 1,
        first.inode.block as u32,
        first.number
    );
    for child in &children[..count] {
        put!(out, child.inode.offset, distance(child).unwrap_or_default());
        put!(out, kind_number(child.kind), child.name.len() as u16 - 1);
        out.extend(child.name.as_bytes());
    }
    count
}

/// Points to a run, so that a search need not read the listing from its start.
pub struct IndexEntry {
    /// The offset of the run in the listing.
    pub offset: u32,
    pub block: u32,
    pub first_name: Vec<u8>,
}

impl IndexEntry {
    pub fn parse(from: &mut impl Fields) -> Result<Self> {
        let (offset, block) = (from.u32()?, from.u32()?);
        let length = from.u32()?.saturating_add(1);
        Ok(Self {
            offset,
            block,
            first_name: from.bytes(length as usize, MAX_NAME, "a name")?,
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        put!(
            out,
            self.offset,
            self.block,
            self.first_name.len() as u32 - 1
        );
        out.extend(&self.first_name);
    }
}
