//! Caches `.sqsh` files in the store, as unpacked trees or as copies.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result};
use rustix::fs::FlockOperation;

use super::cache::entry::{self, EntryRecord};
use super::cache::evict::{Goal, apply_limits, evict};
use super::cache::staged::{self, StagedEntry};
use super::disk::{is_full_disk, open_regular};
use super::{ImageId, Store};
use crate::progress::Progress;
use crate::squashfs::{self, FileIdentity, Image};
use crate::sys::writeback::start_writeback;

/// The stored image that is the unpacked tree of a file.
pub fn find_unpacked(store: &Store, identity: &FileIdentity) -> Option<ImageId> {
    Some(ImageId::of_file(identity)).filter(|id| store.has_image(id))
}

/// Unpacks a file once for all callers, and keeps the result from eviction until it is leased.
pub fn unpack(
    store: &Store,
    image: &Image,
    identity: &FileIdentity,
    progress: &Progress,
) -> Result<ImageId> {
    let id = ImageId::of_file(identity);
    let destination = store.image_path(&id);
    let unpack = || -> Result<()> {
        let lock = store.lock(&id.0)?;
        if entry::reserve(&destination)? {
            return Ok(());
        }
        // If eviction frees too little, the tree may still fit into the space that `min_free` keeps.
        let _ = evict(store, Goal::SpaceFor(squashfs::unpacked_size(image)?));
        let scratch = store.scratch()?;
        let tree = scratch.path().join("0");
        std::fs::create_dir(&tree)?;
        squashfs::unpack(image, &tree, progress)?;
        let record = EntryRecord {
            name: image.name().display().to_string(),
            lower_directories: 1,
            ..EntryRecord::default()
        };
        store.discard(&destination)?;
        let entry = StagedEntry::new(scratch, destination.clone(), record, &HashMap::new())?;
        let _entry_lock = staged::publish(vec![entry])?;
        drop(lock);
        apply_limits(store);
        entry::reserve(&destination).map(drop)
    };
    unpack().map_err(|error| store.clean_up_after(error))?;
    Ok(id)
}

/// Opens the store's copy of a file, which is not evicted while it is open.
pub fn find_copy(store: &Store, identity: &FileIdentity) -> Result<Option<File>> {
    let directory = store.copy_path(identity);
    let Some(_entry_lock) = entry::lock(&directory)? else {
        return Ok(None);
    };
    let path = directory.join(entry::COPY);
    let copy = open_regular(&path).with_context(|| format!("cannot open {}", path.display()))?;
    rustix::io::retry_on_intr(|| rustix::fs::flock(&copy, FlockOperation::LockShared))?;
    Ok(Some(copy))
}

/// Copies a file once for all callers. Returns `None` if the store has no space for it.
pub fn copy_file(store: &Store, file: &File, identity: &FileIdentity) -> Result<Option<File>> {
    let copy = || -> Result<Option<File>> {
        let _lock = store.lock(&identity.key())?;
        if let Some(copy) = find_copy(store, identity)? {
            return Ok(Some(copy));
        }
        if !evict(store, Goal::SpaceOrNothing(identity.size()))?.fits {
            return Ok(None);
        }
        let _entry_lock = staged::publish(vec![write_copy(store, file, identity)?])?;
        find_copy(store, identity)
    };
    match copy().map_err(|error| store.clean_up_after(error)) {
        Err(error) if is_full_disk(&error) => Ok(None),
        other => other,
    }
}

fn write_copy(store: &Store, file: &File, identity: &FileIdentity) -> Result<StagedEntry> {
    let scratch = store.scratch()?;
    let mut copy = File::create_new(scratch.path().join(entry::COPY))?;
    let (mut buffer, mut checksum) = (vec![0; 4 << 20], flate2::Crc::new());
    for offset in (0..identity.size()).step_by(buffer.len()) {
        let length = (identity.size() - offset).min(buffer.len() as u64);
        let piece = &mut buffer[..length as usize];
        let read = file.read_exact_at(piece, offset);
        identity.check_unchanged(file)?;
        read?;
        checksum.update(piece);
        copy.write_all(piece)?;
        start_writeback(copy.as_fd());
    }
    let name = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let name = name.unwrap_or_default().display().to_string();
    let checksums = HashMap::from([(copy.metadata()?.ino(), checksum.sum())]);
    let destination = store.copy_path(identity);
    store.discard(&destination)?;
    StagedEntry::new(
        scratch,
        destination,
        EntryRecord {
            name,
            ..EntryRecord::default()
        },
        &checksums,
    )
}
