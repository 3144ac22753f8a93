//! The cgroups that this process is in.

use std::path::{Path, PathBuf};

pub const MOUNT_POINT: &str = "/sys/fs/cgroup";

/// Where cgroup v2 says `max`, v1 gives a number above this one.
const UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// A process's cgroup in one hierarchy.
pub struct Membership {
    pub version: Version,
    /// Where the hierarchy is mounted.
    pub hierarchy: PathBuf,
    /// Relative to `hierarchy`.
    pub path: PathBuf,
}

impl Membership {
    pub fn of_self() -> Vec<Self> {
        Self::parse(&std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
    }

    /// Takes the text of `/proc/PID/cgroup`. It leaves out the hierarchies that have no controller, and
    /// the cgroups outside the reader's cgroup namespace.
    pub fn parse(table: &str) -> Vec<Self> {
        let line = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let is_listed = !controllers.starts_with("name=") && !path.starts_with("..");
            let (version, hierarchy) = match controllers {
                "" => (Version::V2, PathBuf::from(MOUNT_POINT)),
                _ => (Version::V1, Path::new(MOUNT_POINT).join(controllers)),
            };
            let path = path.into();
            is_listed.then_some(Self {
                version,
                hierarchy,
                path,
            })
        };
        let mut memberships: Vec<_> = table.lines().filter_map(line).collect();
        // Beside v1's controllers, the v2 hierarchy has none and is mounted elsewhere.
        if memberships.iter().any(|found| found.version == Version::V1) {
            memberships.retain(|found| found.version == Version::V1);
        }
        memberships
    }
}

/// The lowest memory limit, in bytes, of this process's cgroup and of those above it.
pub fn memory_limit() -> Option<u64> {
    let lowest = |membership: Membership| {
        let name = match membership.version {
            Version::V1 if membership.hierarchy.ends_with("memory") => "memory.limit_in_bytes",
            Version::V1 => return None,
            Version::V2 => "memory.max",
        };
        let limit = |cgroup: &Path| {
            let text =
                std::fs::read_to_string(membership.hierarchy.join(cgroup).join(name)).ok()?;
            text.trim_end()
                .parse()
                .ok()
                .filter(|&bytes| bytes < UNLIMITED)
        };
        membership.path.ancestors().filter_map(limit).min()
    };
    Membership::of_self().into_iter().find_map(lowest)
}
