//! The one task of a step that starts the container on its node.

use std::time::SystemTime;

use anyhow::Result;
use pyxis_base::event::Event;
use pyxis_base::step_ipc::Slot;
use pyxis_spank::Task;
use rustix::thread::CpuSet;

use super::request::StepContext;
use super::save::PlannedSave;
use super::start_log::StartLog;
use super::step::Step;
use super::{frameworks, prefetch};
use crate::environment::{Change, Environment};
use crate::helper::Program;
use crate::launch::{self, Launched, Launcher};
use crate::messages::{StepInfo, UnsavedCheck};
use crate::plugin::arguments::Scope;
use crate::plugin::inheritance::export_from_container;
use crate::store::{Placement, pin_known_digest};

pub struct Started {
    /// The leader's own variables.
    pub variables: Environment,
    /// The line for slurmd's log.
    pub event: Event,
}

/// Starts the container, and posts the join info for the other tasks.
pub fn start(task: &Task, step: &Step, job: &Environment, log: &StartLog) -> Result<Started> {
    let directory = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let context = StepContext {
        task,
        step,
        job,
        directory,
    };
    let mut request = context.request()?;
    log.begin(&request);
    let save = PlannedSave::of(&context, request.image.as_ref())?;

    let store = Placement::open_for_job(&step.site, job)?;
    if let Some((image, check)) = request.image.as_mut().zip(step.prepared.prefetch.as_ref())
        && pin_known_digest(&store, &image.pull).is_none()
    {
        image.pull.pinned = prefetch::digest(check);
    }
    let program = Program::new(step.prepared.executable().clone())
        .on_cpus(cpus_of_step(step))
        .with_daemons_in(step.prepared.daemons_cgroup.clone());
    let launcher = Launcher::new(&step.site, job, store, program, Some(&step.prepared.ipc))?;
    let mut launched = launch::start(&launcher, &request)?;

    let digest = launched.record.digest.clone().filter(|_| launched.is_new);
    // What a step starts with Slurm's commands must not run on the host, or in another image.
    let components =
        match step.job_components.is_empty() && !request.host_programs.commands.is_empty() {
            true => std::slice::from_ref(&step.component),
            false => &step.job_components,
        };
    let inherited = export_from_container(components, job, &context.directory, digest)?;
    launched.join_info.variables.extend(inherited.clone());
    let variables = task_variables(job, &launched.join_info.variables, &launched.own_gpus);
    if let Some(relay) = &mut launched.keep.relay {
        (relay.outside, relay.inside) = (job.clone(), variables.clone());
        relay.outside.apply(&inherited);
        relay.directory = context.directory.clone();
    }
    launched.keep.step = Some(StepInfo {
        label: step.id.to_string(),
        started: SystemTime::now(),
        directory: launched.join_info.directory.clone(),
        variables: StepInfo::variables_file(&variables)?,
        gpus: launched.join_info.gpus.clone(),
    });
    let by_default = launcher.further_settings.warnings.unsaved;
    if step.options.save.is_none() && step.further_options.warn_unsaved.unwrap_or(by_default) {
        launched.keep.unsaved = unsaved_check(&context, &launched, &variables);
    }
    let request = (save.as_ref().map(|save| save.request(&context, &launched))).transpose()?;
    let event = log.describe(&launched);
    let join_info = launched.hand_over(&launcher)?;
    if let Some((save, request)) = save.zip(request) {
        step.prepared.ipc.post(Slot::Save, &request)?;
        save.confirm(&request);
    }
    if task.local_task_count()? > 1 {
        step.prepared.ipc.post(Slot::JoinInfo, &join_info)?;
    }
    Ok(Started { variables, event })
}

/// Call this in the container. Returns `None` if it has no files of its own, or they outlast the step.
fn unsaved_check(
    context: &StepContext,
    launched: &Launched,
    variables: &Environment,
) -> Option<UnsavedCheck> {
    let (step, running) = (context.step, &launched.keep.running);
    let ends_with_job = step.arguments.scope == Scope::Job && step.id.kind().is_script();
    let is_dropped = !launched.setup_lock.id.is_named() || ends_with_job;
    let workdir = std::env::current_dir().ok()?;
    let home = variables
        .path("HOME")
        .and_then(|home| home.canonicalize().ok());
    Some(UnsavedCheck {
        since: running.started.filter(|_| is_dropped && running.writable)?,
        home: home.unwrap_or_else(|| workdir.clone()),
        workdir,
        node: context.facts().node,
    })
}

/// A pull may use the processors of all the tasks that wait for it.
fn cpus_of_step(step: &Step) -> Option<CpuSet> {
    let tasks = step.prepared.tasks.members();
    let sets = tasks
        .iter()
        .filter_map(|&pid| rustix::thread::sched_getaffinity(Some(pid)).ok());
    sets.reduce(|mut all, one| {
        (0..CpuSet::MAX_CPU)
            .filter(|&cpu| one.is_set(cpu))
            .for_each(|cpu| all.set(cpu));
        all
    })
}

pub fn task_variables(
    job: &Environment,
    of_container: &[Change],
    own_gpus: &[Change],
) -> Environment {
    let mut variables = job.clone();
    variables.apply(of_container);
    variables.apply(own_gpus);
    frameworks::complete(&mut variables);
    variables
}
