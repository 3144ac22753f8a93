//! Going on in a child, as a process must to get into a PID namespace.

use std::io;
use std::os::fd::AsFd;

use nix::sys::signal::{SigSet, SigmaskHow, Signal as MaskedSignal};
use nix::sys::signalfd::SignalFd;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, WaitOptions};

use super::descriptors::close_all_but;
use super::fork::{exit_now, fork};

const AWAITED: [MaskedSignal; 5] = [
    MaskedSignal::SIGCHLD,
    MaskedSignal::SIGINT,
    MaskedSignal::SIGTERM,
    MaskedSignal::SIGUSR1,
    MaskedSignal::SIGUSR2,
];

/// Returns only in a child, which is killed if its parent dies. The parent closes its descriptors,
/// passes signals on, and exits as the child does. The caller must have one thread.
pub fn continue_in_child() -> io::Result<()> {
    let awaited = SigSet::from_iter(AWAITED);
    let (parent_lives, held) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: with one thread, the child is a whole copy of the process.
    if let Some(child) = unsafe { fork() }? {
        // SAFETY: this process leaves by `_exit`, so it drops no owner of a descriptor.
        let closed = unsafe { close_all_but(&[held.as_fd()]) };
        exit_now(
            closed
                .and_then(|()| supervise(child, &awaited))
                .unwrap_or(1),
        );
    }
    drop(held);
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if rustix::io::read(parent_lives, &mut [0]) != Err(Errno::AGAIN) {
        exit_now(1);
    }
    Ok(mask.thread_set_mask()?)
}

/// Returns the child's exit code as a shell gives it.
fn supervise(child: Pid, awaited: &SigSet) -> io::Result<i32> {
    let signals = SignalFd::new(awaited)?;
    loop {
        if let Some((_, status)) = rustix::process::waitpid(Some(child), WaitOptions::NOHANG)? {
            let of_signal = status.terminating_signal().map(|signal| 128 + signal);
            return Ok(status.exit_status().or(of_signal).unwrap_or(1));
        }
        // A signal that no process has sent is about the child, or has come to it from the terminal too.
        let sent = signals.read_signal()?.filter(|info| info.ssi_code <= 0);
        if let Some(signal) = sent.and_then(|info| Signal::from_named_raw(info.ssi_signo as i32)) {
            rustix::process::kill_process(child, signal)?;
        }
    }
}
