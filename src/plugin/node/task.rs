//! Puts a task in its container, as the user.

use anyhow::{Context, Result};
use rustix::thread::CpuSet;

use super::board::Role;
use super::request::Situation;
use super::step::Step;
use super::{frameworks, host_programs, oom_score, wishes};
use crate::channel::Fd;
use crate::environment::{Change, Environment};
use crate::helper::reserve::OomScores;
use crate::helper::save::{Lifetime, Save, source_date_epoch};
use crate::launch::entrance::{self, Entrance};
use crate::launch::{Launched, Launcher};
use crate::plugin::arguments::Scope;
use crate::spank::Spank;
use crate::store::container::ContainerId;
use crate::store::{SaveTarget, Store, location, pin_known_digest};

pub fn start(spank: &Spank, step: &Step) -> Result<()> {
    // `proctrack/linuxproc` sends no signal to a process that is named like slurmstepd.
    rustix::thread::set_name(c"pyxis-task")?;
    let job = spank.environment()?;
    let oom_scores = OomScores::for_own_cgroup();
    let variables = match step.board.wait_for_role()? {
        Role::Follower(entrance) => {
            let own_gpus = entrance.gpus.task_environment(&job);
            entrance::enter(&entrance.namespaces, &entrance.directory)?;
            task_variables(&job, &entrance.variables, &own_gpus)
        }
        Role::Builder => {
            let built = build(spank, step, &job);
            step.board
                .finish(built.as_ref().ok().map(|(entrance, _)| entrance))?;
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

fn task_variables(job: &Environment, of_container: &[Change], own_gpus: &[Change]) -> Environment {
    let mut variables = job.clone();
    variables.apply(of_container);
    variables.apply(own_gpus);
    frameworks::complete(&mut variables);
    variables
}

/// Returns the way in for the other tasks, and this one's variables.
fn build(spank: &Spank, step: &Step, job: &Environment) -> Result<(Entrance, Environment)> {
    let directory = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let situation = Situation {
        spank,
        step,
        job,
        directory,
    };
    let mut request = situation.request()?;
    let target = situation
        .save_path()
        .map(|path| SaveTarget::open(&path))
        .transpose()?;
    let target = target
        .map(|target| anyhow::Ok((target, source_date_epoch(job)?)))
        .transpose()?;

    let store = Store::open(&location::for_jobs(&step.site, job)?, &step.site.settings)?;
    if let Some((image, check)) = request.image.as_mut().zip(step.early_check.as_ref())
        && pin_known_digest(&store, &image.pull).is_none()
    {
        image.pull.pinned = check.digest();
    }
    let program = step
        .program
        .on_cpus(cpus_of_step(step))
        .with_daemons_in(step.daemons_cgroup.clone());
    let launcher = Launcher::new(&step.site, job, store, program, Some(&step.supervision))?;
    let mut launched = launcher.launch(&request)?;

    let digest = launched.digest.clone().filter(|_| launched.is_new);
    let bequest = wishes::bequeath_from_container(job, &situation.directory, digest)?;
    let entrance = Entrance {
        namespaces: launched.namespaces.clone(),
        directory: launched.directory.clone(),
        variables: [job.changes_to(&launched.variables), bequest.clone()].concat(),
        gpus: launched.gpus.clone(),
    };
    let variables = task_variables(job, &entrance.variables, &launched.own_gpus);
    if let Some(relay) = launched.relay() {
        (relay.outside, relay.inside) = (job.clone(), variables.clone());
        relay.outside.apply(&bequest);
        relay.directory = situation.directory.clone();
    }
    let order = |(target, epoch)| order_save(&situation, &launcher, &launched, target, epoch);
    let save = target.map(order).transpose()?;
    launcher.hand_over(launched)?;
    save.map_or(Ok(()), |save| step.supervision.save.post(&save))?;
    Ok((entrance, variables))
}

fn order_save(
    situation: &Situation,
    launcher: &Launcher,
    launched: &Launched,
    target: SaveTarget,
    source_date_epoch: Option<i64>,
) -> Result<Save> {
    let (setup_lock, step) = (launched.setup_lock(), situation.step.id.to_string());
    let lifetime = match (&setup_lock.id, situation.step.arguments.scope) {
        (ContainerId::Named(_), Scope::Global) => Lifetime::Lasting,
        (ContainerId::Unnamed(_), _) if launched.is_new => Lifetime::ThisStep,
        _ => Lifetime::Longer,
    };
    if lifetime != Lifetime::Lasting {
        setup_lock.expect_save(&step)?;
    }
    let umask = rustix::process::umask(rustix::fs::Mode::empty());
    rustix::process::umask(umask);
    let (directory, path) = target.into_parts();
    let note = situation.step.wishes.failure_note.as_ref();
    Ok(Save {
        store: launcher.store_handle().clone(),
        container: setup_lock.id.clone(),
        step,
        lifetime,
        image: launched.image.clone(),
        namespaces: launched.namespaces.clone(),
        joined: launched.joined().cloned(),
        directory: Fd::new(directory),
        path,
        source_date_epoch,
        umask: umask.as_raw_mode(),
        failure_note: note
            .map(|start| format!("{}{}", start.display(), situation.facts().node).into()),
        style: situation.progress_style(),
    })
}

/// A pull may use the processors of all the tasks that wait for it.
fn cpus_of_step(step: &Step) -> Option<CpuSet> {
    let tasks = step.tasks.members();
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
