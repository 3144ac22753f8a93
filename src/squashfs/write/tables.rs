//! Everything that follows the data: inodes, listings, and the smaller tables.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use rustix::fs::FileType;

use super::contents::{Contents, State};
use super::metadata::TableWriter;
use super::output::Output;
use crate::config::save::Uncompressed;
use crate::squashfs::codec::Codec;
use crate::squashfs::format::directory::{Child, IndexEntry, encode_run};
use crate::squashfs::format::inode::{Body, Inode, Listing};
use crate::squashfs::format::superblock::{Flags, Superblock};
use crate::squashfs::format::{METADATA_BLOCK, NO_TABLE, Position, put};
use crate::squashfs::tree::{Entries, Kind, NodeId, Step, Table, Tree, Xattr};

/// SquashFS can hold the years 1970 to 2106.
pub fn timestamp(seconds: i64) -> u32 {
    seconds.clamp(0, u32::MAX.into()) as u32
}

/// Returns a superblock that still lacks its time. No inode gets a time after `latest`.
pub(super) fn write(
    tree: &Tree,
    names: &Table<u32>,
    contents: &Contents,
    codec: Codec,
    latest: i64,
    output: &mut Output,
) -> Result<Superblock> {
    let is_written = |step, id: NodeId| {
        matches!(step, Step::First | Step::Leave)
            && contents.placements[id].state != State::Vanished
    };
    let (mut numbers, mut inode_count) = (tree.table(0), 0);
    tree.walk(|step, _, id| {
        if is_written(step, id) {
            inode_count += 1;
            numbers[id] = inode_count;
        }
        Ok(())
    })?;

    let mut tables = Tables {
        tree,
        names,
        contents,
        latest,
        numbers,
        positions: tree.table(Position::default()),
        inodes: TableWriter::new(codec, Uncompressed::INODES)?,
        listings: TableWriter::new(codec, Uncompressed::INODES)?,
        xattr_pairs: TableWriter::new(codec, Uncompressed::XATTRS)?,
        xattr_sets: TableWriter::new(codec, Uncompressed::XATTRS)?,
        xattr_indexes: HashMap::new(),
    };
    let mut parents = vec![inode_count + 1];
    tree.walk(|step, _, id| {
        match step {
            Step::Enter => parents.push(tables.numbers[id]),
            Step::Leave => drop(parents.pop()),
            Step::First | Step::Link => {}
        }
        match parents.last() {
            Some(&parent) if is_written(step, id) => tables.add_inode(id, parent),
            _ => Ok(()),
        }
    })?;
    let ends = [&tables.inodes, &tables.listings].map(|table| table.position().block);
    let fits = ends.iter().all(|&end| end <= u32::MAX.into());
    ensure!(fits, "there are more files than an image can hold");

    // The kernel insists on this order.
    let inode_table = tables.inodes.finish(output)?;
    let directory_table = tables.listings.finish(output)?;
    let mut fragments = TableWriter::new(codec, Uncompressed::FRAGMENTS)?;
    for block in &contents.fragments {
        fragments.append(|out| put!(out, block.start, block.size_word.0, 0u32))?;
    }
    let fragment_table = fragments.finish_with_list(output, Vec::new())?;
    let mut ids = TableWriter::new(codec, Uncompressed::IDS)?;
    ids.append(|out| put!(out, 0u32))?;
    let id_table = ids.finish_with_list(output, Vec::new())?;
    let (mut xattr_table, mut flags) = (NO_TABLE, Flags::NO_XATTRS);
    if !tables.xattr_indexes.is_empty() {
        let (pairs, mut header) = (tables.xattr_pairs.finish(output)?, Vec::new());
        put!(header, pairs, tables.xattr_indexes.len() as u32, 0u32);
        xattr_table = tables.xattr_sets.finish_with_list(output, header)?;
        flags = Flags::empty();
    }
    Ok(Superblock {
        inode_count,
        created: 0,
        block_size: codec.block_size,
        fragment_count: contents.fragments.len() as u32,
        compressor: codec.compressor,
        flags,
        root: tables.positions[Tree::ROOT].bits(),
        bytes_used: output.position(),
        id_table,
        xattr_table,
        inode_table,
        directory_table,
        fragment_table,
    })
}

struct Tables<'a> {
    tree: &'a Tree,
    names: &'a Table<u32>,
    contents: &'a Contents,
    latest: i64,
    /// 0 for a node that gets no inode.
    numbers: Table<u32>,
    positions: Table<Position>,
    inodes: TableWriter,
    listings: TableWriter,
    xattr_pairs: TableWriter,
    xattr_sets: TableWriter,
    xattr_indexes: HashMap<&'a [Xattr], u32>,
}

impl<'a> Tables<'a> {
    /// A directory's children must have their inodes already.
    fn add_inode(&mut self, id: NodeId, parent: u32) -> Result<()> {
        let (tree, placement) = (self.tree, &self.contents.placements[id]);
        let (attributes, mut links, mut index) = (&tree[id].attributes, self.names[id], Vec::new());
        let body = match &tree[id].kind {
            Kind::Directory(entries) => {
                let children = self.children(entries);
                let subdirectories = children.iter().filter(|c| c.kind == FileType::Directory);
                links = 2 + subdirectories.count() as u32;
                Body::Directory(self.add_listing(&children, parent, &mut index)?)
            }
            Kind::File { .. } => Body::File(placement.layout),
            Kind::Symlink(target) => Body::Symlink(target.clone()),
            &Kind::Special { kind, device } => Body::Special { kind, device },
        };
        let xattrs = attributes.xattrs.as_deref();
        let inode = Inode {
            mode: attributes.mode,
            mtime: timestamp(attributes.mtime.tv_sec.min(self.latest)),
            number: self.numbers[id],
            links,
            xattrs: xattrs.map(|set| self.add_xattrs(set)).transpose()?,
            body,
        };
        self.positions[id] = self.inodes.position();
        self.inodes.append(|out| {
            inode.encode(out);
            index.iter().for_each(|entry| entry.encode(out));
        })?;
        for size_words in placement.size_words.chunks(METADATA_BLOCK) {
            let encode = |out: &mut Vec<u8>| {
                size_words
                    .iter()
                    .for_each(|size_word| put!(out, size_word.0))
            };
            self.inodes.append(encode)?;
        }
        Ok(())
    }

    fn children(&self, entries: &'a Entries) -> Vec<Child<'a>> {
        let present = entries.iter().filter(|(_, id)| self.numbers[**id] != 0);
        let children = present.map(|(name, &id)| Child {
            name,
            kind: self.tree[id].kind.file_type(),
            number: self.numbers[id],
            inode: self.positions[id],
        });
        children.collect()
    }

    fn add_listing(
        &mut self,
        mut children: &[Child],
        parent: u32,
        index: &mut Vec<IndexEntry>,
    ) -> Result<Listing> {
        let (start, mut length, mut indexed) = (self.listings.position(), 0, 0);
        while let Some(first) = children.first() {
            if length - indexed >= METADATA_BLOCK && index.len() < u16::MAX.into() {
                indexed = length;
                index.push(IndexEntry {
                    offset: length as u32,
                    block: self.listings.position().block as u32,
                    first_name: first.name.as_bytes().to_vec(),
                });
            }
            let (count, bytes) = self.listings.append(|out| encode_run(children, out))?;
            (children, length) = (&children[count..], length + bytes);
        }
        let fits = length < i32::MAX as usize;
        ensure!(fits, "a directory has more files than an image can hold");
        Ok(Listing {
            start,
            length: length as u32,
            parent,
            index_count: index.len() as u16,
        })
    }

    fn add_xattrs(&mut self, set: &'a [Xattr]) -> Result<u32> {
        if let Some(&index) = self.xattr_indexes.get(set) {
            return Ok(index);
        }
        let (index, start) = (self.xattr_indexes.len() as u32, self.xattr_pairs.position());
        let encode = |out: &mut Vec<u8>| set.iter().for_each(|xattr| xattr.encode(out));
        self.xattr_pairs.append(encode)?;
        let size: usize = set.iter().map(|xattr| xattr.size() + 1).sum();
        let encode = |out: &mut Vec<u8>| put!(out, start.bits(), set.len() as u32, size as u32);
        self.xattr_sets.append(encode)?;
        self.xattr_indexes.insert(set, index);
        Ok(index)
    }
}
