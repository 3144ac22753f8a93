//! Tells whether a container is one that takes the last of a disk's room.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rustix::fs::{AtFlags, StatxFlags, StatxTimestamp};

use super::space::{DiskSpace, Usage};
use super::walk::for_each_name;

/// The clock of file times lags behind by up to this much.
const CLOCK_LAG: Duration = Duration::from_millis(10);

pub(super) struct Growth {
    start: SystemTime,
    most_free: Usage,
    /// When the disk last had more room than the floor, or else `start`.
    last_above_floor: SystemTime,
    /// What the container took at that time, once that has been worked out.
    size_at_floor: Option<Usage>,
    free_at_measurement: Option<Usage>,
}

#[derive(Default)]
struct Measurement {
    all: Usage,
    /// The files that have been made since the disk was above its floor.
    new: Usage,
    /// The files that have been made in this step, and changed since the disk was above its floor.
    growing: Usage,
}

impl Growth {
    pub fn new(disk: &DiskSpace) -> Self {
        let start = SystemTime::now();
        Self {
            start,
            most_free: disk.free,
            last_above_floor: start,
            size_at_floor: None,
            free_at_measurement: None,
        }
    }

    /// How much `container` has grown, if that is too much of what `disk` was out of at the time `seen`.
    pub fn excess(
        &mut self,
        container: &Path,
        disk: &DiskSpace,
        seen: SystemTime,
    ) -> Result<Option<Usage>> {
        self.most_free = self.most_free.combine(disk.free, u64::max);
        if !disk.is_below_floor() {
            self.last_above_floor = self.start.max(seen - CLOCK_LAG);
            (self.size_at_floor, self.free_at_measurement) = (None, None);
            return Ok(None);
        }
        let tolerated = tolerated(disk);
        let is_unchanged = |before: Usage| tolerated.divided_by(2).covers(before - disk.free);
        if self.free_at_measurement.is_some_and(is_unchanged) {
            return Ok(None);
        }
        self.free_at_measurement = Some(disk.free);
        let found = self.measure(container)?;
        let is_lacking =
            |amount: Usage| amount.combine(disk.floor() - disk.free, u64::min) != Usage::default();
        // One file may have filled the disk between two looks. But a large file that has changed may
        // also be a bystander's log, so it must account for most of the room that has gone.
        let most = (self.most_free - disk.free)
            .divided_by(2)
            .combine(tolerated, u64::max);
        if is_lacking(found.growing - most) {
            return Ok(Some(found.growing));
        }
        let growth = found.all - *self.size_at_floor.get_or_insert(found.all - found.new);
        Ok(is_lacking(growth - tolerated).then_some(growth))
    }

    fn measure(&self, top: &Path) -> Result<Measurement> {
        let time =
            |at: StatxTimestamp| UNIX_EPOCH + Duration::new(at.tv_sec.max(0) as u64, at.tv_nsec);
        let wanted = StatxFlags::BLOCKS | StatxFlags::CTIME | StatxFlags::BTIME;
        let mut total = Measurement::default();
        for_each_name(top, |directory, name| {
            let Ok(found) = rustix::fs::statx(directory, name, AtFlags::SYMLINK_NOFOLLOW, wanted)
            else {
                return;
            };
            let usage = Usage {
                bytes: found.stx_blocks * 512,
                inodes: 1,
            };
            // Where the file system has no time of birth, a file counts as made when the step began.
            let has_birth = found.stx_mask & StatxFlags::BTIME.bits() != 0;
            let born = if has_birth {
                time(found.stx_btime)
            } else {
                self.start
            };
            total.all += usage;
            if has_birth && born >= self.last_above_floor {
                total.new += usage;
            }
            if born >= self.start - CLOCK_LAG && time(found.stx_ctime) >= self.last_above_floor {
                total.growing += usage;
            }
        })?;
        Ok(total)
    }
}

/// How much a container may grow below the floor, such as for its logs. It shrinks with the free
/// room, so that many containers together cannot take it all.
fn tolerated(disk: &DiskSpace) -> Usage {
    let least = Usage {
        inodes: 16,
        ..disk.floor().divided_by(1024)
    };
    let share = disk.floor().combine(disk.free, u64::min).divided_by(8);
    share.combine(least, u64::max)
}
