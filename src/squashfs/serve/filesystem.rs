//! The answers to the kernel's requests. An image never changes, so each is valid for ever.
//!
//! A node's number says where its inode is. Nothing is therefore kept for a node or an open file.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, InitFlags,
    IoctlFlags, KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory,
    ReplyDirectoryPlus, ReplyEntry, ReplyIoctl, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyXattr,
    Request,
};
use rustix::fs::FileType as Kind;

use super::owner::Owner;
use crate::processors;
use crate::squashfs::format::xattr::Xattr;
use crate::squashfs::read::ReadAhead;
use crate::squashfs::{Body, Image, Inode, InodeRef};

const FOR_EVER: &Duration = &Duration::from_secs(u32::MAX as u64);
/// 0 stands for a name that does not exist, and 1 for the root.
const FIRST_NODE: u64 = 2;
/// The entries that come before those of the listing.
const DOTS: [&str; 2] = [".", ".."];
const MAX_READ: u32 = 1 << 20;
const MAX_READERS_AHEAD: usize = 4;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct ImageFs {
    image: Image,
    ahead: ReadAhead,
    owner: Owner,
    kernel: InitFlags,
    reported: Mutex<Vec<String>>,
}

impl ImageFs {
    pub fn new(image: Image, owner: Owner) -> Self {
        Self {
            // One core is left for the program that reads.
            ahead: ReadAhead::start(&image, (processors::available() - 1).min(MAX_READERS_AHEAD)),
            image,
            owner,
            kernel: InitFlags::empty(),
            reported: Mutex::default(),
        }
    }

    fn reference(&self, node: INodeNo) -> InodeRef {
        let number = node.0.checked_sub(FIRST_NODE);
        number.map_or(self.image.root(), InodeRef::from_number)
    }

    fn inode(&self, node: INodeNo) -> Result<Inode> {
        self.image.inode(self.reference(node))
    }

    fn attributes(&self, node: INodeNo, inode: &Inode) -> FileAttr {
        let (size, sparse, rdev) = match &inode.body {
            Body::Directory(listing) => (listing.length.into(), 0, 0),
            Body::File(layout) => (layout.size, layout.sparse, 0),
            Body::Symlink(target) => (target.len() as u64, 0, 0),
            Body::Special { device, .. } => (0, 0, *device),
        };
        let time = UNIX_EPOCH + Duration::from_secs(inode.mtime.into());
        FileAttr {
            ino: node,
            size,
            blocks: (size - sparse).div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: file_type(inode.kind()),
            perm: inode.usable_mode(),
            nlink: inode.links,
            uid: self.owner.uid,
            gid: self.owner.gid,
            rdev,
            blksize: 4096,
            flags: 0,
        }
    }

    fn child(&self, reference: InodeRef) -> Result<Option<FileAttr>> {
        let inode = self.image.inode(reference)?;
        let node = INodeNo(reference.number() + FIRST_NODE);
        Ok((!inode.is_whiteout()).then(|| self.attributes(node, &inode)))
    }

    /// The kernel remembers that a name does not exist if it is given node 0.
    fn find(&self, parent: INodeNo, name: &OsStr) -> Result<FileAttr> {
        if let Some(found) = self.image.lookup(self.reference(parent), name)?
            && let Some(attributes) = self.child(found)?
        {
            return Ok(attributes);
        }
        Ok(self.attributes(INodeNo(0), &self.inode(parent)?))
    }

    /// Passes `add` each entry with the offset of the next, until it returns that it is full.
    fn list(
        &self,
        directory: INodeNo,
        offset: u64,
        mut add: impl FnMut(&OsStr, &FileAttr, u64) -> bool,
    ) -> Result<()> {
        for (next, name) in (1..).zip(DOTS).filter(|(next, _)| *next > offset) {
            let itself = self.attributes(directory, &self.inode(directory)?);
            if add(name.as_ref(), &itself, next) {
                return Ok(());
            }
        }
        let dots = DOTS.len() as u64;
        let (directory, offset) = (self.reference(directory), offset.saturating_sub(dots));
        self.image.list(directory, offset, |entry| {
            let child = self.child(entry.inode)?;
            let full = child.is_some_and(|child| add(entry.name, &child, entry.end + dots));
            Ok(if full { Break(()) } else { Continue(()) })
        })
    }

    fn xattrs(&self, node: INodeNo) -> Result<Vec<Xattr>, Errno> {
        if !self.image.has_xattrs() {
            // The kernel then stops asking. An overlay would ask for every directory.
            return Err(Errno::ENOSYS);
        }
        let xattrs = self.inode(node).and_then(|inode| self.image.xattrs(&inode));
        let mut xattrs = xattrs.map_err(|error| self.report(error))?;
        xattrs.retain(|xattr| Xattr::is_kept(&xattr.name));
        Ok(xattrs)
    }

    /// A kernel with the capability `skip` stops sending such requests, and keeps its caches.
    fn open_unless(&self, skip: InitFlags, keep: FopenFlags, reply: ReplyOpen) {
        if self.kernel.contains(skip) {
            reply.error(Errno::ENOSYS);
        } else {
            reply.opened(FileHandle(0), keep);
        }
    }

    /// A program only learns "Input/output error", so the first few causes are logged.
    fn report(&self, error: anyhow::Error) -> Errno {
        let message = format!("{}: {error:#}", self.image.unreadable());
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.len() < 8 && !reported.contains(&message) {
            tracing::error!("{message}");
            reported.push(message);
        }
        Errno::EIO
    }
}

impl Filesystem for ImageFs {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.kernel = config.capabilities();
        let wanted = InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_CACHE_SYMLINKS
            | InitFlags::FUSE_NO_OPEN_SUPPORT
            | InitFlags::FUSE_NO_OPENDIR_SUPPORT;
        // These settings only affect speed. The largest write also limits reads.
        let _ = config.add_capabilities(wanted & self.kernel);
        let _ = config.set_max_write(MAX_READ);
        let _ = config.set_max_background(64);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.find(parent, name) {
            Ok(attributes) => reply.entry(FOR_EVER, &attributes, Generation(0)),
            Err(error) => reply.error(self.report(error)),
        }
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.inode(node) {
            Ok(inode) => reply.attr(FOR_EVER, &self.attributes(node, &inode)),
            Err(error) => reply.error(self.report(error)),
        }
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        match self.inode(node).map(|inode| inode.body) {
            Ok(Body::Symlink(target)) => reply.data(target.as_bytes()),
            Ok(_) => reply.error(Errno::EINVAL),
            Err(error) => reply.error(self.report(error)),
        }
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let keep = FopenFlags::FOPEN_KEEP_CACHE;
        self.open_unless(InitFlags::FUSE_NO_OPEN_SUPPORT, keep, reply);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let keep = FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_CACHE_DIR;
        self.open_unless(InitFlags::FUSE_NO_OPENDIR_SUPPORT, keep, reply);
    }

    fn read(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            let file = self.image.file(self.reference(node));
            let out = &mut buffer[..size as usize];
            match file.and_then(|file| self.ahead.read_at(&file, out, offset)) {
                Ok(length) => reply.data(&buffer[..length]),
                Err(error) => reply.error(self.report(error)),
            }
        });
    }

    /// With this, an overlay keeps the holes of a file that it copies up.
    fn lseek(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let seek = || {
            let (file, offset) = (self.image.file(self.reference(node))?, offset as u64);
            match whence {
                _ if offset >= file.size() => Ok(None),
                libc::SEEK_DATA => file.next_data(offset),
                _ => file.next_hole(offset).map(Some),
            }
        };
        match seek() {
            Ok(Some(found)) => reply.offset(found as i64),
            Ok(None) => reply.error(Errno::ENXIO),
            Err(error) => reply.error(self.report(error)),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let add = |name: &OsStr, of: &FileAttr, next| reply.add(of.ino, next, of.kind, name);
        match self.list(node, offset, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(self.report(error)),
        }
    }

    fn readdirplus(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let add = |name: &OsStr, of: &FileAttr, next| {
            reply.add(of.ino, next, name, FOR_EVER, of, Generation(0))
        };
        match self.list(node, offset, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(self.report(error)),
        }
    }

    /// An overlay asks for a file's flags before it copies the file up, and takes this answer for
    /// "none". Not every kernel takes `ENOSYS` for that.
    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        _: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        reply.error(Errno::ENOTTY);
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let superblock = self.image.superblock();
        let (blocks, files) = (superblock.bytes_used.div_ceil(4096), superblock.inode_count);
        reply.statfs(blocks, 0, 0, files.into(), 0, 4096, 255, 4096);
    }

    fn getxattr(&self, _: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let value = self.xattrs(node).and_then(|xattrs| {
            let found = xattrs.into_iter().find(|x| x.name == name.as_bytes());
            found.map(|xattr| xattr.value).ok_or(Errno::ENODATA)
        });
        reply_sized(reply, room, value);
    }

    fn listxattr(&self, _: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        let terminated = |xattr: Xattr| xattr.name.into_iter().chain([0]);
        let join = |xattrs: Vec<Xattr>| xattrs.into_iter().flat_map(terminated).collect();
        reply_sized(reply, room, self.xattrs(node).map(join));
    }
}

/// A caller that passes a size of 0 asks how large its buffer must be.
fn reply_sized(reply: ReplyXattr, room: u32, answer: Result<Vec<u8>, Errno>) {
    match answer {
        Ok(bytes) if room == 0 => reply.size(bytes.len() as u32),
        Ok(bytes) if bytes.len() > room as usize => reply.error(Errno::ERANGE),
        Ok(bytes) => reply.data(&bytes),
        Err(errno) => reply.error(errno),
    }
}

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::BlockDevice => FileType::BlockDevice,
        Kind::CharacterDevice => FileType::CharDevice,
        Kind::Fifo => FileType::NamedPipe,
        Kind::Socket => FileType::Socket,
        Kind::RegularFile | Kind::Unknown => FileType::RegularFile,
    }
}
