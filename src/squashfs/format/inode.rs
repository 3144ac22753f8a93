//! Inodes. Each kind has a basic variant, and an extended one with wider or further fields.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Result, bail, ensure};
use rustix::fs::FileType;

use super::{Fields, METADATA_BLOCK, Position, corrupt, put};

/// The basic variants are numbered from 1 in this order, and the extended ones follow.
const KINDS: [FileType; 7] = [
    FileType::Directory,
    FileType::RegularFile,
    FileType::Symlink,
    FileType::BlockDevice,
    FileType::CharacterDevice,
    FileType::Fifo,
    FileType::Socket,
];
const ABSENT: u32 = u32::MAX;
/// A directory's recorded size exceeds its listing's by this, for "." and "..".
const DOTS: u32 = 3;
const MAX_TARGET: usize = 4095;

pub fn kind_number(kind: FileType) -> u16 {
    let index = KINDS.iter().position(|&known| known == kind);
    index.map_or(0, |index| index as u16 + 1)
}

/// Where an inode is in the inode table. The names of a hard link have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InodeRef(u64);

impl InodeRef {
    pub(in crate::squashfs) fn new(position: Position) -> Result<Self> {
        let offset = u64::from(position.offset);
        let valid = position.block <= u32::MAX.into() && offset < METADATA_BLOCK as u64;
        ensure!(valid, corrupt("an inode is outside its table"));
        Ok(Self(position.block * METADATA_BLOCK as u64 + offset))
    }

    pub(in crate::squashfs) fn position(self) -> Position {
        Position {
            block: self.0 / METADATA_BLOCK as u64,
            offset: (self.0 % METADATA_BLOCK as u64) as u16,
        }
    }

    pub(in crate::squashfs) fn from_number(number: u64) -> Self {
        Self(number)
    }

    pub(in crate::squashfs) fn number(self) -> u64 {
        self.0
    }
}

/// Owners are left out: a container has one user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inode {
    pub mode: u16,
    pub mtime: u32,
    pub number: u32,
    pub links: u32,
    /// An index into the table of extended attributes.
    pub xattrs: Option<u32>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// The directory's index follows the inode.
    Directory(Listing),
    /// The size words of the file's blocks follow the inode.
    File(Layout),
    Symlink(OsString),
    Special {
        kind: FileType,
        device: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing {
    pub start: Position,
    pub length: u32,
    pub parent: u32,
    pub index_count: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub start: u64,
    /// The bytes in holes.
    pub sparse: u64,
    pub tail: Option<Tail>,
}

/// Where in a fragment block the last, partial block of a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tail {
    pub fragment: u32,
    pub offset: u32,
}

impl Layout {
    /// The bytes that are in blocks of the file's own.
    pub fn body_size(&self, block_size: u64) -> u64 {
        match self.tail {
            Some(_) => self.size - self.size % block_size,
            None => self.size,
        }
    }

    pub fn block_count(&self, block_size: u64) -> u64 {
        self.body_size(block_size).div_ceil(block_size)
    }
}

impl Inode {
    pub fn kind(&self) -> FileType {
        match self.body {
            Body::Directory(_) => FileType::Directory,
            Body::File(_) => FileType::RegularFile,
            Body::Symlink(_) => FileType::Symlink,
            Body::Special { kind, .. } => kind,
        }
    }

    /// The mode under `chmod u+rX`, and `u+w` for a directory. Images are made for root, whom
    /// modes do not stop, and are run by their files' owner.
    pub fn usable_mode(&self) -> u16 {
        match self.body {
            Body::Directory(_) => self.mode | 0o700,
            _ if self.mode & 0o111 != 0 => self.mode | 0o500,
            _ => self.mode | 0o400,
        }
    }

    /// Whether an overlay would take this inode for a whiteout.
    pub fn is_whiteout(&self) -> bool {
        let kind = FileType::CharacterDevice;
        self.body == Body::Special { kind, device: 0 }
    }

    pub(in crate::squashfs) fn parse(from: &mut impl Fields) -> Result<Self> {
        let (variant, mode, _owners) = (usize::from(from.u16()?), from.u16()?, from.u32()?);
        let (mtime, number) = (from.u32()?, from.u32()?);
        if !(1..=2 * KINDS.len()).contains(&variant) {
            bail!(corrupt(format_args!("unknown inode type {variant}")));
        }
        let (kind, extended) = (KINDS[(variant - 1) % KINDS.len()], variant > KINDS.len());
        let (body, links, xattrs) = match kind {
            FileType::Directory => parse_directory(from, extended)?,
            FileType::RegularFile => parse_file(from, extended)?,
            _ => parse_other(from, kind)?,
        };
        Ok(Self {
            mode: mode & 0o7777,
            mtime,
            number,
            links: links.max(1),
            xattrs: (xattrs != ABSENT).then_some(xattrs),
            body,
        })
    }

    /// Uses the basic variant where it suffices. The owner is the first of the id table.
    pub(in crate::squashfs) fn encode(&self, out: &mut Vec<u8>) {
        let extended = match &self.body {
            Body::Directory(listing) => {
                let large = listing.length + DOTS > u16::MAX.into() || listing.index_count > 0;
                large || self.xattrs.is_some()
            }
            Body::File(layout) => {
                let large = layout.size.max(layout.start) >= u32::MAX.into();
                large || layout.sparse > 0 || self.links > 1 || self.xattrs.is_some()
            }
            Body::Symlink(_) | Body::Special { .. } => false,
        };
        let variant = kind_number(self.kind()) + u16::from(extended) * KINDS.len() as u16;
        put!(out, variant, self.mode, 0u32, self.mtime, self.number);
        let (links, xattrs) = (self.links, self.xattrs.unwrap_or(ABSENT));
        match &self.body {
            Body::Directory(listing) => {
                let (block, offset) = (listing.start.block as u32, listing.start.offset);
                let (size, parent) = (listing.length + DOTS, listing.parent);
                if extended {
                    put!(
                        out,
                        links,
                        size,
                        block,
                        parent,
                        listing.index_count,
                        offset,
                        xattrs
                    );
                } else {
                    put!(out, block, links, size as u16, offset, parent);
                }
            }
            Body::File(layout) => {
                let Layout { size, start, .. } = *layout;
                let (fragment, offset) =
                    layout.tail.map_or((ABSENT, 0), |t| (t.fragment, t.offset));
                if extended {
                    put!(
                        out,
                        start,
                        size,
                        layout.sparse,
                        links,
                        fragment,
                        offset,
                        xattrs
                    );
                } else {
                    put!(out, start as u32, fragment, offset, size as u32);
                }
            }
            Body::Symlink(target) => {
                put!(out, links, target.len() as u32);
                out.extend(target.as_bytes());
            }
            Body::Special { kind, device } if is_device(*kind) => put!(out, links, device),
            Body::Special { .. } => put!(out, links),
        }
    }
}

pub fn is_device(kind: FileType) -> bool {
    matches!(kind, FileType::BlockDevice | FileType::CharacterDevice)
}

/// The body, the number of links and the index of the extended attributes.
type Parsed = (Body, u32, u32);

fn parse_directory(from: &mut impl Fields, extended: bool) -> Result<Parsed> {
    let (links, size, block, offset, parent, index_count, xattrs);
    if extended {
        (links, size, block, parent) = (from.u32()?, from.u32()?, from.u32()?, from.u32()?);
        (index_count, offset, xattrs) = (from.u16()?, from.u16()?, from.u32()?);
    } else {
        (block, links, size) = (from.u32()?, from.u32()?, from.u16()?.into());
        (offset, parent, index_count, xattrs) = (from.u16()?, from.u32()?, 0, ABSENT);
    }
    let block = block.into();
    let listing = Listing {
        start: Position { block, offset },
        length: size.saturating_sub(DOTS),
        parent,
        index_count,
    };
    Ok((Body::Directory(listing), links, xattrs))
}

fn parse_file(from: &mut impl Fields, extended: bool) -> Result<Parsed> {
    let (start, size, sparse, links, fragment, offset, xattrs);
    if extended {
        (start, size, sparse, links) = (from.u64()?, from.u64()?, from.u64()?, from.u32()?);
        (fragment, offset, xattrs) = (from.u32()?, from.u32()?, from.u32()?);
    } else {
        (start, fragment, offset) = (from.u32()?.into(), from.u32()?, from.u32()?);
        (size, sparse, links, xattrs) = (from.u32()?.into(), 0, 1, ABSENT);
    }
    ensure!(size <= i64::MAX as u64, corrupt("a file is too large"));
    let layout = Layout {
        size,
        start,
        sparse: sparse.min(size),
        tail: (fragment != ABSENT).then_some(Tail { fragment, offset }),
    };
    Ok((Body::File(layout), links, xattrs))
}

/// Only files and directories can have `user.` attributes, so the extended variants add nothing.
fn parse_other(from: &mut impl Fields, kind: FileType) -> Result<Parsed> {
    let links = from.u32()?;
    let body = if kind == FileType::Symlink {
        let length = from.u32()? as usize;
        let target = from.bytes(length, MAX_TARGET, "a link's target")?;
        let valid = !target.is_empty() && !target.contains(&0);
        ensure!(valid, corrupt("a link has an impossible target"));
        Body::Symlink(OsString::from_vec(target))
    } else {
        let device = if is_device(kind) { from.u32()? } else { 0 };
        Body::Special { kind, device }
    };
    Ok((body, links, ABSENT))
}
