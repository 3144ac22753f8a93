//! Unpacks a `.sqsh` that steps keep running from, a part in each of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::cache::damage::plant_sentinels;
use super::cache::evict::{Goal, evict, is_short_of};
use super::cache::partial::{Partial, discard_abandoned};
use super::cache::staged;
use super::disk::{age, make_private_directory, modified, touch};
use super::layout::Area;
use super::space::Usage;
use super::squashfs_cache::{TREE, unpacked_record, unpacked_usage};
use super::walk::count_names;
use super::{ImageId, Store};
use crate::squashfs::{self, FileIdentity, Image};
use crate::sys::writeback::unwritten_bytes;

/// The time between two tries while another step does the work.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The sync of an unpacked tree also waits for what other jobs have written, and cannot be killed. So that
/// it never holds up the end of a step for long, it begins only while the node has no more than this to write.
const MOST_UNWRITTEN: u64 = 1 << 30;

/// How long ago a step first ran from the file. Uses from before the last day may be forgotten.
pub(crate) fn time_in_use(store: &Store, identity: &FileIdentity) -> Result<Duration> {
    let stamp = first_use(store, identity);
    if let Some(time) = modified(&stamp) {
        return Ok(age(time));
    }
    make_private_directory(&store.area(Area::FirstUses))?;
    Ok(touch(&stamp).map(|()| Duration::ZERO)?)
}

fn first_use(store: &Store, identity: &FileIdentity) -> PathBuf {
    (store.area(Area::FirstUses)).join(ImageId::of_file(identity).0)
}

/// Nobody waits for the result, so this does nothing if that would not fit into the store's limits.
pub(crate) fn unpack_in_background(
    store: &Store,
    image: &Image,
    identity: &FileIdentity,
) -> Result<()> {
    let id = ImageId::of_file(identity);
    let path = Partial::path(store, &id.0);
    loop {
        if let Some(mut partial) = Partial::try_open(&path)? {
            let outcome = complete(store, image, &id, &mut partial);
            partial.discard(store)?;
            // A file that has failed, or is evicted later, must earn its place again.
            let _ = fs::remove_file(first_use(store, identity));
            return outcome.and(store.empty_trash());
        } else if store.lease(&id)?.is_some() {
            return Ok(());
        } else if Partial::exists(&path) {
            sleep(RETRY_INTERVAL);
        } else if !begin(store, image, &path)? {
            return Ok(fs::remove_file(first_use(store, identity))?);
        }
    }
}

/// Returns false if the store has no room.
fn begin(store: &Store, image: &Image, path: &Path) -> Result<bool> {
    discard_abandoned(store)?;
    let usage = unpacked_usage(image)?;
    if !evict(store, Goal::SpareSpace(usage))?.fits {
        return Ok(false);
    }
    let prepare = |entry: &Path| plant_sentinels(entry).and(fs::create_dir(entry.join(TREE)));
    let label = image.name().display().to_string();
    Partial::create(store, path, (&label, usage), prepare).map(|()| true)
}

fn complete(store: &Store, image: &Image, id: &ImageId, partial: &mut Partial) -> Result<()> {
    if store.lease(id)?.is_some() {
        return Ok(());
    }
    let (tree, start) = (partial.content().join(TREE), partial.last_checkpoint());
    let names = squashfs::unpack_from(image, &tree, start, |checkpoint| {
        let has_room = !is_short_of(store, Usage::default());
        ensure!(has_room, "the disk has less room than `min_free`");
        partial.record(checkpoint)
    })?;
    ensure!(
        count_names(&tree)? == names,
        "files have been deleted, as by a cleaner"
    );
    while unwritten_bytes() > MOST_UNWRITTEN {
        sleep(RETRY_INTERVAL);
    }
    let entry = partial.stage(store.image_path(id), unpacked_record(image))?;
    staged::publish(vec![entry]).map(drop)
}
