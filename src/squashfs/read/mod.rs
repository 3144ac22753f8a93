//! Reading an image. Nothing in it is trusted, and only [`ReadAhead`] reads what is not yet needed.

mod ahead;
mod cache;
mod cached;
mod content;
mod directory;
mod metadata;
mod raw;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub use self::ahead::ReadAhead;
use self::cache::Cache;
use self::cached::{BlockMap, DataKey};
pub use self::content::ImageFile;
use self::metadata::{Cursor, Tables};
use self::raw::RawImage;
use super::Original;
use super::file::cannot_use;
use super::format::directory::IndexEntry;
use super::format::inode::{Body, Inode, InodeRef};
use super::format::superblock::Superblock;
use super::format::xattr::Xattr;
use super::format::{Fields, NO_TABLE, Position, corrupt};

/// The bytes of one file's extended attributes.
const MAX_XATTRS: usize = 1 << 20;

/// How the files of an image will be read, which decides the size of its cache.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Random,
    InOrder,
}

/// An open image. Clones share its file and its caches.
#[derive(Clone)]
pub struct Image(Arc<Shared>);

struct Shared {
    name: PathBuf,
    root: InodeRef,
    tables: Tables,
    indexes: Cache<InodeRef, Vec<IndexEntry>>,
    block_maps: Cache<InodeRef, BlockMap>,
    data: Cache<DataKey, Vec<u8>>,
}

impl Image {
    /// Reads the superblock and the root's inode. `name` is for messages.
    pub fn open(file: File, name: &Path) -> Result<Self> {
        Self::open_original(Original::as_it_is(file, name)?, name, Access::Random)
    }

    pub(crate) fn open_original(original: Original, name: &Path, access: Access) -> Result<Self> {
        let open = || {
            let raw = RawImage::open(original)?;
            let image = Self(Arc::new(Shared {
                name: name.to_owned(),
                root: InodeRef::new(Position::from_bits(raw.superblock.root))?,
                tables: Tables::new(raw),
                indexes: Cache::new(8 << 20),
                block_maps: Cache::new(4 << 20),
                data: Cache::new(match access {
                    Access::Random => 64 << 20,
                    Access::InOrder => 8 << 20,
                }),
            }));
            let root = image.inode(image.root())?;
            let is_directory = matches!(root.body, Body::Directory(_));
            ensure!(is_directory, corrupt("its root is not a directory"));
            Ok(image)
        };
        open().with_context(|| cannot_use(name))
    }

    pub fn name(&self) -> &Path {
        &self.0.name
    }

    pub(crate) fn inode_count(&self) -> u32 {
        self.superblock().inode_count
    }

    pub fn root(&self) -> InodeRef {
        self.0.root
    }

    pub fn inode(&self, reference: InodeRef) -> Result<Inode> {
        Inode::parse(&mut self.at_inode(reference))
    }

    /// All the extended attributes of an inode, also those that are not [kept](Xattr::is_kept).
    pub fn xattrs(&self, inode: &Inode) -> Result<Vec<Xattr>> {
        let Some(index) = inode.xattrs.filter(|_| self.has_xattrs()) else {
            return Ok(Vec::new());
        };
        let (table, mut header) = (self.superblock().xattr_table, [0; 16]);
        self.raw().read_exact_at(&mut header, table)?;
        let mut fields = &header[..];
        let (pairs, sets) = (fields.u64()?, fields.u32()?);
        ensure!(index < sets, corrupt("a file's attributes are missing"));
        let mut set = self
            .0
            .tables
            .table_entry(table + header.len() as u64, index)?;
        let (start, count) = (Position::from_bits(set.u64()?), set.u32()?);

        let seek = |position| Cursor::new(&self.0.tables, pairs, position);
        let (mut from, mut xattrs, mut size) = (seek(start), Vec::new(), 0);
        for _ in 0..count {
            let xattr = Xattr::parse(&mut from, seek)?;
            size += size_of::<Xattr>() + xattr.size();
            ensure!(
                size <= MAX_XATTRS,
                corrupt("a file has too many attributes")
            );
            xattrs.push(xattr);
        }
        Ok(xattrs)
    }

    pub(super) fn has_xattrs(&self) -> bool {
        self.superblock().xattr_table != NO_TABLE
    }

    pub(super) fn superblock(&self) -> &Superblock {
        &self.raw().superblock
    }

    pub(super) fn raw(&self) -> &RawImage {
        &self.0.tables.raw
    }

    pub(super) fn block_size(&self) -> u64 {
        self.superblock().block_size.bytes().into()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The context for an error of one of the methods here.
    pub(super) fn unreadable(&self) -> String {
        format!("cannot read the image {}", self.name().display())
    }

    fn at_inode(&self, reference: InodeRef) -> Cursor<'_> {
        Cursor::new(
            &self.0.tables,
            self.superblock().inode_table,
            reference.position(),
        )
    }
}
