//! Leases, with which the owner of a file on a local disk makes its writers wait.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

/// `libc` lacks it.
const F_SETSIG: c_int = 10;

/// Makes whoever opens the file for writing wait, for `fs.lease-break-time` at most. The kernel
/// refuses if the file is another user's, is open for writing, or is on a file server. Returns whether it
/// has agreed.
pub(crate) fn hold_off_writers(file: BorrowedFd) -> bool {
    // A writer's arrival is signalled, by default with SIGIO, which would end this process.
    control(file, F_SETSIG, libc::SIGURG);
    control(file, libc::F_SETLEASE, libc::F_RDLCK) == 0
}

/// Whether a writer has come since [`hold_off_writers`] succeeded, or the writers have been admitted.
pub(crate) fn is_broken(file: BorrowedFd) -> bool {
    control(file, libc::F_GETLEASE, 0) != libc::F_RDLCK
}

/// Undoes [`hold_off_writers`], through any copy of its descriptor.
pub(crate) fn admit_writers(file: BorrowedFd) {
    control(file, libc::F_SETLEASE, libc::F_UNLCK);
}

fn control(file: BorrowedFd, command: c_int, value: c_int) -> c_int {
    // SAFETY: these commands take only integers, and the descriptor is open while it is borrowed.
    unsafe { libc::fcntl(file.as_raw_fd(), command, value) }
}
