//! The programs that root starts. Each is `pyxis helper`, and runs as a user.
//!
//! A helper has no variables, its user cannot trace it, it is the first that the OOM killer takes, and
//! an alarm ends it after its lifetime. Only the importer's release runs a program of the user's.

use std::os::fd::OwnedFd;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pyxis_base::executable::{Executable, Helper};
use pyxis_base::sys::{CommandSetup, Credentials, HelperSetup, wait_for_exit};
use rustix::process::Pid;

use crate::cgroup;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    TagPrefetch,
    Save,
    FinishCopy,
    /// Runs the site's importer with the job's variables.
    Release,
    Cleanup,
    /// The same before Slurm's last SIGKILL, which `proctrack/linuxproc` sends to slurmstepd's children.
    EarlyCleanup,
    EndJob,
    Prune,
}

enum Placement {
    /// In slurmstepd's cgroups, which before the tasks are forked do not filter devices.
    WithSlurmstepd,
    /// Under the job's limits. With cgroup v2, Slurm kills it at the step's end.
    InStep,
    /// So that it neither needs the job's memory nor keeps the job's cgroups from being removed.
    OutsideJob,
}

impl Work {
    fn helper(self) -> (Helper, Placement) {
        match self {
            Self::TagPrefetch => (Helper::Resolve, Placement::WithSlurmstepd),
            Self::Save => (Helper::Save, Placement::OutsideJob),
            Self::FinishCopy => (Helper::FinishCopy, Placement::OutsideJob),
            Self::Release => (Helper::Cleanup, Placement::InStep),
            Self::Cleanup | Self::EarlyCleanup => (Helper::Cleanup, Placement::OutsideJob),
            Self::EndJob => (Helper::EndJob, Placement::OutsideJob),
            Self::Prune => (Helper::Prune, Placement::OutsideJob),
        }
    }

    pub fn lifetime(self) -> Duration {
        Duration::from_secs(match self {
            Self::TagPrefetch => 10,
            Self::Save | Self::FinishCopy => 24 * 3600,
            Self::Release | Self::Cleanup | Self::EarlyCleanup | Self::EndJob | Self::Prune => 3600,
        })
    }
}

/// Starts helpers for one user.
pub struct Helpers {
    pub executable: Executable,
    pub user: Credentials,
}

impl Helpers {
    /// The helper reads its requests from `input`.
    pub fn spawn(&self, work: Work, input: impl Into<OwnedFd>, output: Stdio) -> Result<Child> {
        let (helper, placement) = work.helper();
        let mut command = self.executable.command(helper, input);
        command.afresh().stdout(output);
        match work {
            // slurmstepd sleeps whenever it has reaped a child that is not a task.
            Work::TagPrefetch => command.orphaned(),
            Work::EarlyCleanup => command.orphaned().outlasting_signals(),
            _ => command.outlasting_signals(),
        };
        if !matches!(work, Work::Save | Work::FinishCopy) {
            command.stderr(Stdio::null());
        }
        let cgroups = match placement {
            Placement::WithSlurmstepd => Vec::new(),
            // Under cgroup v1 there is none, and slurmstepd is itself under the job's limits. Up to
            // Slurm 24.11 it may be gone, and Slurm kills the processes of slurmstepd's cgroup too.
            Placement::InStep => Vec::from_iter(cgroup::taskless()),
            Placement::OutsideJob => cgroup::outside_job(),
        };
        for cgroup in &cgroups {
            command.in_cgroup(cgroup)?;
        }
        if let Placement::OutsideJob = placement {
            // Leaving a cpuset would give it the processors of other jobs.
            command.on_cpus(rustix::thread::sched_getaffinity(None)?);
        }
        (command.first_for_oom_killer())
            .ending_after(work.lifetime())
            .as_user_undumpable(self.user.clone())
            .spawn()
            .with_context(|| format!("cannot start the {} helper", helper.name()))
    }

    /// A helper that takes longer than `timeout` goes on alone.
    pub fn run(&self, work: Work, input: impl Into<OwnedFd>, timeout: Duration) -> Result<()> {
        let mut helper = self.spawn(work, input, Stdio::null())?;
        wait_for_exit(Pid::from_child(&helper), Some(Instant::now() + timeout));
        let _ = helper.try_wait();
        Ok(())
    }
}
