//! Closing the descriptors that a new process has inherited.

use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Closing {
    Now,
    OnExec,
}

/// Points the standard three at `/dev/null`, and closes the rest but for `kept`.
///
/// # Safety
///
/// Nothing may use or drop one of the others afterwards.
pub(super) unsafe fn close_all_but(kept: &[BorrowedFd]) -> io::Result<()> {
    let null = rustix::fs::open("/dev/null", OFlags::RDWR, Mode::empty())?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    drop(null);
    let mut first = 3;
    loop {
        let next = kept
            .iter()
            .map(AsRawFd::as_raw_fd)
            .filter(|&fd| fd >= first)
            .min();
        // SAFETY: by the caller's promise.
        unsafe { close_range(first..=next.map_or(RawFd::MAX, |fd| fd - 1), Closing::Now) };
        match next {
            Some(fd) => first = fd + 1,
            None => return Ok(()),
        }
    }
}

/// # Safety
///
/// For [`Closing::Now`], nothing may use or drop a descriptor of `range` afterwards.
pub(super) unsafe fn close_range(range: RangeInclusive<RawFd>, when: Closing) {
    let flag = match when {
        Closing::Now => 0,
        Closing::OnExec => libc::CLOSE_RANGE_CLOEXEC,
    };
    // SAFETY: by the caller's promise.
    if unsafe { libc::syscall(libc::SYS_close_range, *range.start(), *range.end(), flag) } == 0 {
        return;
    }
    // Before Linux 5.11 there is no such call, or no such flag.
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    for fd in range.take_while(|&fd| fd < limit.min(1 << 17) as RawFd) {
        // SAFETY: as above; a number that is not open gives EBADF.
        unsafe {
            match when {
                Closing::Now => libc::close(fd),
                Closing::OnExec => libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC),
            }
        };
    }
}
