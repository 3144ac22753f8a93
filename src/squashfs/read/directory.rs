//! Listing and searching directories.

use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};

use super::Image;
use super::cache::Weight;
use super::metadata::Cursor;
use crate::squashfs::format::directory::{DirectoryEntry, IndexEntry, ListingParser};
use crate::squashfs::format::inode::{Body, Inode, InodeRef};
use crate::squashfs::format::{METADATA_BLOCK, Position, corrupt};

impl Weight for Vec<IndexEntry> {
    fn weight(&self) -> usize {
        let weigh = |entry: &IndexEntry| size_of::<IndexEntry>() + entry.first_name.len();
        self.iter().map(weigh).sum()
    }
}

impl Image {
    pub fn lookup(&self, directory: InodeRef, name: &OsStr) -> Result<Option<InodeRef>> {
        let mut entries = self.entries(directory, |run| *run.first_name <= *name.as_bytes())?;
        while let Some(entry) = entries.next_entry()? {
            if entry.name >= name {
                return Ok((entry.name == name).then_some(entry.inode));
            }
        }
        Ok(None)
    }

    /// Visits the entries that follow `offset`, which is 0 or the `end` of an entry.
    pub fn list(
        &self,
        directory: InodeRef,
        offset: u64,
        mut visit: impl FnMut(DirectoryEntry) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut entries = self.entries(directory, |run| u64::from(run.offset) < offset)?;
        while let Some(entry) = entries.next_entry()? {
            if entry.end > offset && visit(entry)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Starts at the last indexed run that `is_early` holds for, or else at the first run.
    fn entries(
        &self,
        directory: InodeRef,
        is_early: impl Fn(&IndexEntry) -> bool,
    ) -> Result<ListingParser<Cursor<'_>>> {
        let mut from = self.at_inode(directory);
        let Body::Directory(listing) = Inode::parse(&mut from)?.body else {
            bail!(corrupt("a file is used as a directory"));
        };
        let (mut start, mut offset) = (listing.start, 0);
        if listing.index_count > 0 {
            let parse = (0..listing.index_count).map(|_| IndexEntry::parse(&mut from));
            let index = self.0.indexes.get(directory, || parse.collect())?;
            if let Some(run) = index[..index.partition_point(is_early)].last() {
                let in_stream = u64::from(listing.start.offset) + u64::from(run.offset);
                offset = run.offset;
                start = Position {
                    block: run.block.into(),
                    offset: (in_stream % METADATA_BLOCK as u64) as u16,
                };
            }
        }
        let from = Cursor::new(&self.0.tables, self.superblock().directory_table, start);
        Ok(ListingParser::new(from, offset, listing.length))
    }
}
