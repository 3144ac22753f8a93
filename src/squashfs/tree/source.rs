//! Where the content of a tree's files comes from.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{self, OFlags, SeekFrom};
use rustix::io::Errno;

use super::{Directory, shown};
use crate::squashfs::read::ImageFile;
use crate::squashfs::{Image, InodeRef};

pub enum Origin {
    Image(Image, InodeRef),
    /// Below a directory, at the path that the file has in the tree unless another is given.
    Disk(Arc<Directory>, Option<Box<Path>>),
    Open(Arc<File>),
    Memory(Arc<[u8]>),
}

impl Origin {
    /// Returns nothing if the file has vanished from the disk since the tree was made.
    pub fn open(&self, path: &Path) -> Result<Option<Source>> {
        Ok(Some(match self {
            Self::Image(image, inode) => {
                Source::Image(image.file(*inode).with_context(|| image.unreadable())?)
            }
            Self::Open(file) => Source::Disk(file.try_clone()?),
            Self::Memory(bytes) => Source::Memory(bytes.clone()),
            Self::Disk(root, other) => {
                match root.open_below(other.as_deref().unwrap_or(path), OFlags::RDONLY) {
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
                    opened => Source::Disk(opened.with_context(|| unreadable(path))?),
                }
            }
        }))
    }
}

pub enum Source {
    Image(ImageFile),
    Disk(File),
    Memory(Arc<[u8]>),
}

impl Source {
    /// Fills `out` unless the file ends first, and returns how much it filled.
    pub fn read_at(&self, out: &mut [u8], offset: u64, path: &Path) -> Result<usize> {
        match self {
            Self::Image(file) => {
                let read = file.read_at(out, offset);
                read.with_context(|| file.image().unreadable())
            }
            Self::Disk(file) => read_fully(file, out, offset).with_context(|| unreadable(path)),
            Self::Memory(bytes) => {
                let rest = bytes.get(offset as usize..).unwrap_or_default();
                let length = rest.len().min(out.len());
                out[..length].copy_from_slice(&rest[..length]);
                Ok(length)
            }
        }
    }

    /// The next range from `offset` on, and below `size`, that may hold more than zeros.
    pub fn next_data(&self, offset: u64, size: u64) -> Result<Option<Range<u64>>> {
        let range = match self {
            _ if offset >= size => None,
            Self::Image(file) => {
                let find = || match file.next_data(offset)? {
                    Some(start) => anyhow::Ok(Some(start..file.next_hole(start)?)),
                    None => Ok(None),
                };
                find().with_context(|| file.image().unreadable())?
            }
            Self::Disk(file) => match fs::seek(file, SeekFrom::Data(offset)) {
                Ok(start) => Some(start..fs::seek(file, SeekFrom::Hole(start)).unwrap_or(size)),
                // If the file has shrunk, reading finds out.
                Err(Errno::NXIO) if file.metadata()?.len() >= size => None,
                Err(_) => Some(offset..size),
            },
            Self::Memory(_) => Some(offset..size),
        };
        let range = range.filter(|range| range.start < size);
        Ok(range.map(|range| range.start..range.end.clamp(range.start + 1, size)))
    }
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", shown(path).display())
}

fn read_fully(file: &File, out: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut length = 0;
    while length < out.len() {
        match file.read_at(&mut out[length..], offset + length as u64) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(e) if e.kind() == ErrorKind::Interrupted => {}
            Err(other) => return Err(other),
        }
    }
    Ok(length)
}

/// Copies `range` of one file to `offset` in another: in the kernel or the file server, if it can.
pub fn copy_range(from: &File, range: Range<u64>, to: &File, mut offset: u64) -> io::Result<()> {
    let Range { mut start, end } = range;
    while start < end {
        let length = (end - start) as usize;
        // Whether it is an error or only not supported, the plain copy below finds out.
        let copied = fs::copy_file_range(from, Some(&mut start), to, Some(&mut offset), length);
        if !matches!(copied, Ok(1..)) {
            break;
        }
    }
    let mut buffer = vec![0; (end - start).min(256 << 10) as usize];
    while start < end {
        buffer.truncate((end - start) as usize);
        from.read_exact_at(&mut buffer, start)?;
        to.write_all_at(&buffer, offset)?;
        (start, offset) = (start + buffer.len() as u64, offset + buffer.len() as u64);
    }
    Ok(())
}

pub fn is_zero(bytes: &[u8]) -> bool {
    let zeros = &[0; 4096];
    bytes.chunks(zeros.len()).all(|c| *c == zeros[..c.len()])
}
