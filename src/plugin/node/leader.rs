//! The one task of a step that starts the container on its node.

use anyhow::Result;
use pyxis_base::step_ipc::Slot;
use pyxis_spank::Task;
use rustix::thread::CpuSet;

use super::request::StepContext;
use super::step::Step;
use super::{frameworks, prefetch};
use crate::channel::Fd;
use crate::environment::{Change, Environment};
use crate::helper::Program;
use crate::helper::save::source_date_epoch;
use crate::launch::{self, Launched, Launcher};
use crate::messages::{JoinInfo, Lifetime, Save};
use crate::plugin::arguments::Scope;
use crate::plugin::inheritance::export_from_container;
use crate::store::container::ContainerId;
use crate::store::{SaveTarget, Store, location, pin_known_digest};

/// Returns the join info for the other tasks, and this one's variables.
pub fn start(task: &Task, step: &Step, job: &Environment) -> Result<(JoinInfo, Environment)> {
    let directory = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let context = StepContext {
        task,
        step,
        job,
        directory,
    };
    let mut request = context.request()?;
    let target = context
        .save_path()
        .map(|path| SaveTarget::open(&path))
        .transpose()?;
    let target = target
        .map(|target| anyhow::Ok((target, source_date_epoch(job)?)))
        .transpose()?;

    let store = Store::open(&location::for_jobs(&step.site, job)?, &step.site.settings)?;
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

    let digest = launched.digest.clone().filter(|_| launched.is_new);
    let inherited = export_from_container(&step.job_components, job, &context.directory, digest)?;
    launched.join_info.variables.extend(inherited.clone());
    let variables = task_variables(job, &launched.join_info.variables, &launched.own_gpus);
    if let Some(relay) = &mut launched.keep.relay {
        (relay.outside, relay.inside) = (job.clone(), variables.clone());
        relay.outside.apply(&inherited);
        relay.directory = context.directory.clone();
    }
    let to_request = |(target, epoch)| save_request(&context, &launched, target, epoch);
    let save = target.map(to_request).transpose()?;
    let join_info = launched.hand_over(&launcher)?;
    save.map_or(Ok(()), |save| step.prepared.ipc.post(Slot::Save, &save))?;
    Ok((join_info, variables))
}

fn save_request(
    context: &StepContext,
    launched: &Launched,
    target: SaveTarget,
    source_date_epoch: Option<i64>,
) -> Result<Save> {
    let (setup_lock, step) = (&launched.setup_lock, context.step.id.to_string());
    let lifetime = match (&setup_lock.id, context.step.arguments.scope) {
        (ContainerId::Named(_), Scope::Global) => Lifetime::Persistent,
        (ContainerId::Unnamed(_), _) if launched.is_new => Lifetime::ThisStep,
        _ => Lifetime::OtherStepOrJob,
    };
    if lifetime != Lifetime::Persistent {
        setup_lock.expect_save(&step)?;
    }
    let umask = rustix::process::umask(rustix::fs::Mode::empty());
    rustix::process::umask(umask);
    let (directory, path) = target.into_parts();
    let note = context.step.component.failure_note.as_ref();
    Ok(Save {
        store: launched.keep.store.clone(),
        container: setup_lock.id.clone(),
        step,
        lifetime,
        image: launched.image.clone(),
        namespaces: launched.join_info.namespaces.clone(),
        container_use: launched.keep.container_use.clone(),
        directory: Fd::new(directory),
        path,
        source_date_epoch,
        umask: umask.as_raw_mode(),
        failure_note: note
            .map(|start| format!("{}{}", start.display(), context.facts().node).into()),
        style: context.progress_style(),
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
