//! Room that a store holds back for the node's daemons.
//!
//! A container can fill a disk faster than its keeper can stop it, as with `fallocate`. Deleting the
//! ballast then leaves room all the same.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::FallocateFlags;

use super::disk::make_private_directory;
use super::space::{DiskSpace, Usage};

pub(super) const DIRECTORY: &str = "ballast";
/// slurmd takes a batch script of up to 4 MiB by default.
const LARGEST: Usage = Usage {
    bytes: 8 << 20,
    inodes: 32,
};

/// Makes the ballast of the store at `store`, unless it is there or the disk is nearly full.
pub(super) fn provide(store: &Path, disk: &DiskSpace) -> io::Result<()> {
    let size = size_on(disk);
    let (directory, file) = (store.join(DIRECTORY), store.join(DIRECTORY).join("0"));
    let is_there = fs::metadata(&file).is_ok_and(|found| found.len() > 0);
    if is_there || !disk.free.covers(disk.floor() + size) {
        return Ok(());
    }
    make_private_directory(&directory)?;
    for number in 1..size.inodes {
        File::create(directory.join(number.to_string()))?;
    }
    Ok(rustix::fs::fallocate(
        File::create(file)?,
        FallocateFlags::empty(),
        0,
        size.bytes,
    )?)
}

/// Deletes the ballast if the disk has less room than it takes.
pub(super) fn release_if_full(store: &Path) {
    if DiskSpace::of(store).is_ok_and(|disk| !disk.free.covers(size_on(&disk))) {
        let _ = fs::remove_dir_all(store.join(DIRECTORY));
    }
}

fn size_on(disk: &DiskSpace) -> Usage {
    disk.floor().divided_by(4).combine(LARGEST, u64::min)
}
