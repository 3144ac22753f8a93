//! Watches the store's disk while a container runs, and evicts as it fills.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::cache::evict::{Goal, evict};
use super::growth::Growth;
use super::space::{DiskSpace, Usage};
use super::{Store, ballast};

/// The disk is looked at often enough for a writer that takes this much in a second.
const FASTEST_WRITER: Usage = Usage {
    bytes: 4 << 30,
    inodes: 200_000,
};
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// After this the watch goes on beside the eviction, since the container does not wait for it.
const TIME_FOR_EVICTION: Duration = Duration::from_secs(1);

pub(crate) struct DiskWatch {
    container: PathBuf,
    disk: DiskSpace,
    seen: SystemTime,
    free_after_eviction: Usage,
    /// It hangs up when the last eviction has ended.
    eviction: Option<Receiver<()>>,
    growth: Growth,
}

impl DiskWatch {
    pub fn new(container: PathBuf) -> io::Result<Self> {
        let (seen, disk) = (SystemTime::now(), DiskSpace::of(&container)?);
        Ok(Self {
            container,
            disk,
            seen,
            free_after_eviction: disk.free,
            eviction: None,
            growth: Growth::new(&disk),
        })
    }

    pub fn provide_ballast(&self, store: &Path) {
        // Not every file system can set space aside.
        let _ = ballast::provide(store, &self.disk);
    }

    /// Call this once the container writes no more, or if it is not the one that fills the disk.
    pub fn release_ballast_if_full(store: &Path) {
        ballast::release_if_full(store);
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
        self.look()?;
        let (lost, floor) = (self.free_after_eviction - self.disk.free, self.disk.floor());
        let is_short = !self
            .disk
            .free
            .covers(self.disk.min_free(&store.settings().store));
        if is_short && !floor.divided_by(8).covers(lost) && !self.is_evicting_after(Duration::ZERO)
        {
            let ((running, ended), store) = (channel(), store.clone());
            thread::Builder::new().spawn(move || {
                let _ = evict(&store, Goal::SpaceFor(floor));
                drop(running);
            })?;
            self.eviction = Some(ended);
            self.is_evicting_after(TIME_FOR_EVICTION);
            self.look()?;
            self.free_after_eviction = self.disk.free;
        }
        self.free_after_eviction = self.free_after_eviction.combine(self.disk.free, u64::max);
        Ok(())
    }

    /// How much the container has grown, if that is too much of what the disk is out of.
    pub fn excessive_growth(&mut self) -> Result<Option<Usage>> {
        self.growth.excess(&self.container, &self.disk, self.seen)
    }

    pub fn is_below_floor(&self) -> bool {
        self.disk.is_below_floor()
    }

    fn look(&mut self) -> io::Result<()> {
        (self.seen, self.disk) = (SystemTime::now(), DiskSpace::of(&self.container)?);
        Ok(())
    }

    fn is_evicting_after(&self, wait: Duration) -> bool {
        (self.eviction.as_ref())
            .is_some_and(|ended| ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout))
    }
}
