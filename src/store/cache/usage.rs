//! How much room a store's images take, and whether eviction could free it.

use std::collections::HashMap;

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
    pub images: Vec<ImageUsage>,
    /// The layers of no image, which a failed pull leaves.
    pub loose: Usage,
}

pub struct ImageUsage {
    pub label: String,
    /// Whether it is in use, or under a container.
    pub is_needed: bool,
    /// A layer that several images have counts for one of them, and for a needed one if there is one.
    pub usage: Usage,
}

impl CacheUsage {
    pub fn of(store: &Store) -> Result<Self> {
        let mut entries = CacheEntry::list(store, Area::Images)?;
        entries.extend(CacheEntry::list(store, Area::Copies)?);
        let is_needed = |entry: &CacheEntry| {
            [RECORD, COPY]
                .iter()
                .any(|file| is_locked(&entry.path.join(file)))
                || is_a_base(store, entry).unwrap_or(true)
        };
        let mut entries = Vec::from_iter(entries.iter().map(|entry| (is_needed(entry), entry)));
        entries.sort_by_key(|&(is_needed, _)| !is_needed);
        let layers = CacheEntry::list(store, Area::Layers)?;
        let mut layers: HashMap<_, _> = layers.iter().map(|l| (&l.name, l.usage())).collect();
        let describe = |(is_needed, entry): (bool, &CacheEntry)| ImageUsage {
            label: entry.label(),
            is_needed,
            usage: entry.usage() + entry.layers().filter_map(|name| layers.remove(name)).sum(),
        };
        Ok(Self {
            images: entries.into_iter().map(describe).collect(),
            loose: layers.into_values().sum(),
        })
    }
}
