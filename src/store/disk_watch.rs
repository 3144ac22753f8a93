//! Watches the store's disk while a container runs. It evicts as the disk fills, and tells when the
//! container is one that takes the last of the room.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rustix::fs::AtFlags;

use super::cache::evict::{Goal, evict};
use super::space::{DiskSpace, Usage};
use super::walk::for_each_name;
use super::{Store, ballast};

/// The disk is looked at often enough for a writer that takes this much in a second.
const FASTEST_WRITER: Usage = Usage {
    bytes: 4 << 30,
    inodes: 200_000,
};
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A container may grow by this part of the floor, such as for its logs, before it is blamed.
const TOLERATED_PART: u64 = 8;

pub(crate) struct DiskWatch {
    container: PathBuf,
    disk: DiskSpace,
    free_after_eviction: Usage,
    /// When the disk last had more room than the floor, or else when the watch began.
    last_above_floor: SystemTime,
    /// What the container took at that time, once that has been worked out.
    size_at_floor: Option<Usage>,
    free_at_measurement: Option<Usage>,
}

impl DiskWatch {
    pub fn new(container: PathBuf) -> io::Result<Self> {
        let disk = DiskSpace::of(&container)?;
        Ok(Self {
            container,
            disk,
            free_after_eviction: disk.free,
            last_above_floor: SystemTime::now(),
            size_at_floor: None,
            free_at_measurement: None,
        })
    }

    pub fn provide_ballast(&self, store: &Path) {
        // Not every file system can set space aside.
        let _ = ballast::provide(store, &self.disk);
    }

    pub fn release_ballast(store: &Path) {
        ballast::release(store);
    }

    /// How long it takes at least until the disk is at its floor.
    pub fn pause(&self) -> Duration {
        let room = self.disk.free - self.disk.floor();
        let time = room.combine(FASTEST_WRITER, |room, rate| {
            room.saturating_mul(1000) / rate
        });
        Duration::from_millis(time.bytes.min(time.inodes)).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// Looks at the disk, and evicts if it has become short of room since the last eviction.
    pub fn check(&mut self, store: &Store) -> io::Result<()> {
        let now = SystemTime::now();
        self.disk = DiskSpace::of(&self.container)?;
        let (lost, floor) = (self.free_after_eviction - self.disk.free, self.disk.floor());
        let is_short = !self
            .disk
            .free
            .covers(self.disk.min_free(&store.settings().store));
        if is_short && !floor.divided_by(TOLERATED_PART).covers(lost) {
            let _ = evict(store, Goal::SpaceFor(floor));
            self.disk = DiskSpace::of(&self.container)?;
            self.free_after_eviction = self.disk.free;
        }
        self.free_after_eviction = self.free_after_eviction.combine(self.disk.free, u64::max);
        if !self.disk.is_below_floor() {
            // The clock of file times lags behind.
            self.last_above_floor = self.last_above_floor.max(now - SHORTEST_PAUSE);
            (self.size_at_floor, self.free_at_measurement) = (None, None);
        }
        Ok(())
    }

    /// How much the container has grown, if that is too much of what the disk is out of.
    pub fn excessive_growth(&mut self) -> Result<Option<Usage>> {
        let (free, floor) = (self.disk.free, self.disk.floor());
        let tolerated = floor.divided_by(TOLERATED_PART);
        let is_unchanged = |before: Usage| tolerated.divided_by(2).covers(before - free);
        if !self.disk.is_below_floor() || self.free_at_measurement.is_some_and(is_unchanged) {
            return Ok(None);
        }
        self.free_at_measurement = Some(free);
        let (size, recent) = measure(&self.container, self.last_above_floor)?;
        let growth = size - *self.size_at_floor.get_or_insert(size - recent);
        let excess = (growth - tolerated).combine(floor - free, u64::min);
        Ok((excess != Usage::default()).then_some(growth))
    }
}

/// The room that a tree takes, and the part of it in files that have changed from `since` on.
fn measure(top: &Path, since: SystemTime) -> Result<(Usage, Usage)> {
    let since = since.duration_since(UNIX_EPOCH)?;
    let since = (since.as_secs() as i64, u64::from(since.subsec_nanos()));
    let (mut all, mut recent) = (Usage::default(), Usage::default());
    for_each_name(top, |directory, name| {
        if let Ok(found) = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            let usage = Usage {
                bytes: found.st_blocks as u64 * 512,
                inodes: 1,
            };
            all += usage;
            if (found.st_ctime, found.st_ctime_nsec) >= since {
                recent += usage;
            }
        }
    })?;
    Ok((all, recent))
}
