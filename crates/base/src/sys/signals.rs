//! The signals that a process of ours does without.

use std::ffi::c_int;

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
