//! The text of `/proc/PID/mountinfo`.

use std::path::PathBuf;

use crate::config::mount::unescape;

pub struct Mounted {
    pub point: PathBuf,
    pub is_tmpfs: bool,
}

/// The mounts, each after those that it lies on.
pub fn parse(table: &[u8]) -> Vec<Mounted> {
    let line = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        Some(Mounted {
            point: unescape(mount.split(' ').nth(4)?),
            is_tmpfs: file_system.starts_with("tmpfs "),
        })
    };
    let table = String::from_utf8_lossy(table);
    table.lines().filter_map(line).collect()
}
