//! The signals that a process of ours ignores, and the one that ends it.

use std::ffi::c_int;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};

/// The signals that jobs checkpoint on, which a helper must outlast.
const CHECKPOINT_SIGNALS: [c_int; 6] = [
    libc::SIGTERM,
    libc::SIGINT,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

pub(super) fn ignore_checkpoint_signals() {
    for signal in CHECKPOINT_SIGNALS {
        // SAFETY: installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Has SIGALRM end this process after `time`, also once it has executed a program.
pub fn end_after(time: Duration) {
    // SAFETY: installs no handler.
    unsafe { libc::signal(libc::SIGALRM, libc::SIG_DFL) };
    let _ = SigSet::from(Signal::SIGALRM).thread_unblock();
    nix::unistd::alarm::set(time.as_secs().clamp(1, u32::MAX.into()) as u32);
}
