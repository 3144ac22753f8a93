//! Forking, waiting, and ending without clean-up.

use std::ffi::CStr;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, WaitOptions};

use super::descriptors::{Closing, close_all_but, close_range};
use super::signals::ignore_checkpoint_signals;

/// A forked copy of this process. Dropping it kills and reaps it.
pub struct Fork(Pid);

impl Fork {
    /// Runs `work` in a child that then exits.
    ///
    /// Another thread's locks stay locked in the child, so if the process has threads, `work`
    /// must take no lock but those of glibc's allocator, which `fork` resets.
    pub fn run(work: impl FnOnce()) -> io::Result<Self> {
        // SAFETY: the child runs only `work`, under the rule above, and leaves by `_exit`, so it
        // never returns or unwinds into the parent's frames.
        match unsafe { fork() }? {
            Some(child) => Ok(Self(child)),
            None => exit_now(catch_unwind(AssertUnwindSafe(work)).is_err().into()),
        }
    }

    pub fn pid(&self) -> Pid {
        self.0
    }
}

impl Drop for Fork {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, rustix::process::Signal::KILL);
        reap(self.0);
    }
}

/// A forked copy of this process that is nobody's child, and that takes no signal but SIGKILL and SIGSTOP.
/// Dropping this reaps the process in between, and leaves the orphan running.
pub struct Orphan(Pid);

impl Orphan {
    /// Runs `work` as [`Fork::run`] does. It may use no descriptor of the caller's but those in `kept`,
    /// since the others are closed.
    pub fn run(name: &CStr, kept: &[BorrowedFd], work: impl FnOnce()) -> io::Result<Self> {
        let parent = Fork::run(|| Self::run_from_child(name, kept, work))?;
        Ok(Self(ManuallyDrop::new(parent).0))
    }

    /// The same with one fork less, for a caller that is itself a child and is about to end.
    pub fn run_from_child(name: &CStr, kept: &[BorrowedFd], work: impl FnOnce()) {
        let _ = SigSet::all().thread_set_mask();
        std::mem::forget(Fork::run(|| {
            let _ = rustix::thread::set_name(name);
            // SAFETY: this process leaves by `_exit`, so it drops no owner of a descriptor, and
            // `work` uses none of those that are closed.
            if unsafe { close_all_but(kept) }.is_ok() {
                work();
            }
        }));
    }
}

impl Drop for Orphan {
    fn drop(&mut self) {
        reap(self.0);
    }
}

/// Returns the child's id in the parent, and `None` in the child.
///
/// # Safety
///
/// The child has only the calling thread, and must not use what another thread was changing.
pub(super) unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: by the caller's promise.
    Ok(Pid::from_raw(Errno::result(unsafe { libc::fork() })?))
}

fn reap(child: Pid) {
    let _ = retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
}

/// Goes on as an orphan in a session of its own, with no descriptors but the standard three, and
/// outlasting the signals that jobs checkpoint on. The caller's process exits.
/// Call this before any thread is started or any file is opened.
pub fn become_daemon() -> io::Result<()> {
    ignore_checkpoint_signals();
    // SAFETY: with one thread, the child is a whole copy of the process.
    if unsafe { fork() }?.is_some() {
        exit_now(0);
    }
    rustix::process::setsid()?;
    SigSet::empty().thread_set_mask()?;
    // SAFETY: no code of this process owns a descriptor yet.
    unsafe { close_range(3..=RawFd::MAX, Closing::Now) };
    Ok(())
}

/// Ends the process without running exit handlers, which in a forked child are the parent's.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Waits for a process that need not be a child. Returns false if the deadline came first.
pub fn wait_for_exit(pid: Pid, deadline: Option<Instant>) -> bool {
    let left = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    match rustix::process::pidfd_open(pid, PidfdFlags::empty()) {
        Ok(process) => retry_on_intr(|| {
            let timeout = left().and_then(|left| Timespec::try_from(left).ok());
            let mut watched = [PollFd::new(&process, PollFlags::IN)];
            rustix::event::poll(&mut watched, timeout.as_ref())
        })
        .is_ok_and(|ready| ready > 0),
        Err(rustix::io::Errno::SRCH) => true,
        // Before Linux 5.3 there is nothing to wait on. A zombie has no namespaces.
        Err(_) => loop {
            if std::fs::metadata(format!("/proc/{pid}/ns/mnt")).is_err() {
                return true;
            } else if left().is_some_and(|left| left.is_zero()) {
                return false;
            }
            sleep(Duration::from_millis(10));
        },
    }
}
