//! The messages of the kernel's FUSE protocol that a read-only file system needs. See `linux/fuse.h`.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

const MAJOR_VERSION: u32 = 7;
const MINOR_VERSION: u32 = 31;
/// The least that the kernel accepts. Nothing is ever written.
const MAX_WRITE: u32 = 4096;
const MAX_PAGES: u16 = 256;
const MAX_BACKGROUND: u16 = 64;
const FOR_EVER: u64 = u32::MAX as u64;

const REQUEST_HEADER: usize = 40;
const REPLY_HEADER: usize = 16;
const ENTRY: usize = 128;
const DIRECTORY_ENTRY: usize = 24;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Features: u32 {
        const ASYNC_READ = 1;
        const READDIRPLUS = 1 << 13;
        const NO_OPEN = 1 << 17;
        const PARALLEL_DIROPS = 1 << 18;
        const MAX_PAGES = 1 << 22;
        const CACHE_SYMLINKS = 1 << 23;
        const NO_OPENDIR = 1 << 24;
    }

    pub struct OpenFlags: u32 {
        const KEEP_CACHE = 1 << 1;
        const CACHE_DIRECTORY = 1 << 3;
    }
}

pub struct Request<'a> {
    pub id: u64,
    pub node: u64,
    pub operation: Operation<'a>,
}

pub enum Operation<'a> {
    Init {
        read_ahead: u32,
        features: Features,
    },
    Lookup(&'a OsStr),
    GetAttributes,
    ReadLink,
    Open,
    OpenDirectory,
    Read {
        offset: u64,
        size: u32,
    },
    Seek {
        offset: u64,
        whence: i32,
    },
    /// `plus` asks for each entry's attributes too.
    ReadDirectory {
        offset: u64,
        size: u32,
        plus: bool,
    },
    GetXattr {
        name: &'a OsStr,
        size: u32,
    },
    ListXattrs {
        size: u32,
    },
    Ioctl,
    StatFs,
    /// The end of an open file or of the mount.
    Release,
    /// It takes no reply.
    Forget,
    Unsupported,
}

impl<'a> Request<'a> {
    /// The request that `buffer` starts with, if there is one.
    pub fn parse(buffer: &'a [u8]) -> Option<Self> {
        let message = buffer.get(..u32_at(buffer, 0)? as usize)?;
        let body = message.get(REQUEST_HEADER..)?;
        let name_at = |at: usize| {
            let name = CStr::from_bytes_until_nul(body.get(at..)?).ok()?;
            Some(OsStr::from_bytes(name.to_bytes()))
        };
        let operation = match u32_at(message, 4)? {
            1 => Operation::Lookup(name_at(0)?),
            2 | 42 => Operation::Forget,
            3 => Operation::GetAttributes,
            5 => Operation::ReadLink,
            14 => Operation::Open,
            15 => Operation::Read {
                offset: u64_at(body, 8)?,
                size: u32_at(body, 16)?,
            },
            17 => Operation::StatFs,
            18 | 29 | 38 => Operation::Release,
            22 => Operation::GetXattr {
                name: name_at(8)?,
                size: u32_at(body, 0)?,
            },
            23 => Operation::ListXattrs {
                size: u32_at(body, 0)?,
            },
            26 => Operation::Init {
                read_ahead: u32_at(body, 8)?,
                features: Features::from_bits_truncate(u32_at(body, 12)?),
            },
            27 => Operation::OpenDirectory,
            code @ (28 | 44) => Operation::ReadDirectory {
                offset: u64_at(body, 8)?,
                size: u32_at(body, 16)?,
                plus: code == 44,
            },
            39 => Operation::Ioctl,
            46 => Operation::Seek {
                offset: u64_at(body, 8)?,
                whence: u32_at(body, 16)? as i32,
            },
            _ => Operation::Unsupported,
        };
        Some(Self {
            id: u64_at(message, 8)?,
            node: u64_at(message, 16)?,
            operation,
        })
    }

    /// Makes `buffer` hold no request.
    pub fn erase(buffer: &mut [u8]) {
        buffer[..4].fill(0);
    }
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub struct Attributes {
    pub node: u64,
    pub size: u64,
    pub blocks: u64,
    pub time: u64,
    /// The type and the permissions, as in `st_mode`.
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    pub device: u32,
}

/// A buffer in which one reply after another is put together.
#[derive(Default)]
pub struct Reply {
    buffer: Vec<u8>,
    /// The length of the body.
    length: usize,
}

impl Reply {
    /// The whole message. The next reply starts empty.
    pub fn finish(&mut self, id: u64, outcome: Result<(), Errno>) -> &[u8] {
        self.space(0);
        let body = std::mem::take(&mut self.length);
        let (length, error) = match outcome {
            Ok(()) => (REPLY_HEADER + body, 0),
            Err(errno) => (REPLY_HEADER, -errno.raw_os_error()),
        };
        self.buffer[..4].copy_from_slice(&(length as u32).to_ne_bytes());
        self.buffer[4..8].copy_from_slice(&error.to_ne_bytes());
        self.buffer[8..16].copy_from_slice(&id.to_ne_bytes());
        &self.buffer[..length]
    }

    /// Adds as much of `size` bytes as `read` says that it has filled.
    pub fn read<E>(
        &mut self,
        size: usize,
        read: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<(), E> {
        self.length += read(self.space(size))?;
        Ok(())
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.space(bytes.len()).copy_from_slice(bytes);
        self.length += bytes.len();
    }

    pub fn init(&mut self, read_ahead: u32, features: Features) {
        self.words([MAJOR_VERSION, MINOR_VERSION, read_ahead, features.bits()]);
        // The second is the count at which the kernel holds back its read-ahead.
        self.bytes(&MAX_BACKGROUND.to_ne_bytes());
        self.bytes(&(MAX_BACKGROUND * 3 / 4).to_ne_bytes());
        self.words([MAX_WRITE, 1]);
        self.bytes(&MAX_PAGES.to_ne_bytes());
        self.bytes(&[0; 34]);
    }

    /// The kernel may keep this and the two that follow for as long as the mount lasts.
    pub fn entry(&mut self, of: &Attributes) {
        self.long_words([of.node, 0, FOR_EVER, FOR_EVER, 0]);
        self.fields(of);
    }

    pub fn attributes(&mut self, of: &Attributes) {
        self.long_words([FOR_EVER, 0]);
        self.fields(of);
    }

    /// Returns false if the reply would then be longer than `size`. `next` is the next entry's offset.
    pub fn directory_entry(
        &mut self,
        (name, of, next): (&OsStr, &Attributes, u64),
        size: u32,
        plus: bool,
    ) -> bool {
        let padded = name.len().next_multiple_of(8);
        if self.length + usize::from(plus) * ENTRY + DIRECTORY_ENTRY + padded > size as usize {
            return false;
        } else if plus {
            self.entry(of);
        }
        self.long_words([of.node, next]);
        self.words([name.len() as u32, of.mode >> 12]);
        self.bytes(name.as_bytes());
        self.bytes(&[0; 8][..padded - name.len()]);
        true
    }

    pub fn opened(&mut self, flags: OpenFlags) {
        self.words([0, 0, flags.bits(), 0]);
    }

    pub fn offset(&mut self, offset: u64) {
        self.long_words([offset]);
    }

    /// The length of an extended attribute, or of the list of their names.
    pub fn xattr_size(&mut self, size: usize) {
        self.words([size as u32, 0]);
    }

    /// The size of a full file system, in blocks of 4 KiB.
    pub fn statfs(&mut self, blocks: u64, files: u64) {
        self.long_words([blocks, 0, 0, files, 0]);
        self.words([4096, 255, 4096, 0, 0, 0, 0, 0, 0, 0]);
    }

    fn fields(&mut self, of: &Attributes) {
        self.long_words([of.node, of.size, of.blocks, of.time, of.time, of.time]);
        self.words([
            0, 0, 0, of.mode, of.links, of.uid, of.gid, of.device, 4096, 0,
        ]);
    }

    fn words<const N: usize>(&mut self, words: [u32; N]) {
        self.bytes(words.map(u32::to_ne_bytes).as_flattened());
    }

    fn long_words<const N: usize>(&mut self, words: [u64; N]) {
        self.bytes(words.map(u64::to_ne_bytes).as_flattened());
    }

    /// The `size` bytes that follow the body.
    fn space(&mut self, size: usize) -> &mut [u8] {
        let start = REPLY_HEADER + self.length;
        self.buffer.resize(self.buffer.len().max(start + size), 0);
        &mut self.buffer[start..start + size]
    }
}
