//! Tells whether Slurm has sent the step SIGKILL, after which a save has little time left.
//!
//! SPANK has no item for that. So a canary sleeps among the step's processes. It has an unused uid and
//! is exempt from the OOM killer, so only Slurm's SIGKILL ends it early.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pyxis_base::channel::Channel;
use pyxis_base::sys::{Orphan, become_unused_user};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::Shutdown;
use rustix::process::Pid;

use crate::cgroup;

/// For the canary to start, and to exit.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The default has no canary, and goes by how the last task has ended.
#[derive(Default)]
pub struct KillWatch {
    /// The canary writes its pid to this socket, and closes it by dying.
    canary: Option<Channel>,
    has_seen_task: AtomicBool,
    is_placed: AtomicBool,
    killed_at: OnceLock<Instant>,
}

impl KillWatch {
    pub fn with_canary() -> Result<Self> {
        let (ours, theirs) = Channel::pair()?;
        ours.set_timeout(TIMEOUT)?;
        let sleep = || {
            let _ = fs::write("/proc/self/oom_score_adj", "-1000");
            if become_unused_user().is_ok() {
                let _ = theirs.send_bytes(&std::process::id().to_ne_bytes());
                theirs.receive_bytes::<1>();
            }
        };
        Orphan::run(c"pyxis-canary", &[theirs.as_fd()], sleep).context("cannot fork")?;
        Ok(Self {
            canary: Some(ours),
            ..Self::default()
        })
    }

    /// Slurm makes the cgroup that tracks a step only when it forks the first task.
    pub fn place_canary_beside(&self, task: Pid) {
        let place = || {
            let pid = u32::from_ne_bytes(self.canary.as_ref()?.receive_bytes()?);
            let enter = |cgroup: PathBuf| fs::write(cgroup.join("cgroup.procs"), pid.to_string());
            (cgroup::tracked(task).into_iter()).find_map(|cgroup| enter(cgroup).ok())
        };
        if !self.has_seen_task.swap(true, Ordering::SeqCst) {
            self.is_placed.store(place().is_some(), Ordering::SeqCst);
        }
    }

    /// Without a canary, a SIGKILL to the last task is taken for one to the step.
    pub fn note_last_task(&self, status: ExitStatus) {
        if status.signal() == Some(libc::SIGKILL) && !self.is_placed.load(Ordering::SeqCst) {
            self.killed_at.get_or_init(Instant::now);
        }
    }

    /// When a call of this first found the step killed.
    pub fn killed_at(&self) -> Option<Instant> {
        let placed = self
            .canary
            .as_ref()
            .filter(|_| self.is_placed.load(Ordering::SeqCst));
        if placed.is_some_and(has_hung_up) {
            self.killed_at.get_or_init(Instant::now);
        }
        self.killed_at.get().copied()
    }

    /// Waits for the canary, since a process that is left at Slurm's last SIGKILL costs the step a second.
    pub fn stop(&self) {
        if let Some(canary) = &self.canary {
            let _ = rustix::net::shutdown(canary, Shutdown::Write);
            while canary.receive_bytes::<1>().is_some() {}
        }
    }
}

fn has_hung_up(socket: &Channel) -> bool {
    let mut watched = [PollFd::new(socket, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())) == Ok(1)
}
