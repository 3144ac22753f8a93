//! Caches `.sqsh` files in the store, as unpacked trees or as copies.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use rustix::fs::FlockOperation;

use super::cache::entry;
use super::cache::evict::{Goal, apply_limits, evict};
use super::cache::record::{COPY, EntryRecord, RECORD};
use super::cache::room::{make_room, retry_with_room};
use super::cache::staged::{self, StagedEntry};
use super::disk::{is_full_disk, open_regular};
use super::records::read_json;
use super::space::Usage;
use super::{Base, ImageId, Store};
use crate::progress::Progress;
use crate::squashfs::{self, FileIdentity, Image, Original};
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
        progress.restart(None);
        make_room(store, unpacked_usage(image)?)?;
        let scratch = staged::begin(store)?;
        let tree = scratch.path().join("0");
        std::fs::create_dir(&tree)?;
        squashfs::unpack(image, &tree, progress)?;
        let record = EntryRecord {
            name: image.name().display().to_string(),
            lower_directories: 1,
            ..EntryRecord::default()
        };
        let entry = StagedEntry::new(scratch, destination.clone(), record, &HashMap::new())?;
        let _entry_lock = staged::publish(vec![entry])?;
        drop(lock);
        let _ = store.empty_trash();
        apply_limits(store);
        entry::reserve(&destination).map(drop)
    };
    retry_with_room(store, unpack).map_err(|error| store.clean_up_after(error))?;
    Ok(id)
}

/// Whether two unpacked trees were alike when they were made. `touch` gives a file another id.
pub(crate) fn has_same_files(store: &Store, one: &Base, other: &Base) -> bool {
    let content = |base: &Base| {
        let Base::Image(id) = base else {
            return None;
        };
        let record: EntryRecord = read_json(&store.image_path(id).join(RECORD)).ok()??;
        Some((record.content.files, record.content.checksum))
    };
    one == other || content(one).is_some_and(|found| Some(found) == content(other))
}

pub(super) fn unpacked_usage(image: &Image) -> Result<Usage> {
    Ok(Usage {
        bytes: squashfs::unpacked_size(image)?,
        inodes: image.inode_count().into(),
    })
}

/// Opens the store's copy of a file, which is not evicted while it is open. One that has been deleted
/// or cut short counts as absent.
pub fn find_copy(store: &Store, identity: &FileIdentity) -> Result<Option<File>> {
    let directory = store.copy_path(identity);
    let Some(_entry_lock) = entry::lock(&directory)? else {
        return Ok(None);
    };
    let path = directory.join(COPY);
    let copy = match open_regular(&path) {
        Err(e) if e.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("cannot open {}", path.display()))?,
    };
    if copy.metadata()?.len() != identity.size() {
        return Ok(None);
    }
    rustix::io::retry_on_intr(|| rustix::fs::flock(&copy, FlockOperation::LockShared))?;
    Ok(Some(copy))
}

/// Copies a file once for all callers. Returns `None` if the store has no space for it.
pub fn copy_file(store: &Store, file: &File, identity: &FileIdentity) -> Result<Option<File>> {
    copy_original(
        store,
        &Original::new(file.try_clone()?, identity.clone(), None),
    )
}

pub(super) fn copy_original(store: &Store, original: &Original) -> Result<Option<File>> {
    let identity = original.identity();
    let copy = || -> Result<Option<File>> {
        let _lock = store.lock(&identity.key())?;
        if let Some(copy) = find_copy(store, identity)? {
            return Ok(Some(copy));
        }
        if !evict(
            store,
            Goal::SpaceOrNothing(Usage::of_bytes(identity.size())),
        )?
        .fits
        {
            return Ok(None);
        }
        store.discard(&store.copy_path(identity))?;
        let _entry_lock = staged::publish(vec![write_copy(store, original)?])?;
        find_copy(store, identity)
    };
    match copy().map_err(|error| store.clean_up_after(error)) {
        Err(error) if is_full_disk(&error) => Ok(None),
        other => other,
    }
}

fn write_copy(store: &Store, original: &Original) -> Result<StagedEntry> {
    let (scratch, identity) = (store.scratch()?, original.identity());
    let mut copy = File::create_new(scratch.path().join(COPY))?;
    let (mut buffer, mut checksum) = (vec![0; 4 << 20], flate2::Crc::new());
    for offset in (0..identity.size()).step_by(buffer.len()) {
        let length = (identity.size() - offset).min(buffer.len() as u64);
        let piece = &mut buffer[..length as usize];
        original.read_exact_at(piece, offset)?;
        checksum.update(piece);
        copy.write_all(piece)?;
        start_writeback(copy.as_fd());
    }
    let name = std::fs::read_link(format!("/proc/self/fd/{}", original.file().as_raw_fd()));
    let name = name.unwrap_or_default().display().to_string();
    let checksums = HashMap::from([(copy.metadata()?.ino(), checksum.sum())]);
    StagedEntry::new(
        scratch,
        store.copy_path(identity),
        EntryRecord {
            name,
            ..EntryRecord::default()
        },
        &checksums,
    )
}
