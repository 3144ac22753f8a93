//! The end of a step, as root. All work is a helper's, which runs as the user and can be killed, and
//! nothing here fails a job or waits so long that the node is drained.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::Pid;

use super::helpers::{self, RunAs};
use super::slurm_conf;
use super::step::{Step, StepKind};
use crate::helper::save::how_to_recover;
use crate::helper::{FdStore, Kind, Program};
use crate::messages::Cleanup;
use crate::plugin::arguments::{Arguments, Scope};
use crate::runtime::occupants::wait_for_exit;
use crate::spank::Spank;
use crate::store::container::rescue_name;
use crate::store::is_node_sweep_due;
use crate::sys::process::CommandSetup;

/// A daemon that is still there at Slurm's last SIGKILL costs the step a second anyway.
const DAEMONS_TIME: Duration = Duration::from_secs(1);
const CHORES_TIME: Duration = Duration::from_secs(10);
const EPILOG_TIME: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Progress {
    ended_tasks: AtomicU32,
    /// When the step was first seen to have had a SIGKILL.
    killed: OnceLock<Instant>,
}

impl Progress {
    /// A SIGKILL to the step reaches its daemons, unlike one to a single task.
    fn look_for_kill(&self, step: &Step) -> Option<&Instant> {
        let mut daemons = step.ipc.daemons.members().into_iter();
        if daemons.any(|daemon| wait_for_exit(daemon, Some(Instant::now()))) {
            self.killed.get_or_init(Instant::now);
        }
        self.killed.get()
    }
}

pub fn end_task(spank: &Spank, step: &Step) -> Result<()> {
    step.progress.look_for_kill(step);
    if step.progress.ended_tasks.fetch_add(1, Ordering::SeqCst) + 1 < spank.local_task_count()? {
        return Ok(());
    }
    let saved = match step.ipc.save.is_empty() {
        true => Ok(()),
        false => {
            // Other kinds of tracking miss the daemons, so only a task's end tells of a SIGKILL.
            let was_killed = spank
                .task_status()
                .is_ok_and(|status| status.signal() == Some(libc::SIGKILL));
            if was_killed && !slurm_conf::tracks_by_cgroup() {
                step.progress.killed.get_or_init(Instant::now);
            }
            save(step)
        }
    };
    step.ipc.cut_lifeline();
    let deadline = Instant::now() + DAEMONS_TIME;
    for daemon in step.ipc.daemons.members() {
        wait_for_exit(daemon, Some(deadline));
    }
    saved.and(release_import(step))
}

/// The importer gets the job's variables, and so may run the user's code. That must happen now: under
/// cgroup v1, slurmstepd has left the job's device filter by the time that it exits.
fn release_import(step: &Step) -> Result<()> {
    let cleanups = &step.ipc.importer_cleanups;
    if cleanups.is_empty() {
        return Ok(());
    }
    // A save may have taken two thirds of this.
    let patience = CHORES_TIME.min(slurm_conf::unkillable_step_timeout() / 6);
    do_cleanups(
        &step.program,
        cleanups,
        RunAs::UserInJob(&step.user),
        patience,
    )
}

fn save(step: &Step) -> Result<()> {
    // After a SIGKILL Slurm counts the time until it drains the node, and the signal misses the helper,
    // which is outside the step's cgroup.
    let is_out_of_time = || {
        let grace = || slurm_conf::unkillable_step_timeout() * 2 / 3;
        step.progress
            .look_for_kill(step)
            .is_some_and(|time| time.elapsed() > grace())
    };
    let recovery = || match step.options.name {
        Some(_) => {
            "the container is kept: find it with `pyxis list`, and run `pyxis export`".into()
        }
        None => how_to_recover(&rescue_name(&step.id.to_string())),
    };
    let started = start(
        &step.program,
        Kind::Save,
        &step.ipc.save,
        RunAs::UserOutsideJob(&step.user),
        Stdio::inherit(),
    );
    let mut helper = started.with_context(|| format!("the save failed; {}", recovery()))?;
    let pid = Pid::from_child(&helper);
    while !wait_for_exit(pid, Some(Instant::now() + CHECK_INTERVAL)) {
        if is_being_killed(pid) || is_out_of_time() {
            let _ = helper.kill();
            bail!(
                "the save was stopped, as the step has been killed; {}",
                recovery()
            );
        }
    }
    match helper.wait()?.signal() {
        Some(signal) => bail!("the save was killed by signal {signal}; {}", recovery()),
        // The helper has told of any failure of its own.
        None => Ok(()),
    }
}

/// Whether a process has been sent SIGKILL, but is stuck in the kernel, as on a dead file server.
fn is_being_killed(pid: Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
    let signals = pending.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    signals.is_some_and(|mask| mask & 1 << (libc::SIGKILL - 1) != 0)
}

/// srun may wait for slurmstepd to exit, so the unmount and the deletion are left to a helper.
pub fn end_step(step: &Step) -> Result<()> {
    step.ipc.cut_lifeline();
    step.ipc.save.clear();
    step.barrier.clear();
    // The job's next step waits for this process to end.
    let patience = match step.id.kind() {
        StepKind::Batch => CHORES_TIME,
        _ => Duration::ZERO,
    };
    if !step.ipc.cleanups.is_empty() {
        do_cleanups(
            &step.program,
            &step.ipc.cleanups,
            RunAs::UserOutsideJob(&step.user),
            patience,
        )?;
    }
    if is_node_sweep_due(&step.site.settings.store) {
        do_cleanups(
            &step.program,
            &single(&Cleanup::SweepNode)?,
            RunAs::Root,
            Duration::ZERO,
        )?;
    }
    Ok(())
}

pub fn end_job(spank: &Spank) -> Result<()> {
    if !Arguments::of(spank).is_ok_and(|arguments| arguments.scope == Scope::Job) {
        return Ok(());
    }
    let cleanups = single(&Cleanup::EndJob(spank.job_id()?))?;
    do_cleanups(
        &Program::for_plugin()?,
        &cleanups,
        RunAs::UserOutsideJob(&spank.user()?),
        EPILOG_TIME,
    )
}

fn single(cleanup: &Cleanup) -> Result<FdStore> {
    let store = FdStore::new()?;
    store.post(cleanup)?;
    Ok(store)
}

/// A helper that takes longer than `patience` goes on alone.
fn do_cleanups(
    program: &Program,
    cleanups: &FdStore,
    run_as: RunAs,
    patience: Duration,
) -> Result<()> {
    let mut helper = start(program, Kind::Cleanup, cleanups, run_as, Stdio::null())?;
    wait_for_exit(Pid::from_child(&helper), Some(Instant::now() + patience));
    let _ = helper.try_wait();
    Ok(())
}

fn start(
    program: &Program,
    kind: Kind,
    channel: &FdStore,
    run_as: RunAs,
    errors: Stdio,
) -> Result<Child> {
    helpers::command(program, kind, channel.receiver()?, run_as)?
        .stderr(errors)
        .outlasting_signals()
        .spawn()
        .context("cannot start a helper")
}
