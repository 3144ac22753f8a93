//! Removes the digest pins that no job needs any more.

use std::collections::HashSet;

use anyhow::Result;

use super::Store;
use super::cache::listing::CacheEntry;
use super::image_directory::ImageDirectory;
use super::layout::Area;

/// For a job that has ended.
pub(crate) fn unpin_job(store: &Store, job: u32) {
    let prefix = format!("{job}.");
    unpin(store, |key| key.starts_with(&prefix));
}

/// For a store that no job's end reaches, as on a login host.
pub(crate) fn unpin_expired(store: &Store) {
    store.pins().expire();
}

/// Removes the pins of the images that the store does not have.
pub(super) fn unpin_absent(store: &Store) -> Result<()> {
    let images = CacheEntry::list(store, Area::Images)?.into_iter();
    let stored: HashSet<_> = images.filter_map(|image| image.record?.digest).collect();
    unpin(store, |key| {
        (store.pins().get(key)).is_none_or(|digest| !stored.contains(&digest))
    });
    Ok(())
}

/// A pin in the shared cache has the same name as in the store of the node that made it.
fn unpin(store: &Store, is_due: impl Fn(&str) -> bool) {
    let keys: Vec<_> = store.pins().keys().filter(|key| is_due(key)).collect();
    if keys.is_empty() {
        return;
    }
    let shared = ImageDirectory::of_caller(&store.settings().store);
    for pins in shared
        .map(|shared| shared.pins())
        .into_iter()
        .chain([store.pins()])
    {
        keys.iter().for_each(|key| pins.remove(key));
    }
}
