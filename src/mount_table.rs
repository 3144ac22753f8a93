//! The text of `/proc/PID/mountinfo`.

use std::io;
use std::path::PathBuf;

use rustix::fs::{Dev, makedev};

use crate::config::mount::unescape;

pub struct Mounted {
    pub device: Dev,
    pub point: PathBuf,
    /// The file system's type, such as `tmpfs`.
    pub kind: String,
}

/// This process's mounts.
pub fn read() -> io::Result<Vec<Mounted>> {
    Ok(parse(&std::fs::read("/proc/self/mountinfo")?))
}

pub fn parse(table: &[u8]) -> Vec<Mounted> {
    let line = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut fields = mount.split(' ');
        let (major, minor) = fields.nth(2)?.split_once(':')?;
        Some(Mounted {
            device: makedev(major.parse().ok()?, minor.parse().ok()?),
            point: unescape(fields.nth(1)?),
            kind: file_system.split(' ').next()?.to_owned(),
        })
    };
    let table = String::from_utf8_lossy(table);
    table.lines().filter_map(line).collect()
}
