//! Keeps the store within its limits, by dropping what was used least recently.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use rustix::fs::FlockOperation;
use tracing::warn;

use super::entry::{COPY, Entry, RECORD, age, is_reserved, modified, names_in};
use super::lock::lock_existing;
use super::{Area, Store};

/// Its time is when the store was last found within its limits.
pub(super) const STAMP: &str = "checked";
const CHECK_INTERVAL: Duration = Duration::from_secs(3600);

/// What a pull may write between two looks at the disk.
const HEADROOM: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Disk {
    pub capacity: u64,
    pub free: u64,
}

impl Disk {
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = rustix::fs::statvfs(path)?;
        let [capacity, free] = match found.f_blocks {
            // A tmpfs without a limit, for one.
            0 => [u64::MAX / 2; 2],
            _ => [found.f_blocks, found.f_bavail].map(|n| n.saturating_mul(found.f_frsize)),
        };
        Ok(Self { capacity, free })
    }
}

/// What eviction removes. It never removes an entry in use or under a container.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    /// What the limits ask for, but not the image used last: that would be fetched again at once.
    Limits,
    /// What the limits ask for once this many more bytes have come.
    RoomFor(u64),
    /// The same, but nothing if even an empty store would have no room for them.
    RoomOrNothing(u64),
    Chosen(&'a dyn Fn(&Entry) -> bool),
}

/// What eviction did.
#[derive(Debug, Default)]
pub struct Pruned {
    pub removed: Vec<String>,
    pub bytes: u64,
    /// Those that were due, but are in use or under a container.
    pub kept: Vec<String>,
    /// Whether the limits are met.
    pub fits: bool,
}

impl Store {
    /// Deletes what finished and dead steps have left, and evicts if that may be due. It only
    /// warns of what it cannot do.
    pub fn sweep(&self) {
        let sweep = || -> Result<()> {
            let emptied = self
                .discard_dead_scratch()
                .and_then(|()| self.empty_trash());
            let is_checked =
                modified(&self.path.join(STAMP)).is_some_and(|t| age(t) < CHECK_INTERVAL);
            if !is_checked || self.is_short_of(0) {
                self.evict(Goal::Limits)?;
            }
            emptied
        };
        if let Err(error) = sweep() {
            warn!("{error:#}");
        }
    }

    pub(super) fn evict_after_growth(&self) {
        if let Err(error) = self.evict(Goal::Limits) {
            warn!("{error:#}");
        }
    }

    /// Deletes what failed work has left, and says so if a full disk was the cause.
    pub(super) fn clean_up_after(&self, error: anyhow::Error) -> anyhow::Error {
        let _ = self.empty_trash();
        self.explain_full_disk(error)
    }

    fn is_short_of(&self, bytes: u64) -> bool {
        let wanted = |disk: Disk| self.settings.store.min_free.bytes_of(disk.capacity);
        Disk::of(&self.path).is_ok_and(|disk| disk.free < wanted(disk).saturating_add(bytes))
    }

    pub(super) fn evict(&self, goal: Goal) -> Result<Pruned> {
        // A full disk may have no room for the lock, and the lock only spares double work.
        let _lock = self.lock("evict");
        if self.is_short_of(HEADROOM) {
            let _ = self
                .discard_dead_scratch()
                .and_then(|()| self.empty_trash());
        }
        let pruned = Eviction::new(self).run(goal)?;
        let _ = match goal {
            Goal::Limits if pruned.fits => fs::write(self.path.join(STAMP), "\n"),
            _ => fs::remove_file(self.path.join(STAMP)),
        };
        self.pins().expire();
        if !pruned.removed.is_empty() {
            self.names().retain(|id| self.has_image(id));
            self.empty_trash()?;
        }
        Ok(pruned)
    }
}

/// Evicts while a pull writes, since nothing tells a layer's unpacked size beforehand.
pub(super) struct Room<'a> {
    store: &'a Store,
    is_exhausted: Mutex<bool>,
}

impl<'a> Room<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            is_exhausted: Mutex::new(false),
        }
    }

    /// With nothing left to evict the pull goes on, into the space that is kept free.
    pub fn keep(&self) {
        if let Ok(mut is_exhausted) = self.is_exhausted.lock()
            && !*is_exhausted
            && self.store.is_short_of(HEADROOM)
        {
            let pruned = self.store.evict(Goal::RoomFor(HEADROOM));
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
        let (store, settings) = (self.store, &self.store.settings.store);
        let mut candidates = store.entries(Area::Images)?;
        let layers_of = |image: &Entry| (image.name.clone(), image.layers().to_vec());
        self.images = candidates.iter().map(layers_of).collect();
        candidates.extend(store.entries(Area::Copies)?);
        let newest = candidates.iter().map(|entry| entry.last_use).max();
        let layers = store.entries(Area::Layers)?;
        let size: u64 = candidates.iter().chain(&layers).map(Entry::bytes).sum();
        let needed: HashSet<&String> = self.images.values().flatten().collect();
        let (layers, loose): (Vec<_>, _) =
            layers.into_iter().partition(|l| needed.contains(&l.name));
        let layers: HashMap<&String, &Entry> = layers.iter().map(|l| (&l.name, l)).collect();
        candidates.extend(loose);
        candidates.sort_by_key(|entry| entry.last_use);

        let disk = Disk::of(&store.path)?;
        let incoming = match goal {
            Goal::RoomFor(bytes) | Goal::RoomOrNothing(bytes) => bytes,
            Goal::Limits | Goal::Chosen(_) => 0,
        };
        let max_size = settings.max_size.bytes_of(disk.capacity);
        let min_free = settings.min_free.bytes_of(disk.capacity);
        let excess = u64::max(
            size.saturating_add(incoming).saturating_sub(max_size),
            min_free.saturating_add(incoming).saturating_sub(disk.free),
        );
        if matches!(goal, Goal::RoomOrNothing(_)) && excess > size {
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

    /// Whoever builds on an entry holds it until the result is in its place. So what depends on
    /// the entry can only be told once it is locked.
    fn remove(&mut self, entry: &Entry) -> Result<bool> {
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
            _ => self.store.bases()?.contains(&entry.path),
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
        for name in names_in(&self.store.area(Area::Images))? {
            if !self.images.contains_key(&name)
                && let Some(image) = self.store.entry(Area::Images, name)?
            {
                self.images
                    .insert(image.name.clone(), image.layers().to_vec());
            }
        }
        Ok(self.images.values().any(|layers| layers.contains(layer)))
    }
}

fn is_locked(path: &Path) -> bool {
    let lock = |file| rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive);
    let file = File::options().read(true).write(true).open(path);
    file.is_ok_and(|file| lock(file).is_err())
}
