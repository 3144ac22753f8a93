//! The room on a file system. A disk is full when it runs out of bytes or of inodes.

use std::io;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::location::is_on_network;
use crate::config::store::StoreSettings;

/// The most that [`DiskSpace::floor`] asks for.
const LARGEST_FLOOR: Usage = Usage {
    bytes: 1 << 30,
    inodes: 1 << 14,
};

/// An amount of room. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

impl Usage {
    pub const fn of_bytes(bytes: u64) -> Self {
        Self { bytes, inodes: 0 }
    }

    /// Whether this is at least `other`, in bytes and in inodes.
    pub fn covers(self, other: Self) -> bool {
        other - self == Self::default()
    }

    pub fn divided_by(self, divisor: u64) -> Self {
        self.combine(self, |amount, _| amount / divisor)
    }

    pub fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: operation(self.bytes, other.bytes),
            inodes: operation(self.inodes, other.inodes),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Self::add)
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DiskSpace {
    pub capacity: Usage,
    pub free: Usage,
}

impl DiskSpace {
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = rustix::fs::statvfs(path)?;
        // A file system reports a total of zero for what it does not limit, as Btrfs does for inodes.
        let scaled = |total: u64, free: u64, unit: u64| match total {
            0 => [u64::MAX / 2; 2],
            _ => [total, free].map(|count| count.saturating_mul(unit)),
        };
        let bytes = scaled(found.f_blocks, found.f_bavail, found.f_frsize);
        // Some file servers report the files that they hold, and none free.
        let is_only_count = found.f_favail == 0 && is_on_network(path);
        let inodes = scaled(
            if is_only_count { 0 } else { found.f_files },
            found.f_favail,
            1,
        );
        let [capacity, free] = [0, 1].map(|index| Usage {
            bytes: bytes[index],
            inodes: inodes[index],
        });
        Ok(Self { capacity, free })
    }

    /// What eviction keeps free: `min_free`, and the same share of the inodes.
    pub fn min_free(&self, settings: &StoreSettings) -> Usage {
        let Usage { bytes, inodes } = self.capacity;
        let wanted = settings.min_free.bytes_of(bytes);
        let share = u128::from(inodes) * u128::from(wanted.min(bytes)) / u128::from(bytes.max(1));
        let wanted = Usage {
            bytes: wanted,
            inodes: share as u64,
        };
        wanted.combine(self.floor(), u64::max)
    }

    /// What is left to the node's own daemons, whatever the settings say.
    pub fn floor(&self) -> Usage {
        (self.capacity.divided_by(20)).combine(LARGEST_FLOOR, u64::min)
    }

    pub fn is_below_floor(&self) -> bool {
        !self.free.covers(self.floor())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inodes_are_kept_free_in_the_same_share_as_bytes() {
        let usage = |bytes, inodes| Usage { bytes, inodes };
        for (capacity, setting, min_free, floor) in [
            (usage(4000, 200), "25%", usage(1000, 50), usage(200, 10)),
            (usage(4000, 200), "400", usage(400, 20), usage(200, 10)),
            (usage(4000, 200), "0", usage(200, 10), usage(200, 10)),
            (usage(1 << 40, 1 << 26), "0", LARGEST_FLOOR, LARGEST_FLOOR),
        ] {
            let settings = StoreSettings {
                min_free: setting.parse().unwrap(),
                ..StoreSettings::default()
            };
            let free = capacity;
            let disk = DiskSpace { capacity, free };
            assert_eq!((disk.min_free(&settings), disk.floor()), (min_free, floor));
        }
    }
}
