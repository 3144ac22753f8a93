//! A task's start, as the user: on the host, or in the step's container.

use std::io::Write;

use anyhow::{Context, Result, anyhow};
use pyxis_spank::{Reported, Task};
use pyxis_stepd::{ContainerStep, Prepared, oom_score};

use super::barrier::{self, Role};
use super::leader::{self, task_variables};
use super::start_log::StartLog;
use super::step::Step;
use super::{host_programs, prefetch};
use crate::channel::read_whole;
use crate::environment::Environment;
use crate::helper::reserve::OomScores;
use crate::launch::enter;
use crate::messages::{Inspected, Report};
use crate::plugin::gres;
use crate::plugin::inheritance::export_from_host;

pub fn start_task(task: &Task) -> Result<()> {
    let given = task.environment()?;
    let mut job = given.clone();
    job.apply(gres::mark_script(&given, task.step_id()?.kind().is_script()).as_slice());
    let variables = match pyxis_stepd::prepared(task)? {
        Prepared::OnHost => job,
        Prepared::Failed(error) => return fail_once(task, &job, error),
        Prepared::Inspected { report, container } => {
            let report: Report = serde_json::from_slice(&read_whole(report)?)
                .context("the step's options could not be passed to its tasks")?;
            match report {
                Ok(inspected) => start_inspected(task, job, inspected, container.as_deref())?,
                Err(error) => return fail_once(task, &job, &error),
            }
        }
    };
    task.change_environment(&given.changes_to(&variables))
}

/// Every task fails, and one on each node says why.
fn fail_once(task: &Task, job: &Environment, error: &str) -> Result<()> {
    if job.text("SLURM_LOCALID").is_some_and(|id| id != "0") {
        return Err(Reported.into());
    }
    let error = anyhow!("{error}");
    StartLog::new(task, None)?.fail(&error);
    Err(error)
}

/// Returns the task's variables.
fn start_inspected(
    task: &Task,
    mut job: Environment,
    inspected: Inspected,
    prepared: Option<&'static ContainerStep>,
) -> Result<Environment> {
    let Inspected {
        variables,
        job_components,
        container,
    } = inspected;
    job.apply(&variables);
    let Some(container) = container else {
        if !job_components.is_empty() {
            let directory = std::env::current_dir().unwrap_or_default();
            job.apply(&export_from_host(&job_components, &job, &directory)?);
        }
        return Ok(job);
    };
    let prepared = prepared.context("slurmstepd has not prepared the step's container")?;
    // `proctrack/linuxproc` sends no signal to a process that is named like slurmstepd.
    rustix::thread::set_name(c"pyxis-task")?;
    let oom_scores = OomScores::for_own_cgroup();
    let variables = match barrier::wait(prepared)? {
        Role::Follower(join_info) => {
            let own_gpus = join_info.gpus.task_changes(&job, &gres::binding(&job));
            enter::enter(&join_info.namespaces, &join_info.directory)?;
            task_variables(&job, &join_info.variables, &own_gpus)
        }
        Role::Leader => {
            let log = StartLog::new(task, Some(&prepared.start_report))?;
            let step = Step::load(task, &job, container, job_components, prepared);
            let started = step.and_then(|step| leader::start(task, &step, &job, &log));
            // After a failure too, the cleanups must be in their fd stores before this task ends.
            let flushed = prepared.ipc.flush();
            let started = started.and_then(|started| Ok(flushed.map(|()| started)?));
            // No task runs its command before the line is in the log.
            match &started {
                Ok(started) => log.succeed(&started.event),
                Err(error) => log.fail(error),
            }
            prepared.prefetch.iter().for_each(prefetch::end);
            barrier::finish(prepared, started.is_ok())?;
            started?.variables
        }
    };
    // Only now, since the daemons would have inherited the score.
    if let Some((mut file, scores)) = oom_score::file(task).zip(oom_scores) {
        (file.write_all(scores.task.to_string().as_bytes()))
            .context("cannot set the task's oom_score_adj")?;
    }
    host_programs::replace_script_launcher()?;
    Ok(variables)
}
