//! What builds have left in a store, for `pyxis images`.

use std::collections::HashSet;
use std::time::SystemTime;

use anyhow::Result;

use crate::store::Store;
use crate::store::cache::listing::CacheEntry;
use crate::store::cache::record::Built;
use crate::store::layout::Area;

pub struct Inventory {
    /// The ids of the built images.
    pub images: HashSet<String>,
    /// The size of the build cache beyond what images share with it, and its last use.
    pub cache: Option<(u64, SystemTime)>,
}

impl Inventory {
    pub fn of(store: &Store) -> Result<Self> {
        let is_cache = |entry: &CacheEntry| entry.built().is_some_and(|kind| kind != Built::Image);
        let entries = CacheEntry::list(store, Area::Images)?;
        let (cache, images): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_cache);
        let [of_cache, of_images]: [HashSet<_>; 2] =
            [&cache, &images].map(|entries| entries.iter().flat_map(CacheEntry::layers).collect());
        let is_own = |name: &String| of_cache.contains(name) && !of_images.contains(name);
        let layers = CacheEntry::list_where(store, Area::Layers, is_own)?;
        let bytes = cache.iter().chain(&layers).map(CacheEntry::bytes).sum();
        let built = images.iter().filter(|entry| entry.built().is_some());
        Ok(Self {
            images: built.map(|entry| entry.name.clone()).collect(),
            cache: (cache.iter().map(|entry| entry.last_use).max()).map(|time| (bytes, time)),
        })
    }
}
