//! The bytes of an image's file, checked against changes while it is open.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Result, ensure};

use crate::squashfs::Original;
use crate::squashfs::file::examine;
use crate::squashfs::format::corrupt;
use crate::squashfs::format::superblock::Superblock;

pub struct RawImage {
    pub superblock: Superblock,
    backing: RwLock<Arc<Original>>,
}

impl RawImage {
    pub fn open(original: Original) -> Result<Self> {
        Ok(Self {
            superblock: original.read(0..0, examine)?.1,
            backing: RwLock::new(Arc::new(original)),
        })
    }

    /// Reads from an identical copy from now on.
    pub fn switch(&self, file: File) -> Result<()> {
        let (identity, _) = examine(&file)?;
        let same = identity.could_be_copy_of(self.backing().identity());
        ensure!(same, "it is another image");
        let backing = self.backing.write();
        *backing.unwrap_or_else(PoisonError::into_inner) =
            Arc::new(Original::new(file, identity, None));
        Ok(())
    }

    /// Fills `out` with bytes that the file had when it was opened, or fails.
    pub fn read_exact_at(&self, out: &mut [u8], start: u64) -> Result<()> {
        self.access(start, out.len() as u64, |file| {
            Ok(file.read_exact_at(out, start)?)
        })
    }

    /// Has `read` take a range from the file, and checks that it got the original bytes.
    pub fn access(
        &self,
        start: u64,
        length: u64,
        mut read: impl FnMut(&File) -> Result<()>,
    ) -> Result<()> {
        let inside = start.saturating_add(length) <= self.superblock.bytes_used;
        ensure!(inside, corrupt("something in it lies past its end"));
        loop {
            let backing = self.backing();
            let result = backing.read(start..start + length, &mut read);
            if result.is_ok() || Arc::ptr_eq(&backing, &self.backing()) {
                return result;
            }
        }
    }

    fn backing(&self) -> Arc<Original> {
        let backing = self.backing.read();
        backing.unwrap_or_else(PoisonError::into_inner).clone()
    }
}
