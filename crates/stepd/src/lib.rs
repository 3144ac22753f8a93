//! All that pyxis-rs does as root. [`callbacks`] lists the ways in.
//!
//! | When | What root does | Where |
//! |---|---|---|
//! | When the plugin is loaded | Opens the `pyxis` program, since another plugin may change slurmstepd's root | `pyxis_base::executable` |
//! | Before a step's tasks are forked | Makes the user's directories for the store and for the site's importer | `directories` |
//! | | Makes the directories above all users' `ENROOT_DATA_PATH` and `ENROOT_CACHE_PATH`, if they are missing | `directories` |
//! | | Has a child, as the user, read the job's options and say what the step needs | `inspection` |
//! | | Makes a user namespace | `user_namespace` |
//! | | Starts the forwarder, which fills the step's fd stores | `forwarder` |
//! | | Starts the helper that prefetches a tag | `helpers` |
//! | | Under `--wait-for-children`, makes the step's `task_special` cgroup and opens its `cgroup.procs` for the leader | `cgroup` |
//! | | Starts a canary, if the step may end with a save or a copy | `canary` |
//! | After a task is forked | Notes its pid, and moves the canary into the step's cgroup | `canary` |
//! | In a task | Opens the task's `oom_score_adj` | `oom_score` |
//! | After the last task | Starts and awaits the save, the copy of a named container's `.sqsh` and the importer's release, and kills an overdue save | `ending` |
//! | | Logs the save, and a start whose task was killed | `events` |
//! | At slurmstepd's exit | Starts the cleanup | `ending` |
//! | | Once a day, touches a stamp, looks up the owners of the stores, and starts a helper as each | `sweep` |
//! | In a job's epilog | Starts the removal of the job's digest pins and, under job scope, of its named containers | `ending` |
//!
//! Root reads the site's own files, the names of the job's variables, and the kernel's files. From
//! processes that run as the user it reads only the inspection's [`Needs`], the `errno` of `unshare`,
//! the pids of the step's daemons, which it waits for and never signals, and a few values that it quotes
//! in the log. Each wait for a process that a user can stop has a deadline, and every program that
//! root starts runs as a user.
//!
//! The system calls behind this are in `pyxis_base`: `sys`, `directories` and `id_maps`.

mod canary;
mod cgroup;
pub mod directories;
mod ending;
mod events;
mod forwarder;
mod helpers;
mod inspection;
pub mod oom_score;
mod step;
pub mod sweep;
mod user_child;
pub mod user_namespace;

use std::sync::OnceLock;

use anyhow::{Context, Result};
use pyxis_base::executable::Executable;
use pyxis_spank::{Root, RootCallbacks, Task};
use rustix::process::Pid;

pub use self::events::{StartReport, Subject};
pub use self::inspection::{Need, Needs, StepFacts, UserSide, may_ask_for_container};
pub use self::step::{ContainerStep, Prepared};

/// Never changed once set: under `contain_spank`, a callback can be killed while it holds a lock.
static PREPARED: OnceLock<Prepared> = OnceLock::new();

pub const fn callbacks<U: UserSide>() -> RootCallbacks {
    RootCallbacks {
        init: |root| {
            Executable::open_early();
            root.register(U::OPTIONS)
        },
        init_post_opt: |root| {
            // An error at this point would drain the node, so the tasks report it.
            let failed = |error| Prepared::Failed(format!("{error:#}"));
            PREPARED.get_or_init(|| step::prepare::<U>(root).unwrap_or_else(failed));
            Ok(())
        },
        task_post_fork: |root| in_container(|step| note_task(root, step)),
        task_init_privileged: |_| in_container(|_| Ok(oom_score::open()?)),
        task_exit: |root| in_container(|step| ending::end_task(root, step)),
        exit: |_| in_container(ending::end_step),
        job_epilog: ending::end_job,
    }
}

/// What root has left for the step's tasks, which inherit it.
pub fn prepared(_: &Task) -> Result<&'static Prepared> {
    (PREPARED.get()).context("the plugin could not prepare this step: see slurmd's log")
}

fn in_container(work: impl FnOnce(&ContainerStep) -> Result<()>) -> Result<()> {
    match PREPARED.get() {
        Some(Prepared::Inspected {
            container: Some(step),
            ..
        }) => work(step),
        _ => Ok(()),
    }
}

fn note_task(root: &Root, step: &ContainerStep) -> Result<()> {
    let task = Pid::from_raw(root.task_pid()?.try_into()?).context("the task has no pid")?;
    step.kill_watch.place_canary_beside(task);
    Ok(step.tasks.add(task)?)
}
