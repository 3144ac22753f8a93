//! Unpacks `.sqsh` files in the store.

use std::collections::HashMap;

use anyhow::Result;

use super::cache::entry;
use super::cache::evict::apply_limits;
use super::cache::record::{EntryRecord, RECORD};
use super::cache::room::{make_room, retry_with_room};
use super::cache::staged::{self, StagedEntry};
use super::records::read_json;
use super::space::Usage;
use super::{Base, ImageId, Store};
use crate::progress::Progress;
use crate::squashfs::{self, FileIdentity, Image};

/// The one lower directory of an unpacked file's entry.
pub(super) const TREE: &str = "0";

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
        let tree = scratch.path().join(TREE);
        std::fs::create_dir(&tree)?;
        squashfs::unpack(image, &tree, progress)?;
        let record = unpacked_record(image);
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

pub(super) fn unpacked_record(image: &Image) -> EntryRecord {
    EntryRecord {
        name: image.name().display().to_string(),
        lower_directories: 1,
        ..EntryRecord::default()
    }
}
