//! Writing to disk ahead of a sync.

use std::os::fd::{AsRawFd, BorrowedFd};

/// Starts writing a file's dirty pages, and waits for none. This is only a hint: the sync that
/// follows reports any failure.
pub fn start_writeback(file: BorrowedFd) {
    // SAFETY: the call takes only integers, and the descriptor is open while it is borrowed.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// How much of the page cache has yet to reach a disk or a file server.
pub(crate) fn unwritten_bytes() -> u64 {
    let counts = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = |line: &str| match line.split_once(':')? {
        ("Dirty" | "Writeback", count) => count.trim_matches([' ', 'k', 'B']).parse::<u64>().ok(),
        _ => None,
    };
    counts.lines().filter_map(kibibytes).sum::<u64>() << 10
}
