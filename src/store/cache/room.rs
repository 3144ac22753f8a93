//! Makes room for work that fills the store, and stops that work before the disk is full.

use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::Result;

use super::evict::{Goal, evict, is_short_of};
use super::listing::CacheEntry;
use crate::store::Store;
use crate::store::disk::is_full_disk;
use crate::store::space::{DiskSpace, Usage};

/// How much a pull may write between two checks of the free space.
const HEADROOM: Usage = Usage {
    bytes: 4 << 20,
    inodes: 256,
};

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

    /// Evicts if the disk is short of room. With nothing left to evict, the pull goes on into the
    /// room that `min_free` keeps, down to the floor.
    pub fn ensure_space(&self) -> io::Result<()> {
        if let Ok(mut is_exhausted) = self.is_exhausted.lock()
            && !*is_exhausted
            && is_short_of(self.store, HEADROOM)
        {
            let pruned = evict(self.store, Goal::SpaceFor(HEADROOM));
            *is_exhausted = !pruned.is_ok_and(|pruned| !pruned.removed.is_empty());
        }
        check_floor(self.store, Usage::default())
    }
}

/// Evicts for `incoming`. If that frees too little, the work may still fit above the floor.
pub fn make_room(store: &Store, incoming: Usage) -> io::Result<()> {
    let _ = evict(store, Goal::SpaceFor(incoming));
    check_floor(store, incoming)
}

fn check_floor(store: &Store, incoming: Usage) -> io::Result<()> {
    let disk = DiskSpace::of(store.cache_path())?;
    let lacking = match disk.floor() + incoming - disk.free {
        Usage { bytes: 1.., .. } => "space",
        Usage { inodes: 1.., .. } => "inodes",
        _ => return Ok(()),
    };
    let problem = format!("it would leave the node too little free {lacking}");
    Err(io::Error::new(ErrorKind::StorageFull, problem))
}

/// If `work` fails for lack of room, this evicts all that has not been used since it began, and runs
/// it again. A quota does not show in the disk's free space, and gives no other warning.
pub fn retry_with_room<T>(store: &Store, work: impl Fn() -> Result<T>) -> Result<T> {
    let start = SystemTime::now();
    let has_evicted = || {
        let _ = store.empty_trash();
        let is_older = |entry: &CacheEntry| entry.last_use < start;
        evict(store, Goal::Chosen(&is_older)).is_ok_and(|pruned| !pruned.removed.is_empty())
    };
    match work() {
        Err(error) if is_full_disk(&error) && has_evicted() => work(),
        other => other,
    }
}
