//! The eviction policy: keeps a store within its limits by removing what was used least recently.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use rustix::fs::FlockOperation;
use tracing::warn;

use super::entry::{COPY, RECORD, is_reserved};
use super::listing::CacheEntry;
use crate::store::disk::{DiskSpace, age, modified, touch};
use crate::store::layout::Area;
use crate::store::lock::lock_existing;
use crate::store::{Base, Store};

/// This file's modification time is when the store was last found within its limits.
const STAMP: &str = "checked";
const CHECK_INTERVAL: Duration = Duration::from_secs(3600);

/// How much a pull may write between two checks of the free space.
const HEADROOM: u64 = 4 << 20;

/// What eviction removes. It never removes an entry that is in use or is a container's base.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    /// Meet the limits, but keep the image used last, which would be fetched again at once.
    Limits,
    /// Meet the limits with this many more bytes in the store.
    SpaceFor(u64),
    /// As `SpaceFor`, but remove nothing if the bytes would not even fit into an empty store.
    SpaceOrNothing(u64),
    Chosen(&'a dyn Fn(&CacheEntry) -> bool),
}

/// What eviction did.
#[derive(Debug, Default)]
pub struct Pruned {
    pub removed: Vec<String>,
    pub bytes: u64,
    /// The entries that were due, but are in use or are a container's base.
    pub kept: Vec<String>,
    /// Whether the limits are met.
    pub fits: bool,
}

/// Deletes what finished and dead steps have left, and evicts if that may be due. A failure is
/// only a warning.
pub fn sweep(store: &Store) {
    let emptied = delete_leftovers(store);
    let is_checked = modified(&store.path().join(STAMP)).is_some_and(|t| age(t) < CHECK_INTERVAL);
    if !is_checked || is_short_of(store, 0) {
        apply_limits(store);
    }
    if let Err(error) = emptied {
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
    if is_short_of(store, HEADROOM) {
        let _ = delete_leftovers(store);
    }
    let pruned = Eviction::new(store).run(goal)?;
    let _ = match goal {
        Goal::Limits if pruned.fits => touch(&store.path().join(STAMP)),
        _ => fs::remove_file(store.path().join(STAMP)),
    };
    store.pins().expire();
    if !pruned.removed.is_empty() {
        store.names().retain(|id| store.has_image(id));
        store.empty_trash()?;
    }
    Ok(pruned)
}

fn delete_leftovers(store: &Store) -> Result<()> {
    store.discard_dead_scratch()?;
    store.empty_trash()
}

/// Whether `bytes` more would leave the disk less free space than `min_free`.
fn is_short_of(store: &Store, bytes: u64) -> bool {
    let wanted = |disk: DiskSpace| store.settings().store.min_free.bytes_of(disk.capacity);
    DiskSpace::of(store.path()).is_ok_and(|disk| disk.free < wanted(disk).saturating_add(bytes))
}

/// Evicts while a pull writes, since nothing tells a layer's unpacked size beforehand.
pub struct SpaceGuard<'a> {
    store: &'a Store,
    is_exhausted: Mutex<bool>,
}

impl<'a> SpaceGuard<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            is_exhausted: Mutex::new(false),
        }
    }

    /// Evicts if the disk is short of space. With nothing left to evict, the pull goes on into the
    /// space that `min_free` keeps.
    pub fn ensure_space(&self) {
        if let Ok(mut is_exhausted) = self.is_exhausted.lock()
            && !*is_exhausted
            && is_short_of(self.store, HEADROOM)
        {
            let pruned = evict(self.store, Goal::SpaceFor(HEADROOM));
            *is_exhausted = !pruned.is_ok_and(|pruned| !pruned.removed.is_empty());
        }
    }
}

struct Eviction<'a> {
    store: &'a Store,
    /// The layers of each image that has been seen and is still there.
    images: HashMap<String, Vec<String>>,
    pruned: Pruned,
}

impl<'a> Eviction<'a> {
    fn new(store: &'a Store) -> Self {
        Self {
            store,
            images: HashMap::new(),
            pruned: Pruned::default(),
        }
    }

    fn run(mut self, goal: Goal) -> Result<Pruned> {
        let (store, settings) = (self.store, &self.store.settings().store);
        let mut candidates = CacheEntry::list(store, Area::Images)?;
        let layers_of = |image: &CacheEntry| (image.name.clone(), image.layers().to_vec());
        self.images = candidates.iter().map(layers_of).collect();
        candidates.extend(CacheEntry::list(store, Area::Copies)?);
        let newest = candidates.iter().map(|entry| entry.last_use).max();
        let layers = CacheEntry::list(store, Area::Layers)?;
        let size: u64 = candidates
            .iter()
            .chain(&layers)
            .map(CacheEntry::bytes)
            .sum();
        let needed: HashSet<&String> = self.images.values().flatten().collect();
        let (layers, unneeded): (Vec<_>, _) =
            layers.into_iter().partition(|l| needed.contains(&l.name));
        let layers: HashMap<&String, &CacheEntry> = layers.iter().map(|l| (&l.name, l)).collect();
        candidates.extend(unneeded);
        candidates.sort_by_key(|entry| entry.last_use);

        let disk = DiskSpace::of(store.path())?;
        let incoming = match goal {
            Goal::SpaceFor(bytes) | Goal::SpaceOrNothing(bytes) => bytes,
            Goal::Limits | Goal::Chosen(_) => 0,
        };
        let max_size = settings.max_size.bytes_of(disk.capacity);
        let min_free = settings.min_free.bytes_of(disk.capacity);
        let excess = u64::max(
            size.saturating_add(incoming).saturating_sub(max_size),
            min_free.saturating_add(incoming).saturating_sub(disk.free),
        );
        if matches!(goal, Goal::SpaceOrNothing(_)) && excess > size {
            return Ok(self.pruned);
        }
        for entry in &candidates {
            let is_stale = settings
                .max_idle()
                .is_some_and(|max| age(entry.last_use) > max);
            let is_due = match goal {
                Goal::Chosen(is_chosen) => is_chosen(entry),
                Goal::Limits if Some(entry.last_use) == newest => is_stale,
                _ => is_stale || self.pruned.bytes < excess,
            };
            if !is_due {
                continue;
            } else if !self.remove(entry)? {
                self.pruned.kept.push(entry.label().to_owned());
                continue;
            }
            self.pruned.removed.push(entry.label().to_owned());
            for layer in entry.layers().iter().filter_map(|name| layers.get(name)) {
                self.remove(layer)?;
            }
        }
        self.pruned.fits = self.pruned.bytes >= excess;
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
            _ => is_a_base(self.store, &entry.path)?,
        };
        if is_needed {
            return Ok(false);
        }
        self.store.discard(&entry.path)?;
        // After a power cut, an entry must not be back without its files or its layers.
        File::open(self.store.area(entry.area))?.sync_all()?;
        self.images.remove(&entry.name);
        self.pruned.bytes += entry.bytes();
        Ok(true)
    }

    fn is_in_an_image(&mut self, layer: &String) -> Result<bool> {
        let is_new = |name: &String| !self.images.contains_key(name);
        for image in CacheEntry::list_where(self.store, Area::Images, is_new)? {
            self.images
                .insert(image.name.clone(), image.layers().to_vec());
        }
        Ok(self.images.values().any(|layers| layers.contains(layer)))
    }
}

/// Whether any container has `entry` as its base.
fn is_a_base(store: &Store, entry: &Path) -> Result<bool> {
    // A rescue renames a container from the first area to the second, so this order misses none.
    for area in [Area::Steps, Area::Containers] {
        for container in fs::read_dir(store.area(area))? {
            let base = match Base::read(&container?.path()) {
                Ok(Base::Image(id)) => store.image_path(&id),
                Ok(Base::File { identity, .. }) => store.copy_path(&identity),
                Ok(Base::None) | Err(_) => continue,
            };
            if base == entry {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn is_locked(path: &Path) -> bool {
    let lock = |file| rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive);
    let file = File::options().read(true).write(true).open(path);
    file.is_ok_and(|file| lock(file).is_err())
}
