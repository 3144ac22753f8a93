//! What a new process does between `fork` and `execve`.

use std::ffi::{CString, c_int};
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::credentials::{Credentials, NOBODY, UNUSED_ID};
use super::descriptors::{Closing, close_range};
use super::fork::{exit_now, fork};
use super::signals::{end_after, ignore_checkpoint_signals};

/// What a new process should start with, beyond what [`Command`] offers.
pub trait CommandSetup {
    /// Starts it with default signal handling and no descriptors but the standard three.
    fn afresh(&mut self) -> &mut Self;
    /// Makes it ignore the signals that jobs checkpoint on. Call this after `afresh`.
    fn outlasting_signals(&mut self) -> &mut Self;
    fn dying_with_parent(&mut self) -> &mut Self;
    /// Makes it nobody's child. The process that `spawn` returns exits at once.
    fn orphaned(&mut self) -> &mut Self;
    fn as_user(&mut self, user: Credentials) -> &mut Self;
    fn on_cpus(&mut self, cpus: rustix::thread::CpuSet) -> &mut Self;
    /// Lets it keep the capabilities that this process has in its user namespace.
    fn keeping_capabilities(&mut self) -> &mut Self;
    /// Starts it in a new session, with these limits and this umask.
    fn in_session(&mut self, limits: Vec<(Resource, Rlimit)>, umask: u32) -> &mut Self;
}

impl CommandSetup for Command {
    fn afresh(&mut self) -> &mut Self {
        before_exec(self, || {
            for signal in Signal::iterator() {
                // SAFETY: installs no handler.
                unsafe { libc::signal(signal as c_int, libc::SIG_DFL) };
            }
            SigSet::empty().thread_set_mask()?;
            // SAFETY: this closes nothing yet.
            unsafe { close_range(3..=RawFd::MAX, Closing::OnExec) };
            Ok(())
        })
    }

    fn outlasting_signals(&mut self) -> &mut Self {
        before_exec(self, || {
            ignore_checkpoint_signals();
            Ok(())
        })
    }

    fn dying_with_parent(&mut self) -> &mut Self {
        let kill = Some(rustix::process::Signal::KILL);
        before_exec(self, move || {
            Ok(rustix::process::set_parent_process_death_signal(kill)?)
        })
    }

    fn orphaned(&mut self) -> &mut Self {
        // SAFETY: the caller is a forked child with one thread, and its copy only goes on to exec.
        before_exec(self, || match unsafe { fork() }? {
            None => Ok(()),
            Some(_) => exit_now(0),
        })
    }

    fn as_user(&mut self, user: Credentials) -> &mut Self {
        before_exec(self, move || user.assume())
    }

    fn on_cpus(&mut self, cpus: rustix::thread::CpuSet) -> &mut Self {
        before_exec(self, move || {
            // A cpuset may refuse the wider set; the narrow one is only slower.
            let _ = rustix::thread::sched_setaffinity(None, &cpus);
            Ok(())
        })
    }

    fn keeping_capabilities(&mut self) -> &mut Self {
        before_exec(self, || {
            let held = rustix::thread::capabilities(None)?;
            let inheritable = held.permitted;
            rustix::thread::set_capabilities(
                None,
                CapabilitySets {
                    inheritable,
                    ..held
                },
            )?;
            for capability in inheritable & CapabilitySet::all() {
                let _ = rustix::thread::configure_capability_in_ambient_set(capability, true);
            }
            Ok(())
        })
    }

    fn in_session(&mut self, limits: Vec<(Resource, Rlimit)>, umask: u32) -> &mut Self {
        before_exec(self, move || {
            rustix::process::setsid()?;
            rustix::process::umask(Mode::from_raw_mode(umask));
            for &(resource, limit) in &limits {
                let _ = rustix::process::setrlimit(resource, limit);
            }
            Ok(())
        })
    }
}

/// What a step's helpers get beyond [`CommandSetup`]. Root calls these before the helper becomes the user.
pub trait HelperSetup {
    /// Moves it into `cgroup`. If the kernel refuses, it stays in the caller's.
    fn in_cgroup(&mut self, cgroup: &Path) -> io::Result<&mut Self>;
    /// Moves it into the cgroup of an open `cgroup.procs`, or fails to start it.
    fn in_open_cgroup(&mut self, members: impl AsFd + Send + Sync + 'static) -> &mut Self;
    fn first_for_oom_killer(&mut self) -> &mut Self;
    /// Has SIGALRM end it after `time`. Call this after `orphaned`.
    fn ending_after(&mut self, time: Duration) -> &mut Self;
    /// As [`CommandSetup::as_user`], but the user can never trace it, and cannot stop it while `spawn`
    /// waits for it. The program must call [`restore_real_ids`](super::restore_real_ids).
    fn as_user_undumpable(&mut self, user: Credentials) -> &mut Self;
}

impl HelperSetup for Command {
    fn in_cgroup(&mut self, cgroup: &Path) -> io::Result<&mut Self> {
        let members = CString::new(cgroup.join("cgroup.procs").into_os_string().into_vec())?;
        Ok(write_before_exec(self, members, b"0"))
    }

    fn in_open_cgroup(&mut self, members: impl AsFd + Send + Sync + 'static) -> &mut Self {
        before_exec(self, move || {
            Ok(rustix::io::write(&members, b"0").map(drop)?)
        })
    }

    fn first_for_oom_killer(&mut self) -> &mut Self {
        write_before_exec(self, c"/proc/self/oom_score_adj".into(), b"1000")
    }

    fn ending_after(&mut self, time: Duration) -> &mut Self {
        before_exec(self, move || {
            end_after(time);
            Ok(())
        })
    }

    fn as_user_undumpable(&mut self, user: Credentials) -> &mut Self {
        // `execve` makes a process dumpable unless its real and effective ids differ. A `prctl` in the
        // new program would leave a moment in which it can be traced.
        let real = if user.uid == NOBODY {
            UNUSED_ID
        } else {
            NOBODY
        };
        before_exec(self, move || user.assume_with_real_uid(real))
    }
}

/// Has the new process write `text` to a file of the kernel's, and go on if that fails.
fn write_before_exec<'a>(
    command: &'a mut Command,
    path: CString,
    text: &'static [u8],
) -> &'a mut Command {
    before_exec(command, move || {
        let file = rustix::fs::open(&*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
        let _ = file.and_then(|file| rustix::io::write(file, text));
        Ok(())
    })
}

fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> &mut Command {
    // SAFETY: every caller is in this file, and passes a step of system calls alone, which
    // neither allocates nor takes a lock.
    unsafe { command.pre_exec(step) }
}
