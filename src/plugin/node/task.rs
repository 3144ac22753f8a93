//! Puts a task in its container, as the user.

use anyhow::{Context, Result};

use super::barrier::Role;
use super::leader::{self, task_variables};
use super::step::Step;
use super::{host_programs, oom_score};
use crate::helper::reserve::OomScores;
use crate::launch::enter::{self};
use crate::spank::Spank;

pub fn start(spank: &Spank, step: &Step) -> Result<()> {
    // `proctrack/linuxproc` sends no signal to a process that is named like slurmstepd.
    rustix::thread::set_name(c"pyxis-task")?;
    let job = spank.environment()?;
    let oom_scores = OomScores::for_own_cgroup();
    let variables = match step.barrier.wait_for_role()? {
        Role::Follower(join_info) => {
            let own_gpus = join_info.gpus.task_environment(&job);
            enter::enter(&join_info.namespaces, &join_info.directory)?;
            task_variables(&job, &join_info.variables, &own_gpus)
        }
        Role::Leader => {
            let built = leader::start(spank, step, &job);
            step.barrier
                .finish(built.as_ref().ok().map(|(join_info, _)| join_info))?;
            built?.1
        }
    };
    oom_scores
        .as_ref()
        .map_or(Ok(()), oom_score::raise)
        .context("cannot set the task's oom_score_adj")?;
    host_programs::replace_script_launcher()?;
    spank.change_environment(&job.changes_to(&variables))
}
