//! The file of a new image.

use std::fs::File;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use crc32fast::Hasher;
use rustix::fs::{Advice, fadvise};

use crate::squashfs::Image;
use crate::squashfs::format::superblock::{self, Superblock};
use crate::squashfs::tree::copy_range;

/// Network file systems want large writes.
const BUFFER_BYTES: usize = 1 << 20;
const WRITEBACK_BYTES: u64 = 16 << 20;
/// A loop device ignores a partial block at the end of its file.
const DEVICE_BLOCK: u64 = 4096;
const UNWRITABLE: &str = "cannot write the image";

pub struct Output<'a> {
    file: &'a File,
    buffer: Vec<u8>,
    written: u64,
    sent_to_disk: u64,
    /// The CRC-32 of what follows the superblock, for as long as all of that has passed through here.
    checksum: Option<Hasher>,
}

impl<'a> Output<'a> {
    pub fn new(file: &'a File) -> Self {
        Self {
            file,
            buffer: Vec::new(),
            written: 0,
            sent_to_disk: 0,
            checksum: Some(Hasher::new()),
        }
    }

    pub fn position(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Returns where the bytes start.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.position();
        for piece in bytes.chunks(BUFFER_BYTES) {
            self.buffer.extend_from_slice(piece);
            if self.buffer.len() >= BUFFER_BYTES {
                self.flush()?;
            }
        }
        Ok(start)
    }

    pub fn append_from(&mut self, image: &Image, range: Range<u64>) -> Result<()> {
        self.flush()?;
        self.checksum = None;
        let length = range.end - range.start;
        let copy = |from: &File| Ok(copy_range(from, range.clone(), self.file, self.written)?);
        let copied = image.raw().access(range.start, length, copy);
        copied.with_context(|| format!("cannot copy from the image {}", image.name().display()))?;
        self.advance(length);
        Ok(())
    }

    /// The superblock goes in last, so that an unfinished file is not taken for an image.
    pub fn finish(mut self, superblock: &Superblock) -> Result<Option<u32>> {
        let padding = self.position().next_multiple_of(DEVICE_BLOCK) - self.position();
        self.append(&vec![0; padding as usize])?;
        self.flush()?;
        let start = superblock.encode();
        self.file.write_all_at(&start, 0).context(UNWRITABLE)?;
        Ok(self.checksum.map(|rest| {
            let mut whole = Hasher::new();
            whole.update(&start);
            whole.combine(&rest);
            whole.finalize()
        }))
    }

    fn flush(&mut self) -> Result<()> {
        let written = self.file.write_all_at(&self.buffer, self.written);
        written.context(UNWRITABLE)?;
        if let Some(checksum) = &mut self.checksum {
            let superblock = superblock::LENGTH.saturating_sub(self.written as usize);
            checksum.update(&self.buffer[superblock..]);
        }
        self.advance(self.buffer.len() as u64);
        self.buffer.clear();
        Ok(())
    }

    fn advance(&mut self, length: u64) {
        self.written += length;
        let unsent = self.written - self.sent_to_disk;
        if unsent >= WRITEBACK_BYTES {
            // This starts the writeback without waiting for it, so the final sync is short.
            let (start, length) = (self.sent_to_disk, NonZero::new(unsent));
            let _ = fadvise(self.file, start, length, Advice::DontNeed);
            self.sent_to_disk = self.written;
        }
    }
}
