//! The eviction policy: keeps a store within its limits by removing what was used least recently.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rustix::fs::FlockOperation;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::bases::is_a_base;
use super::entry::is_reserved;
use super::listing::CacheEntry;
use super::record::{COPY, RECORD};
use crate::config::store::days;
use crate::store::disk::{age, modified, remove_where, touch};
use crate::store::image_directory::renew_holds;
use crate::store::layout::Area;
use crate::store::leftovers::delete_leftovers;
use crate::store::lock::lock_existing;
use crate::store::space::{DiskSpace, Usage};
use crate::store::{Store, ballast};

/// This file's modification time is when the store was last found within its limits.
const STAMP: &str = "checked";
const CHECK_INTERVAL: Duration = Duration::from_secs(3600);

/// What eviction removes. It never removes an entry that is in use or is a container's base.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    /// Meet the limits, but keep the image used last, which would be fetched again at once.
    Limits,
    /// Meet the limits with this much more in the store.
    SpaceFor(Usage),
    /// As `SpaceFor`, but remove nothing if that would not even fit into an empty store.
    SpaceOrNothing(Usage),
    /// As `SpaceOrNothing`, for an entry that nobody waits for: it displaces none that is in daily use.
    SpareSpace(Usage),
    Chosen(&'a dyn Fn(&CacheEntry) -> bool),
}

impl Goal<'_> {
    fn incoming(self) -> Usage {
        match self {
            Self::SpaceFor(usage) | Self::SpaceOrNothing(usage) | Self::SpareSpace(usage) => usage,
            Self::Limits | Self::Chosen(_) => Usage::default(),
        }
    }
}

/// What eviction did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pruned {
    pub removed: Vec<String>,
    pub bytes: u64,
    /// The entries that were due, but are in use or are a container's base.
    pub kept: Vec<String>,
    /// Whether the limits are met.
    pub fits: bool,
}

impl Pruned {
    pub(crate) fn include(&mut self, other: Self) {
        self.removed.extend(other.removed);
        self.kept.extend(other.kept);
        self.bytes += other.bytes;
    }
}

/// Deletes what finished and dead steps have left, and evicts if that may be due. A failure is
/// only a warning.
pub fn sweep(store: &Store) {
    let is_checked =
        modified(&store.cache_path().join(STAMP)).is_some_and(|t| age(t) < CHECK_INTERVAL);
    if !is_checked || is_short_of(store, Usage::default()) {
        apply_limits(store);
        ballast::release_if_full(store.path());
        renew_holds(&store.settings().store);
    }
    // This may take long, so it comes last: nothing may be created once a site's epilog deletes the store.
    if let Err(error) = delete_leftovers(store) {
        warn!("{error:#}");
    }
}

/// Evicts what the limits ask for. A failure is only a warning.
pub fn apply_limits(store: &Store) {
    if let Err(error) = evict(store, Goal::Limits) {
        warn!("{error:#}");
    }
}

pub fn evict(store: &Store, goal: Goal) -> Result<Pruned> {
    // The lock only avoids double work, and a full disk may have no space for its file.
    let _lock = store.lock("evict");
    if is_short_of(store, goal.incoming()) {
        let _ = delete_leftovers(store);
    }
    let pruned = Eviction::new(store).run(goal)?;
    let _ = match goal {
        Goal::Limits if pruned.fits => touch(&store.cache_path().join(STAMP)),
        _ => fs::remove_file(store.cache_path().join(STAMP)),
    };
    store.pins().expire();
    remove_where(&store.area(Area::Locations), |_, age| age > days(90));
    remove_where(&store.area(Area::FirstUses), |_, age| age > days(1));
    if !pruned.removed.is_empty() {
        store.names().retain(|id| store.has_image(id));
        store.empty_trash()?;
    }
    Ok(pruned)
}

/// Whether `incoming` would leave the disk less room than `min_free`.
pub fn is_short_of(store: &Store, incoming: Usage) -> bool {
    let wanted = |disk: DiskSpace| disk.min_free(&store.settings().store) + incoming;
    DiskSpace::of(store.cache_path()).is_ok_and(|disk| !disk.free.covers(wanted(disk)))
}

struct Eviction<'a> {
    store: &'a Store,
    /// The layers of each image that has been seen and is still there.
    images: HashMap<String, Vec<String>>,
    freed: Usage,
    pruned: Pruned,
}

impl<'a> Eviction<'a> {
    fn new(store: &'a Store) -> Self {
        Self {
            store,
            images: HashMap::new(),
            freed: Usage::default(),
            pruned: Pruned::default(),
        }
    }

    fn run(mut self, goal: Goal) -> Result<Pruned> {
        let (store, settings) = (self.store, &self.store.settings().store);
        let mut candidates = CacheEntry::list(store, Area::Images)?;
        let layers_of =
            |image: &CacheEntry| (image.name.clone(), image.layers().cloned().collect());
        self.images = candidates.iter().map(layers_of).collect();
        candidates.extend(CacheEntry::list(store, Area::Copies)?);
        let newest = candidates.iter().map(|entry| entry.last_use).max();
        if store.area(Area::Partial).exists() {
            candidates.extend(CacheEntry::list(store, Area::Partial)?);
        }
        let layers = CacheEntry::list(store, Area::Layers)?;
        let all = candidates.iter().chain(&layers);
        let size: Usage = all.map(CacheEntry::usage).sum();
        let needed: HashSet<&String> = self.images.values().flatten().collect();
        let (layers, unneeded): (Vec<_>, _) =
            layers.into_iter().partition(|l| needed.contains(&l.name));
        let layers: HashMap<&String, &CacheEntry> = layers.iter().map(|l| (&l.name, l)).collect();
        candidates.extend(unneeded);
        candidates.sort_by_key(|entry| entry.last_use);

        let (disk, incoming) = (DiskSpace::of(store.cache_path())?, goal.incoming());
        let max_size = settings.max_size.bytes_of(disk.capacity.bytes);
        let over_size = Usage::of_bytes((size + incoming).bytes.saturating_sub(max_size));
        let excess = (disk.min_free(settings) + incoming - disk.free).combine(over_size, u64::max);
        let mut removable = size;
        if let Goal::SpareSpace(_) = goal {
            candidates.retain(|entry| age(entry.last_use) > days(1));
            let own_layers = candidates.iter().flat_map(CacheEntry::layers);
            let own_layers = own_layers.filter_map(|name| layers.get(name).copied());
            removable = (candidates.iter().chain(own_layers))
                .map(CacheEntry::usage)
                .sum();
        }
        if matches!(goal, Goal::SpaceOrNothing(_) | Goal::SpareSpace(_))
            && !removable.covers(excess)
        {
            return Ok(self.pruned);
        }
        for entry in &candidates {
            let is_stale = settings
                .max_idle()
                .is_some_and(|max| age(entry.last_use) > max);
            let is_due = match goal {
                Goal::Chosen(is_chosen) => is_chosen(entry),
                Goal::Limits if Some(entry.last_use) == newest => is_stale,
                _ => is_stale || !self.freed.covers(excess),
            };
            if !is_due {
                continue;
            } else if !self.remove(entry)? {
                self.pruned.kept.push(entry.label());
                continue;
            }
            self.pruned.removed.push(entry.label());
            for layer in entry.layers().filter_map(|name| layers.get(name)) {
                self.remove(layer)?;
            }
        }
        self.pruned.bytes = self.freed.bytes;
        self.pruned.fits = self.freed.covers(excess);
        Ok(self.pruned)
    }

    /// Returns whether the entry was removed. A process that builds on an entry keeps its shared
    /// lock until the result is in place, so this looks for dependents only under the exclusive lock.
    fn remove(&mut self, entry: &CacheEntry) -> Result<bool> {
        let record = entry.path.join(RECORD);
        let lock = match record.exists() {
            true => Some(lock_existing(
                &record,
                FlockOperation::NonBlockingLockExclusive,
            )?),
            false if entry.record.is_some() => return Ok(false),
            false => None,
        };
        if matches!(lock, Some(None)) || modified(&record).is_some_and(is_reserved) {
            return Ok(false);
        }
        let is_needed = match entry.area {
            Area::Copies if is_locked(&entry.path.join(COPY)) => true,
            Area::Layers => self.is_in_an_image(&entry.name)?,
            _ => is_a_base(self.store, entry)?,
        };
        if is_needed {
            return Ok(false);
        }
        self.store.discard(&entry.path)?;
        drop(lock);
        // After a power cut, an entry must not be back without its files or its layers.
        File::open(self.store.area(entry.area))?.sync_all()?;
        self.images.remove(&entry.name);
        self.freed += entry.usage();
        Ok(true)
    }

    fn is_in_an_image(&mut self, layer: &String) -> Result<bool> {
        let is_new = |name: &String| !self.images.contains_key(name);
        for image in CacheEntry::list_where(self.store, Area::Images, is_new)? {
            self.images
                .insert(image.name.clone(), image.layers().cloned().collect());
        }
        Ok(self.images.values().any(|layers| layers.contains(layer)))
    }
}

pub(super) fn is_locked(path: &Path) -> bool {
    let lock = |file| rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive);
    let file = File::options().read(true).write(true).open(path);
    file.is_ok_and(|file| lock(file).is_err())
}
