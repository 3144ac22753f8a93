//! Laying an image's files over a tree.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Attributes, Kind, Node, NodeId, Origin, Tree, Xattr};
use crate::squashfs::format::corrupt;
use crate::squashfs::{Body, DirectoryEntry, Image, Inode, InodeRef};

const MAX_DEPTH: usize = 4096;
/// What a name takes in memory besides its bytes and its node.
const ENTRY_COST: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Modes {
    Original,
    /// See [`Inode::usable_mode`].
    Usable,
}

impl Tree {
    /// Directories are merged, and anything else replaces what has its name.
    pub fn add_image(&mut self, image: &Image, modes: Modes) -> Result<()> {
        let superblock = image.superblock();
        let tables = superblock.bytes_used - superblock.inode_table;
        let loader = Loader {
            tree: self,
            image,
            modes,
            budget: tables
                .saturating_mul(64)
                .saturating_add(128 << 20)
                .min(2 << 30),
            directories: HashSet::from([image.root()]),
            linked: HashMap::new(),
            xattrs: HashMap::new(),
        };
        loader.load().with_context(|| image.unreadable())
    }

    /// The regular files that came from `image`, with or without a name.
    pub(in crate::squashfs) fn files_of(
        &self,
        image: &Image,
    ) -> impl Iterator<Item = (NodeId, InodeRef)> {
        self.nodes().filter_map(move |(id, node)| match &node.kind {
            Kind::File {
                origin: Origin::Image(from, inode),
                ..
            } if from.is(image) => Some((id, *inode)),
            _ => None,
        })
    }
}

struct Loader<'a> {
    tree: &'a mut Tree,
    image: &'a Image,
    modes: Modes,
    /// The bytes that the tree may still grow by. Tables can be crafted so that a few kilobytes
    /// describe billions of files.
    budget: u64,
    directories: HashSet<InodeRef>,
    linked: HashMap<InodeRef, NodeId>,
    xattrs: HashMap<Option<u32>, Option<Arc<Vec<Xattr>>>>,
}

impl Loader<'_> {
    fn load(mut self) -> Result<()> {
        let image = self.image;
        let mut pending = vec![(image.root(), Tree::ROOT, 0)];
        while let Some((reference, directory, depth)) = pending.pop() {
            ensure!(depth <= MAX_DEPTH, "its directories are nested too deeply");
            let inode = image.inode(reference)?;
            if let Body::Directory(listing) = &inode.body {
                self.spend(u64::from(listing.index_count) * ENTRY_COST as u64)?;
            }
            self.tree[directory].attributes = self.attributes(&inode)?;
            image.list(reference, 0, |entry| {
                if let Some(subdirectory) = self.add(directory, entry)? {
                    pending.push((entry.inode, subdirectory, depth + 1));
                }
                Ok(Continue(()))
            })?;
        }
        Ok(())
    }

    /// Returns the entry's node if it is a directory, which is yet to be filled.
    fn add(&mut self, directory: NodeId, entry: DirectoryEntry) -> Result<Option<NodeId>> {
        self.spend((size_of::<Node>() + ENTRY_COST + entry.name.len()) as u64)?;
        if let Some(&id) = self.linked.get(&entry.inode) {
            self.tree
                .entries_mut(directory)
                .insert(entry.name.into(), id);
            return Ok(None);
        }
        let inode = self.image.inode(entry.inode)?;
        let kind = match &inode.body {
            _ if inode.is_whiteout() => return Ok(None),
            Body::Directory(_) => {
                let is_new = self.directories.insert(entry.inode);
                ensure!(is_new, corrupt("a directory is in two places"));
                return Ok(Some(self.tree.subdirectory(directory, entry.name)));
            }
            Body::File(layout) => {
                self.spend(layout.block_count(self.image.block_size()) * 4)?;
                let origin = Origin::Image(self.image.clone(), entry.inode);
                let size = layout.size;
                Kind::File { size, origin }
            }
            Body::Symlink(target) => {
                self.spend(target.len() as u64)?;
                Kind::Symlink(target.clone())
            }
            &Body::Special { kind, device } => Kind::Special { kind, device },
        };
        let attributes = self.attributes(&inode)?;
        let id = self.tree.add(attributes, kind);
        self.tree
            .entries_mut(directory)
            .insert(entry.name.into(), id);
        if inode.links > 1 {
            self.linked.insert(entry.inode, id);
        }
        Ok(None)
    }

    fn attributes(&mut self, inode: &Inode) -> Result<Attributes> {
        let mode = match self.modes {
            Modes::Original => inode.mode,
            Modes::Usable => inode.usable_mode(),
        };
        let mut attributes = Attributes::new(mode.into(), inode.mtime.into());
        if let Some(known) = self.xattrs.get(&inode.xattrs) {
            attributes.xattrs = known.clone();
        } else {
            let xattrs = self.image.xattrs(inode)?;
            self.spend(xattrs.iter().map(|x| (ENTRY_COST + x.size()) as u64).sum())?;
            attributes = attributes.with_xattrs(xattrs);
            self.xattrs.insert(inode.xattrs, attributes.xattrs.clone());
        }
        Ok(attributes)
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        let left = self.budget.checked_sub(bytes);
        self.budget = left.context("it describes more files than an image of its size can hold")?;
        Ok(())
    }
}
