//! Walks an entry's files: to measure them, to notice later damage, and to sync them.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use flate2::Crc;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use serde::{Deserialize, Serialize};

use crate::store::disk::open_directory;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SizeAndChecksum {
    /// The space that the files take on the disk.
    pub bytes: u64,
    pub files: u64,
    /// A sum over every file's path, mode and content. It shows accidents, not forgery.
    #[serde(rename = "fingerprint")]
    pub checksum: u64,
}

impl SizeAndChecksum {
    /// Measures all of `entry` but the names `skipped` at its top. It reads a file only if
    /// `checksums` lacks the file's CRC-32 under its inode number.
    pub fn measure(
        entry: &Path,
        skipped: &[&str],
        checksums: &HashMap<u64, u32>,
    ) -> io::Result<Self> {
        let mut total = Self::default();
        let mut buffer = vec![0; 256 << 10];
        let top = fs::open(entry, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        walk(top.as_fd(), &mut Vec::new(), &mut |file| {
            if skipped
                .iter()
                .any(|name| file.path[1..] == *name.as_bytes())
            {
                return Ok(());
            }
            let mut crc = Crc::new();
            crc.update(file.path);
            crc.update(&file.stat.st_mode.to_le_bytes());
            let content = match (file.kind(), checksums.get(&file.stat.st_ino)) {
                (FileType::RegularFile, Some(&known)) => known,
                (FileType::RegularFile, None) => checksum(file.open()?, &mut buffer)?,
                (FileType::Symlink, _) => {
                    crc.update(fs::readlinkat(file.parent, file.name, Vec::new())?.as_bytes());
                    0
                }
                _ => 0,
            };
            crc.update(&content.to_le_bytes());
            let crc = u64::from(crc.sum()) << 32 | u64::from(content);
            total.checksum = total.checksum.wrapping_add(crc);
            total.files += 1;
            total.bytes += match file.kind() {
                FileType::Directory => file.stat.st_blocks as u64 * 512,
                _ => file.stat.st_blocks as u64 * 512 / (file.stat.st_nlink as u32).max(1) as u64,
            };
            Ok(())
        })?;
        Ok(total)
    }
}

/// Syncs each file and directory. Symlinks and special files go to the disk with their directory.
pub(super) fn sync_tree(top: &Path) -> io::Result<()> {
    let top = File::open(top)?;
    walk(
        top.as_fd(),
        &mut Vec::new(),
        &mut |file| match file.kind() {
            FileType::RegularFile | FileType::Directory => file.open()?.sync_all(),
            _ => Ok(()),
        },
    )?;
    top.sync_all()
}

pub fn checksum(mut file: File, buffer: &mut [u8]) -> io::Result<u32> {
    let mut crc = Crc::new();
    while let length @ 1.. = file.read(buffer)? {
        crc.update(&buffer[..length]);
    }
    Ok(crc.sum())
}

struct Visited<'a> {
    parent: BorrowedFd<'a>,
    name: &'a CStr,
    /// The path from the top of the walk, with a slash before each name.
    path: &'a [u8],
    stat: Stat,
}

impl Visited<'_> {
    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    fn open(&self) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(fs::openat(self.parent, self.name, flags, Mode::empty())?.into())
    }
}

fn walk(
    parent: BorrowedFd,
    path: &mut Vec<u8>,
    visit: &mut dyn FnMut(&Visited) -> io::Result<()>,
) -> io::Result<()> {
    let length = path.len();
    let extend = |path: &mut Vec<u8>, name: &CStr| {
        path.truncate(length);
        path.push(b'/');
        path.extend(name.to_bytes());
    };
    let mut directories = Vec::new();
    for entry in Dir::read_from(parent)? {
        let entry = entry?;
        let name = entry.file_name();
        if [c".", c".."].contains(&name) {
            continue;
        }
        extend(path, name);
        let stat = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let file = Visited {
            parent,
            name,
            path,
            stat,
        };
        visit(&file)?;
        if file.kind() == FileType::Directory {
            directories.push(name.to_owned());
        }
    }
    for name in directories {
        extend(path, &name);
        walk(open_directory(parent, &name)?.as_fd(), path, visit)?;
    }
    Ok(())
}
