//! Gives the bytes that an image's file had at one time, or fails.
//!
//! While the file's times stay, so do its bytes. Once they have changed, only a checksum from before
//! proves that it was `touch` and no write. For a part that has none, the times are all there is to
//! go by, besides the file's size and superblock.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use rustix::fs::OFlags;

use super::file::{Changed, FileIdentity, Times, cannot_use, examine};

/// Each part of this size has a checksum.
const PART: u64 = 256 << 10;
/// Marks an entry of the table as filled.
const KNOWN: u64 = 1 << 32;

pub struct Original {
    file: File,
    identity: FileIdentity,
    /// Eight bytes for each part: zero, or its CRC-32 plus [`KNOWN`]. Several processes may share it.
    checksums: Option<File>,
    /// Another program's read makes the times of a write look like those of `touch`.
    has_looked_written: AtomicBool,
    /// So do our own, unless the file is the caller's.
    sets_access_time: bool,
}

impl Original {
    pub fn new(file: File, identity: FileIdentity, checksums: Option<File>) -> Self {
        Self {
            sets_access_time: rustix::fs::fcntl_setfl(&file, OFlags::NOATIME).is_err(),
            file,
            identity,
            checksums,
            has_looked_written: AtomicBool::new(false),
        }
    }

    /// The file as it is now. `name` is for messages.
    pub fn as_it_is(file: File, name: &Path) -> Result<Self> {
        let (identity, _) = examine(&file).with_context(|| cannot_use(name))?;
        Ok(Self::new(file, identity, None))
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn identity(&self) -> &FileIdentity {
        &self.identity
    }

    pub fn read_exact_at(&self, out: &mut [u8], start: u64) -> Result<()> {
        let range = start..start + out.len() as u64;
        self.read(range, |file| Ok(file.read_exact_at(out, start)?))
    }

    /// Has `read` take `range` from the file, and fails unless it has got the original bytes.
    pub fn read<T>(&self, range: Range<u64>, read: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        if self.sets_access_time {
            self.compare()?;
        }
        let result = read(&self.file);
        self.check(range).and(result)
    }

    fn compare(&self) -> Result<Times> {
        let times = self.identity.compare(&self.file)?;
        (self.has_looked_written).fetch_or(times == Times::Written, Relaxed);
        Ok(times)
    }

    /// Fails unless `range` has its original bytes. A write sets the times first, so call this after a read.
    pub fn check(&self, range: Range<u64>) -> Result<()> {
        if self.compare()? == Times::Same {
            return Ok(());
        }
        for part in range.start / PART..range.end.div_ceil(PART) {
            let is_original = match self.checksum(part) {
                Some(known) => known == self.sum(part)?,
                None => !self.has_looked_written.load(Relaxed),
            };
            ensure!(is_original, Changed);
        }
        Ok(())
    }

    /// Takes the checksums of the file's last `length` bytes. The tables are at its end.
    pub fn take_checksums(&self, length: u64) -> Result<()> {
        let Some(table) = &self.checksums else {
            return Ok(());
        };
        let size = self.identity.size();
        let parts = size.saturating_sub(length) / PART..size.div_ceil(PART);
        for part in parts.rev().filter(|&part| self.checksum(part).is_none()) {
            let entry = KNOWN | u64::from(self.read(self.range_of(part), |_| self.sum(part))?);
            table.write_all_at(&entry.to_le_bytes(), part * 8)?;
        }
        Ok(())
    }

    fn checksum(&self, part: u64) -> Option<u32> {
        let mut entry = [0; 8];
        (self.checksums.as_ref()?.read_exact_at(&mut entry, part * 8)).ok()?;
        let entry = u64::from_le_bytes(entry);
        (entry & KNOWN != 0).then_some(entry as u32)
    }

    fn sum(&self, part: u64) -> Result<u32> {
        let Range { start, end } = self.range_of(part);
        let mut bytes = vec![0; (end - start) as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(crc32fast::hash(&bytes))
    }

    fn range_of(&self, part: u64) -> Range<u64> {
        part * PART..self.identity.size().min((part + 1) * PART)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::config::save::WriteOptions;
    use crate::progress::Progress;
    use crate::squashfs::tree::{Attributes, Kind, Origin, Tree};
    use crate::squashfs::{open_file, write};

    /// Whether the second part can be read after `script`, without checksums and with them.
    fn is_readable_after(script: &str) -> [bool; 2] {
        let (mut tree, directory) = (Tree::new(), tempfile::tempdir().unwrap());
        let noise: Vec<_> = (0..3 * PART).map(|_| fastrand::u8(..)).collect();
        let (size, origin) = (3 * PART, Origin::Memory(noise.into()));
        let id = tree.add(Attributes::new(0o644, 0), Kind::File { size, origin });
        (tree.entries_mut(Tree::ROOT)).insert(std::ffi::OsStr::new("noise").into(), id);
        let (path, progress) = (directory.path().join("image"), Progress::default());
        let file = File::create(&path).unwrap();
        write(&tree, &file, WriteOptions::default(), None, &progress).unwrap();
        let originals = [None, Some(tempfile::tempfile().unwrap())].map(|table| {
            let (file, identity) = open_file(&path).unwrap();
            let original = Original::new(file, identity, table);
            original.take_checksums(u64::MAX).unwrap();
            original
        });
        // The clock of file times advances in steps.
        let script = format!(
            "sleep 0.02; overwrite() {{ echo other bytes | dd of=image bs=1 seek={PART} conv=notrunc \
             status=none; }}; {script}"
        );
        let mut shell = Command::new("sh");
        let status = shell
            .args(["-ec", &script])
            .current_dir(&directory)
            .status();
        assert!(status.unwrap().success());
        originals.map(|original| original.read_exact_at(&mut [0; 100], PART).is_ok())
    }

    #[test]
    fn checksums_tell_every_write_from_a_change_of_times() {
        for script in [
            "touch image",
            "touch -d 2001-01-01 image",
            "chmod 400 image",
            "ln image b",
        ] {
            assert_eq!(is_readable_after(script), [true; 2], "{script}");
        }
        for script in ["overwrite", "echo >>image", "truncate -s 1000 image"] {
            assert_eq!(is_readable_after(script), [false; 2], "{script}");
        }
        for (script, expected) in [
            ("touch -m image", true),
            ("overwrite; touch image", false),
            ("touch -r image old; overwrite; touch -r old image", false),
        ] {
            assert_eq!(is_readable_after(script)[1], expected, "{script}");
        }
    }
}
