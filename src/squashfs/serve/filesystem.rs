//! The answers to the kernel's requests. An image never changes, so each is valid for ever.
//!
//! A node's number says where its inode is. Nothing is therefore kept for a node or an open file,
//! and any server of the image can answer any request.

use std::ffi::OsStr;
use std::ops::ControlFlow::{Break, Continue};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::Result;
use rustix::io::Errno;

use super::owner::Owner;
use super::protocol::{Attributes, Features, OpenFlags, Operation, Reply, Request};
use crate::processors;
use crate::squashfs::format::xattr::Xattr;
use crate::squashfs::read::ReadAhead;
use crate::squashfs::{Body, Image, Inode, InodeRef};

/// 0 stands for a name that does not exist, and 1 for the root.
const FIRST_NODE: u64 = 2;
/// The entries that come before those of the listing.
const DOTS: [&str; 2] = [".", ".."];
const MAX_READERS_AHEAD: usize = 4;

pub struct ImageFs {
    image: Image,
    ahead: ReadAhead,
    owner: Owner,
    /// Only the first server of a mount is told.
    kernel: OnceLock<Features>,
    reported: Mutex<Vec<String>>,
}

impl ImageFs {
    pub fn new(image: Image, owner: Owner) -> Self {
        Self {
            // One core is left for the program that reads.
            ahead: ReadAhead::start(&image, (processors::available() - 1).min(MAX_READERS_AHEAD)),
            image,
            owner,
            kernel: OnceLock::new(),
            reported: Mutex::default(),
        }
    }

    pub fn answer(&self, request: &Request, reply: &mut Reply) -> Result<(), Errno> {
        let (node, report) = (request.node, |error| self.report(error));
        match request.operation {
            Operation::Init {
                read_ahead,
                features,
            } => reply.init(read_ahead, *self.kernel.get_or_init(|| features)),
            Operation::Lookup(name) => reply.entry(&self.find(node, name).map_err(report)?),
            Operation::GetAttributes => {
                reply.attributes(&self.attributes(node, &self.inode(node).map_err(report)?));
            }
            Operation::ReadLink => match self.inode(node).map_err(report)?.body {
                Body::Symlink(target) => reply.bytes(target.as_bytes()),
                _ => return Err(Errno::INVAL),
            },
            // The kernel then stops sending such requests, and keeps its caches.
            Operation::Open if self.kernel_has(Features::NO_OPEN) => return Err(Errno::NOSYS),
            Operation::OpenDirectory if self.kernel_has(Features::NO_OPENDIR) => {
                return Err(Errno::NOSYS);
            }
            Operation::Open => reply.opened(OpenFlags::KEEP_CACHE),
            Operation::OpenDirectory => reply.opened(OpenFlags::all()),
            Operation::Read { offset, size } => {
                let file = self.image.file(self.reference(node)).map_err(report)?;
                let read = |out: &mut [u8]| self.ahead.read_at(&file, out, offset);
                reply.read(size as usize, read).map_err(report)?;
            }
            Operation::Seek { offset, whence } => {
                let found = self.seek(node, offset, whence).map_err(report)?;
                reply.offset(found.ok_or(Errno::NXIO)?);
            }
            Operation::ReadDirectory { offset, size, plus } => {
                let add =
                    |entry: (&OsStr, &Attributes, u64)| reply.directory_entry(entry, size, plus);
                self.list(node, offset, add).map_err(report)?;
            }
            Operation::GetXattr { name, size } => {
                let mut xattrs = self.xattrs(node)?.into_iter();
                let found = xattrs.find(|xattr| xattr.name == name.as_bytes());
                reply_sized(reply, size, &found.ok_or(Errno::NODATA)?.value)?;
            }
            Operation::ListXattrs { size } => {
                let terminated = |xattr: Xattr| xattr.name.into_iter().chain([0]);
                let names = self.xattrs(node)?.into_iter().flat_map(terminated);
                reply_sized(reply, size, &Vec::from_iter(names))?;
            }
            Operation::StatFs => {
                let superblock = self.image.superblock();
                let blocks = superblock.bytes_used.div_ceil(4096);
                reply.statfs(blocks, superblock.inode_count.into());
            }
            // An overlay asks for a file's flags before it copies the file up, and takes this answer
            // for "none". Not every kernel takes `ENOSYS` for that.
            Operation::Ioctl => return Err(Errno::NOTTY),
            Operation::Release | Operation::Forget => {}
            Operation::Unsupported => return Err(Errno::NOSYS),
        }
        Ok(())
    }

    fn kernel_has(&self, feature: Features) -> bool {
        self.kernel.get().is_some_and(|all| all.contains(feature))
    }

    fn reference(&self, node: u64) -> InodeRef {
        let number = node.checked_sub(FIRST_NODE);
        number.map_or(self.image.root(), InodeRef::from_number)
    }

    fn inode(&self, node: u64) -> Result<Inode> {
        self.image.inode(self.reference(node))
    }

    fn attributes(&self, node: u64, inode: &Inode) -> Attributes {
        let (size, sparse, device) = match &inode.body {
            Body::Directory(listing) => (listing.length.into(), 0, 0),
            Body::File(layout) => (layout.size, layout.sparse, 0),
            Body::Symlink(target) => (target.len() as u64, 0, 0),
            Body::Special { device, .. } => (0, 0, *device),
        };
        Attributes {
            node,
            size,
            blocks: (size - sparse).div_ceil(512),
            time: inode.mtime.into(),
            mode: inode.kind().as_raw_mode() | u32::from(inode.usable_mode()),
            links: inode.links,
            uid: self.owner.uid,
            gid: self.owner.gid,
            device,
        }
    }

    fn child(&self, reference: InodeRef) -> Result<Option<Attributes>> {
        let (node, inode) = (
            reference.number() + FIRST_NODE,
            self.image.inode(reference)?,
        );
        Ok((!inode.is_whiteout()).then(|| self.attributes(node, &inode)))
    }

    /// The kernel remembers that a name does not exist if it is given node 0.
    fn find(&self, parent: u64, name: &OsStr) -> Result<Attributes> {
        if let Some(found) = self.image.lookup(self.reference(parent), name)?
            && let Some(attributes) = self.child(found)?
        {
            return Ok(attributes);
        }
        Ok(self.attributes(0, &self.inode(parent)?))
    }

    /// Passes `add` each entry with the offset of the next, until it returns that one did not fit.
    fn list(
        &self,
        directory: u64,
        offset: u64,
        mut add: impl FnMut((&OsStr, &Attributes, u64)) -> bool,
    ) -> Result<()> {
        for (next, name) in (1..).zip(DOTS).filter(|(next, _)| *next > offset) {
            let itself = self.attributes(directory, &self.inode(directory)?);
            if !add((name.as_ref(), &itself, next)) {
                return Ok(());
            }
        }
        let dots = DOTS.len() as u64;
        let (directory, offset) = (self.reference(directory), offset.saturating_sub(dots));
        self.image.list(directory, offset, |entry| {
            let child = self.child(entry.inode)?;
            let fits = child.is_none_or(|child| add((entry.name, &child, entry.end + dots)));
            Ok(if fits { Continue(()) } else { Break(()) })
        })
    }

    /// With this, an overlay keeps the holes of a file that it copies up.
    fn seek(&self, node: u64, offset: u64, whence: i32) -> Result<Option<u64>> {
        let file = self.image.file(self.reference(node))?;
        match whence {
            _ if offset >= file.size() => Ok(None),
            libc::SEEK_DATA => file.next_data(offset),
            _ => file.next_hole(offset).map(Some),
        }
    }

    fn xattrs(&self, node: u64) -> Result<Vec<Xattr>, Errno> {
        if !self.image.has_xattrs() {
            // The kernel then stops asking. An overlay would ask for every directory.
            return Err(Errno::NOSYS);
        }
        let xattrs = self.inode(node).and_then(|inode| self.image.xattrs(&inode));
        let mut xattrs = xattrs.map_err(|error| self.report(error))?;
        xattrs.retain(|xattr| Xattr::is_kept(&xattr.name));
        Ok(xattrs)
    }

    /// A program only learns "Input/output error", so the first few causes are logged.
    fn report(&self, error: anyhow::Error) -> Errno {
        let message = format!("{}: {error:#}", self.image.unreadable());
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.len() < 8 && !reported.contains(&message) {
            tracing::error!("{message}");
            reported.push(message);
        }
        Errno::IO
    }
}

/// A caller that passes a size of 0 asks how large its buffer must be.
fn reply_sized(reply: &mut Reply, size: u32, bytes: &[u8]) -> Result<(), Errno> {
    match size as usize {
        0 => reply.xattr_size(bytes.len()),
        size if size < bytes.len() => return Err(Errno::RANGE),
        _ => reply.bytes(bytes),
    }
    Ok(())
}
