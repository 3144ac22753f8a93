//! Writing to disk ahead of a sync.

use std::os::fd::{AsRawFd, BorrowedFd};

/// Starts writing a file's dirty pages, and waits for none. This is only a hint: the sync that
/// follows reports any failure.
pub fn start_writeback(file: BorrowedFd) {
    // SAFETY: the call takes only integers, and the descriptor is open while it is borrowed.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}
