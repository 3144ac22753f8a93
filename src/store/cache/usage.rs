//! How much room a store's images take, by whether eviction could free it.

use std::collections::HashSet;

use anyhow::Result;

use super::bases::is_a_base;
use super::evict::is_locked;
use super::listing::CacheEntry;
use super::record::{COPY, RECORD};
use crate::store::Store;
use crate::store::layout::Area;
use crate::store::space::Usage;

#[derive(Default)]
pub struct CacheUsage {
    /// The images that are in use or under a container, with their layers.
    pub needed: Usage,
    pub unused: Usage,
    /// The layers of no image, which a failed pull leaves.
    pub loose: Usage,
}

impl CacheUsage {
    pub fn of(store: &Store) -> Result<Self> {
        let mut images = CacheEntry::list(store, Area::Images)?;
        images.extend(CacheEntry::list(store, Area::Copies)?);
        let is_needed = |entry: &CacheEntry| {
            [RECORD, COPY]
                .iter()
                .any(|file| is_locked(&entry.path.join(file)))
                || is_a_base(store, entry).unwrap_or(true)
        };
        let (needed, unused): (Vec<_>, Vec<_>) = images.into_iter().partition(is_needed);
        let [of_needed, of_unused]: [HashSet<_>; 2] =
            [&needed, &unused].map(|images| images.iter().flat_map(CacheEntry::layers).collect());
        let mut usage = Self {
            needed: needed.iter().map(CacheEntry::usage).sum(),
            unused: unused.iter().map(CacheEntry::usage).sum(),
            loose: Usage::default(),
        };
        for layer in CacheEntry::list(store, Area::Layers)? {
            *match &layer.name {
                name if of_needed.contains(name) => &mut usage.needed,
                name if of_unused.contains(name) => &mut usage.unused,
                _ => &mut usage.loose,
            } += layer.usage();
        }
        Ok(usage)
    }
}
