//! Tells which entries containers are based on. Eviction must leave those.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::listing::CacheEntry;
use super::partial::Partial;
use crate::store::container::Container;
use crate::store::layout::Area;
use crate::store::{Base, Store, links};

pub fn is_a_base(store: &Store, entry: &CacheEntry) -> Result<bool> {
    // A linked store may be deleted at any time, and its containers then need nothing.
    let (mut linked, is_apart) = (
        links::of(store.cache_path()),
        store.path() != store.cache_path(),
    );
    Ok(is_a_base_in(store.cache_path(), store, entry)?
        || (is_apart && is_a_base_in(store.path(), store, entry)?)
        || linked.any(|other| is_a_base_in(&other, store, entry).unwrap_or(false)))
}

fn is_a_base_in(containers: &Path, store: &Store, entry: &CacheEntry) -> Result<bool> {
    // A rescue renames a container from the steps' area, and a removal into it, so this order misses none.
    for area in [Area::Steps, Area::Containers, Area::Steps] {
        for directory in fs::read_dir(containers.join(area.name()))? {
            let container = Container::at(directory?.path());
            let is_base = match container.base() {
                Ok(Base::Image(id)) => store.image_path(&id) == entry.path,
                Ok(Base::File { identity, .. }) => [
                    store.copy_path(&identity),
                    Partial::path(store, &identity.key()),
                ]
                .contains(&entry.path),
                Ok(Base::None) => false,
                Err(_) => may_be_base(entry, &container),
            };
            if is_base {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// For a container whose base cannot be read. Only its own record can rule an entry out.
fn may_be_base(entry: &CacheEntry, container: &Container) -> bool {
    let digest = entry.record.as_ref().and_then(|r| r.digest.as_ref());
    match container.record() {
        // It has gone, or the process that is creating it holds its image's lease.
        Ok(None) => false,
        Ok(Some(record)) => digest.is_none() || digest == record.digest.as_ref(),
        Err(_) => container.path().is_dir(),
    }
}
