//! Starting helpers from slurmstepd, whose children would otherwise inherit its cgroups and its shield
//! against the OOM killer.

use std::os::fd::OwnedFd;
use std::process::Command;

use anyhow::Result;

use super::cgroup;
use crate::helper::{Kind, Program};
use crate::sys::process::{CommandSetup, Credentials, HelperSetup};

#[derive(Clone, Copy)]
pub enum RunAs<'a> {
    /// Under the job's limits. With cgroup v2, it is among the processes that Slurm kills at the step's end.
    UserInJob(&'a Credentials),
    /// Outside the job's cgroups, so that it neither needs the job's memory nor keeps its cgroups from
    /// being removed. No device filter holds there: the helper must run no program of the user's.
    UserOutsideJob(&'a Credentials),
    /// Outside the job's cgroups as well.
    Root,
}

pub fn command(
    program: &Program,
    kind: Kind,
    channel: impl Into<OwnedFd>,
    run_as: RunAs,
) -> Result<Command> {
    let mut command = program.command(kind, channel);
    if let RunAs::UserInJob(_) = run_as {
        // Where that cgroup is missing, the helper stays in slurmstepd's: before the tasks are forked, and
        // up to Slurm 24.11, which kills the processes of both.
        if let Some(cgroup) = cgroup::taskless() {
            command.in_cgroup(&cgroup)?;
        }
    } else {
        for cgroup in cgroup::outside_job() {
            command.in_cgroup(&cgroup)?;
        }
        // Leaving a cpuset would give it the processors of other jobs.
        command.on_cpus(rustix::thread::sched_getaffinity(None)?);
    }
    command.first_for_oom_killer();
    match run_as {
        RunAs::UserInJob(user) => command.as_user(user.clone()),
        RunAs::UserOutsideJob(user) => command.as_user_undumpable(user.clone()),
        RunAs::Root => &mut command,
    };
    Ok(command)
}
