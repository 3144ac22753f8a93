//! In slurmstepd and its tasks.

mod barrier;
mod cgroup;
mod component;
mod ending;
mod frameworks;
mod helpers;
mod host_programs;
mod job_options;
mod leader;
mod oom_score;
mod prefetch;
mod request;
pub(super) mod slurm_conf;
mod step;
mod task;

use std::sync::OnceLock;

use anyhow::{Result, bail};
use rustix::process::Pid;

pub use self::ending::end_job;
use self::step::Step;
use crate::environment::Environment;
use crate::spank::{Reported, Spank};
use crate::store::JobKey;

enum Prepared {
    OnHost,
    InContainer(Box<Step>),
    /// A failure before the tasks are forked would drain the node, so they report it.
    Failed(String),
}

/// Never changed once set: under `contain_spank`, a callback can be killed while it holds a lock.
static PREPARED: OnceLock<Prepared> = OnceLock::new();

fn step() -> Option<&'static Step> {
    match PREPARED.get()? {
        Prepared::InContainer(step) => Some(step),
        Prepared::OnHost | Prepared::Failed(_) => None,
    }
}

pub fn prepare_step(spank: &Spank) -> Result<()> {
    PREPARED.get_or_init(|| match Step::prepare(spank) {
        Ok(Some(step)) => Prepared::InContainer(Box::new(step)),
        Ok(None) => Prepared::OnHost,
        Err(error) => Prepared::Failed(format!("{error:#}")),
    });
    Ok(())
}

pub fn note_task(spank: &Spank) -> Result<()> {
    if let Some(step) = step()
        && let Some(pid) = Pid::from_raw(spank.task_pid()?.try_into()?)
    {
        step.tasks.add(pid)?;
    }
    Ok(())
}

pub fn prepare_task(_: &Spank) -> Result<()> {
    Ok(step().map_or(Ok(()), |_| oom_score::open())?)
}

pub fn start_task(spank: &Spank) -> Result<()> {
    match PREPARED.get() {
        Some(Prepared::OnHost) => job_options::export_inherited_from_host(spank),
        Some(Prepared::InContainer(step)) => task::start(spank, step),
        Some(Prepared::Failed(message)) => match spank.environment()?.text("SLURM_LOCALID") {
            None | Some("0") => bail!("{message}"),
            Some(_) => Err(Reported.into()),
        },
        None => bail!("the plugin could not prepare this step: see slurmd's log"),
    }
}

pub fn end_task(spank: &Spank) -> Result<()> {
    step().map_or(Ok(()), |step| ending::end_task(spank, step))
}

pub fn end_step(_: &Spank) -> Result<()> {
    step().map_or(Ok(()), ending::end_step)
}

fn restarts(variables: &Environment) -> u32 {
    variables
        .text("SLURM_RESTART_COUNT")
        .and_then(|count| count.parse().ok())
        .unwrap_or(0)
}

pub fn job_key(job: u32, variables: &Environment) -> JobKey {
    let cluster = variables.text("SLURM_CLUSTER_NAME").unwrap_or_default();
    JobKey(format!("{cluster}.{job}.{}", restarts(variables)))
}
