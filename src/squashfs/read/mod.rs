//! Reading an image. Nothing in it is trusted, and only [`ReadAhead`] reads what is not yet needed.

mod ahead;
mod cache;
mod content;
mod directory;
mod metadata;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, Result, ensure};

pub use self::ahead::ReadAhead;
use self::cache::Cache;
pub use self::content::ImageFile;
use self::content::{BlockMap, DataKey};
use self::metadata::{Cursor, MetadataBlock};
use super::file::{FileIdentity, examine};
use super::format::directory::IndexEntry;
use super::format::inode::{Body, Inode, InodeRef};
use super::format::superblock::Superblock;
use super::format::xattr::Xattr;
use super::format::{Fields, NO_TABLE, Position, corrupt};

/// The bytes of one file's extended attributes.
const MAX_XATTRS: usize = 1 << 20;

/// An open image. Clones share its file and its caches.
#[derive(Clone)]
pub struct Image(Arc<Shared>);

struct Shared {
    name: PathBuf,
    superblock: Superblock,
    root: InodeRef,
    backing: RwLock<Arc<Backing>>,
    metadata: Cache<u64, MetadataBlock>,
    indexes: Cache<InodeRef, Vec<IndexEntry>>,
    block_maps: Cache<InodeRef, BlockMap>,
    data: Cache<DataKey, Vec<u8>>,
}

struct Backing {
    file: File,
    identity: FileIdentity,
}

impl Image {
    /// Reads the superblock and the root's inode. `name` is for messages.
    pub fn open(file: File, name: &Path) -> Result<Self> {
        let open = || {
            let (identity, superblock) = examine(&file)?;
            let image = Self(Arc::new(Shared {
                name: name.to_owned(),
                root: InodeRef::new(Position::from_bits(superblock.root))?,
                superblock,
                backing: RwLock::new(Arc::new(Backing { file, identity })),
                metadata: Cache::new(16 << 20),
                indexes: Cache::new(8 << 20),
                block_maps: Cache::new(4 << 20),
                data: Cache::new(64 << 20),
            }));
            let root = image.inode(image.root())?;
            let is_directory = matches!(root.body, Body::Directory(_));
            ensure!(is_directory, corrupt("its root is not a directory"));
            Ok(image)
        };
        open().with_context(|| format!("cannot use the image {}", name.display()))
    }

    pub fn name(&self) -> &Path {
        &self.0.name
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
        self.read_exact_at(&mut header, table)?;
        let mut fields = &header[..];
        let (pairs, sets) = (fields.u64()?, fields.u32()?);
        ensure!(index < sets, corrupt("a file's attributes are missing"));
        let mut set = self.table_entry(table + header.len() as u64, index)?;
        let (start, count) = (Position::from_bits(set.u64()?), set.u32()?);

        let seek = |position| Cursor::new(self, pairs, position);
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
        &self.0.superblock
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

    /// Reads from an identical copy from now on.
    pub(super) fn switch(&self, file: File) -> Result<()> {
        let (identity, _) = examine(&file)?;
        let same = identity.could_be_copy_of(&self.backing().identity);
        ensure!(same, "it is another image");
        let backing = self.0.backing.write();
        *backing.unwrap_or_else(PoisonError::into_inner) = Arc::new(Backing { file, identity });
        Ok(())
    }

    /// Fills `out` with bytes that the file had when it was opened, or fails.
    pub(super) fn read_exact_at(&self, out: &mut [u8], start: u64) -> Result<()> {
        self.access(start, out.len() as u64, |file| {
            Ok(file.read_exact_at(out, start)?)
        })
    }

    /// Has `read` take a range from the file, and checks that it got the original bytes.
    pub(super) fn access(
        &self,
        start: u64,
        length: u64,
        mut read: impl FnMut(&File) -> Result<()>,
    ) -> Result<()> {
        let inside = start.saturating_add(length) <= self.superblock().bytes_used;
        ensure!(inside, corrupt("something in it lies past its end"));
        loop {
            let backing = self.backing();
            let result = read(&backing.file);
            let result = backing.identity.check_unchanged(&backing.file).and(result);
            if result.is_ok() || Arc::ptr_eq(&backing, &self.backing()) {
                return result;
            }
        }
    }

    fn backing(&self) -> Arc<Backing> {
        let backing = self.0.backing.read();
        backing.unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn at_inode(&self, reference: InodeRef) -> Cursor<'_> {
        Cursor::new(self, self.superblock().inode_table, reference.position())
    }
}
