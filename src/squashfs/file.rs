//! An image's file: whether it is one, which one it is, and whether it has changed.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, OFlags, StatxFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::format::superblock::{self, Superblock};

/// Opens an image, and checks its type, superblock and length.
pub fn open_file(path: &Path) -> Result<(File, FileIdentity)> {
    let file = open_unread(path)?;
    let (identity, _) = examine(&file).with_context(|| cannot_use(path))?;
    Ok((file, identity))
}

pub(crate) fn open_unread(path: &Path) -> Result<File> {
    let open = || {
        // Opening a device can have effects, and opening a FIFO waits for a writer.
        check_type(&fs::metadata(path)?)?;
        let mut options = File::options();
        options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        let file = options.read(true).open(path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
        anyhow::Ok(file)
    };
    open().with_context(|| cannot_use(path))
}

pub(super) fn cannot_use(path: &Path) -> String {
    format!("cannot use the image {}", path.display())
}

/// Whether an error in reading an image lies in its bytes, and not in the way to them.
pub(crate) fn is_damage(error: &anyhow::Error) -> bool {
    !error.root_cause().is::<io::Error>()
}

#[derive(Debug, thiserror::Error)]
#[error("it was changed while in use: write a new image under another name, then rename it")]
pub(crate) struct Changed;

/// What the times of a file say, if it still has its size and its superblock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Times {
    Same,
    /// As after `touch`, `chmod` or a rename.
    Touched,
    /// As after a write, which unlike `touch` leaves the access time behind. Or it is another file.
    Written,
}

/// One state of one file. Writing to the file or replacing it gives another identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
    size: u64,
    modified: Timestamp,
    changed: Timestamp,
    superblock_crc: u32,
}

/// Seconds and nanoseconds.
type Timestamp = (i64, i64);

impl FileIdentity {
    /// A file name that no other identity has.
    pub fn key(&self) -> String {
        let time = |(seconds, nanoseconds)| format!("{seconds:x}.{nanoseconds:x}");
        format!(
            "{:x}-{:x}-{:x}-{}-{}-{:x}",
            self.device,
            self.inode,
            self.size,
            time(self.modified),
            time(self.changed),
            self.superblock_crc
        )
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Fails if the open file with this identity shows signs of a write since. Renaming, deleting,
    /// replacing or touching it does no harm. Call this after a read: a write sets the times first.
    pub fn check_unchanged(&self, file: &File) -> Result<()> {
        ensure!(self.compare(file)? != Times::Written, Changed);
        Ok(())
    }

    /// Fails if `file` has another size or superblock.
    pub(super) fn compare(&self, file: &File) -> Result<Times> {
        let compare = || {
            let now = State::of(file)?;
            let is_same_file = now.inode == self.inode;
            let times = match now.modified {
                _ if !is_same_file => Times::Written,
                time if (time, now.changed) == (self.modified, self.changed) => Times::Same,
                time if time != self.modified && now.accessed < time => Times::Written,
                _ => Times::Touched,
            };
            let is_alike = now.size == self.size
                && (times == Times::Same || crc(&read_start(file)?) == self.superblock_crc);
            io::Result::Ok(is_alike.then_some(times))
        };
        match compare() {
            Err(e) if e.kind() == ErrorKind::StaleNetworkFileHandle => {
                Err(e).context("it was deleted or replaced from another machine while in use")
            }
            other => Ok(other?.ok_or(Changed)?),
        }
    }

    pub(super) fn could_be_copy_of(&self, other: &Self) -> bool {
        (self.size, self.superblock_crc) == (other.size, other.superblock_crc)
    }
}

struct State {
    inode: u64,
    size: u64,
    accessed: Timestamp,
    modified: Timestamp,
    changed: Timestamp,
}

impl State {
    /// Reads past a network file system's cache.
    fn of(file: &File) -> io::Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        let times = StatxFlags::ATIME | StatxFlags::MTIME | StatxFlags::CTIME;
        let time = |time: rustix::fs::StatxTimestamp| (time.tv_sec, time.tv_nsec.into());
        match rustix::fs::statx(file, c"", flags, StatxFlags::INO | StatxFlags::SIZE | times) {
            Ok(now) => Ok(Self {
                inode: now.stx_ino,
                size: now.stx_size,
                accessed: time(now.stx_atime),
                modified: time(now.stx_mtime),
                changed: time(now.stx_ctime),
            }),
            Err(Errno::NOSYS) => file.metadata().map(|now| Self {
                inode: now.ino(),
                size: now.len(),
                accessed: (now.atime(), now.atime_nsec()),
                modified: (now.mtime(), now.mtime_nsec()),
                changed: (now.ctime(), now.ctime_nsec()),
            }),
            Err(other) => Err(other.into()),
        }
    }
}

pub(super) fn examine(file: &File) -> Result<(FileIdentity, Superblock)> {
    let metadata = file.metadata()?;
    check_type(&metadata)?;
    let State {
        size,
        modified,
        changed,
        ..
    } = State::of(file)?;
    let start = read_start(file)?;
    ensure!(start.starts_with(superblock::MAGIC), foreign_format(&start));
    let identity = FileIdentity {
        device: metadata.dev(),
        inode: metadata.ino(),
        size,
        modified,
        changed,
        superblock_crc: crc(&start),
    };
    Ok((identity, Superblock::parse(&start, size)?))
}

fn check_type(metadata: &Metadata) -> Result<()> {
    let what = match metadata.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => {
            bail!("it is a directory, not a SquashFS file: pack it with mksquashfs")
        }
        kind if kind.is_fifo() => "pipe",
        kind if kind.is_socket() => "socket",
        _ => "device",
    };
    bail!("it is a {what}, not a SquashFS file")
}

/// Enough of a file to tell its format.
fn read_start(file: &File) -> io::Result<Vec<u8>> {
    let (mut start, mut length) = (vec![0; 512], 0);
    while length < start.len() {
        match file.read_at(&mut start[length..], length as u64) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(e) if e.kind() == ErrorKind::Interrupted => {}
            Err(other) => return Err(other),
        }
    }
    start.truncate(length);
    Ok(start)
}

fn crc(start: &[u8]) -> u32 {
    crc32fast::hash(&start[..start.len().min(superblock::LENGTH)])
}

fn foreign_format(start: &[u8]) -> &'static str {
    let has = |at: usize, magic: &[u8]| start.get(at..).is_some_and(|s| s.starts_with(magic));
    let compressed: [&[u8]; 4] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh"];
    if start.is_empty() {
        "it is empty, not a SquashFS file"
    } else if has(257, b"ustar") {
        "it is a tar archive, not a SquashFS file: for a saved image, use docker-archive:PATH \
         or oci-archive:PATH"
    } else if compressed.iter().any(|magic| has(0, magic)) {
        "it is a compressed file, not a SquashFS file: decompress it first"
    } else if has(32, b"SIF_MAGIC") {
        "it is an Apptainer image, not a SquashFS file: take that out with `apptainer sif dump`"
    } else if start.iter().take(superblock::LENGTH).all(|&byte| byte == 0) {
        "it is not a SquashFS file, or one that is still being written: it starts with zeros"
    } else {
        "it is not a SquashFS file"
    }
}
