//! Tells which entries containers are based on. Eviction must leave those.

use std::fs;

use anyhow::Result;

use super::listing::CacheEntry;
use crate::store::container::Container;
use crate::store::layout::Area;
use crate::store::{Base, Store};

pub fn is_a_base(store: &Store, entry: &CacheEntry) -> Result<bool> {
    // A rescue renames a container from the first area to the second, so this order misses none.
    for area in [Area::Steps, Area::Containers] {
        for directory in fs::read_dir(store.area(area))? {
            let container = Container::at(directory?.path());
            let is_base = match container.base() {
                Ok(Base::Image(id)) => store.image_path(&id) == entry.path,
                Ok(Base::File { identity, .. }) => store.copy_path(&identity) == entry.path,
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
