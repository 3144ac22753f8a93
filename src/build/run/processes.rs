//! Ends all processes of a `RUN` with its command, or with the build.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::thread;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::mount::MountFlags;
use rustix::process::{Signal, WaitOptions};

use crate::channel::Fd;
use crate::runtime::namespaces::create_mount_namespace;
use crate::runtime::pid_namespace;
use crate::runtime::processes::kill_all;

#[derive(Clone, Copy, PartialEq)]
pub enum Pids {
    /// This process becomes the first of a PID namespace, and the kernel ends the others with it.
    Own,
    /// For a host that has a mount over a part of `/proc`. The kernel then allows no new one.
    Host,
}

pub struct Processes {
    pids: Pids,
    mounts: Fd,
}

impl Processes {
    /// Also enters a new mount namespace. Returns `None` if the host allows no such `pids`.
    pub fn isolate(pids: Pids) -> Result<Option<Self>> {
        if pids == Pids::Own {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if pid_namespace::enter_new().is_err() {
                return Ok(None);
            }
        }
        rustix::process::setsid()?;
        let mounts = create_mount_namespace()?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        let has_proc = pids == Pids::Host
            || rustix::mount::mount("proc", "/proc", "proc", flags, None).is_ok();
        Ok(has_proc.then_some(Self { pids, mounts }))
    }

    pub fn wait_for(&self, command: &Child) -> Result<ExitStatus> {
        if self.pids == Pids::Host {
            let mounts = self.mounts.clone();
            // Standard input is the socket whose other end the build holds.
            let kill_after_build = move || {
                let build = std::io::stdin();
                let _ = retry_on_intr(|| poll(&mut [PollFd::new(&build, PollFlags::RDHUP)], None));
                kill_all(mounts)
            };
            thread::Builder::new()
                .spawn(kill_after_build)
                .context("cannot start a thread")?;
        }
        // The orphans of a PID namespace become our children too.
        let status = loop {
            let ended = retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))?;
            if let Some((_, status)) =
                ended.filter(|(pid, _)| pid.as_raw_pid() as u32 == command.id())
            {
                break ExitStatus::from_raw(status.as_raw());
            }
        };
        kill_all(&self.mounts).context("cannot end what the command has left running")?;
        Ok(status)
    }
}
