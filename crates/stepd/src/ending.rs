//! The end of a step and of a job. Helpers do all the work, and nothing here fails a job or waits so
//! long that the node is drained.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use pyxis_base::channel::{Channel, memory_file};
use pyxis_base::event::EventReport;
use pyxis_base::executable::Executable;
use pyxis_base::step_ipc::{FdStore, Slot};
use pyxis_base::sys::wait_for_exit;
use pyxis_spank::arguments::Scope;
use pyxis_spank::{Root, StepKind, slurm_conf};
use rustix::process::Pid;

use crate::helpers::{Helpers, Work};
use crate::step::ContainerStep;
use crate::sweep;

/// A daemon that is still there at Slurm's last SIGKILL costs the step a second anyway.
const DAEMONS_TIMEOUT: Duration = Duration::from_secs(1);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);
/// For the process between slurmstepd and an orphaned helper, which exits at once.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(1);
const EPILOG_TIMEOUT: Duration = Duration::from_secs(30);
/// The pins may be on a file server that does not answer.
const UNPIN_TIMEOUT: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub fn end_task(root: &Root, step: &ContainerStep) -> Result<()> {
    // Slurm's time for the step runs from the SIGKILL, so notice that as early as can be.
    step.kill_watch.killed_at();
    if step.ended_tasks.fetch_add(1, Ordering::SeqCst) + 1 < root.local_task_count()? {
        return Ok(());
    }
    step.ipc.end_posting();
    if let Ok(status) = root.task_status() {
        step.kill_watch.note_last_task(status);
    }
    step.start_report.log_if_killed(&step.subject());
    let saved = save(step);
    step.ipc.cut_lifeline();
    let deadline = Instant::now() + DAEMONS_TIMEOUT;
    for daemon in step.ipc.daemons.members() {
        wait_for_exit(daemon, Some(deadline));
    }
    // The copy in the background has stopped with the daemons.
    let copied = finish_copy(step);
    step.kill_watch.stop();
    let released = release_import(step);
    // This way the cleanup starts while Slurm waits for the kernel to remove the step's cgroups.
    let cleaned = match step.id.kind() {
        StepKind::Batch => Ok(()),
        _ => clean_up(step, Work::EarlyCleanup, ORPHAN_TIMEOUT),
    };
    saved.and(copied).and(released).and(cleaned)
}

fn save(step: &ContainerStep) -> Result<()> {
    let (request, advice) = (step.ipc.store(Slot::Save), &step.save_advice);
    if request.is_empty() {
        return Ok(());
    }
    // The save matters more than its line in the log.
    let (report, start) = (memory_file("save").map(EventReport).ok(), Instant::now());
    let output = report.as_ref().and_then(|report| report.0.try_clone().ok());
    let output = output.map_or_else(Stdio::null, Stdio::from);
    let status = await_helper(step, Work::Save, (request, output), ("the save", advice));
    (step.subject()).log_save(report.as_ref(), &status, start.elapsed());
    status.map(drop)
}

fn finish_copy(step: &ContainerStep) -> Result<()> {
    const ADVICE: &str = "it goes on after the step, so do not overwrite the image's file yet";
    let request = step.ipc.store(Slot::Copy);
    if request.is_empty() {
        return Ok(());
    }
    let what = "the copy of the image";
    await_helper(
        step,
        Work::FinishCopy,
        (request, Stdio::null()),
        (what, ADVICE),
    )
    .map(drop)
}

/// Runs a helper for as long as that is safe for the node. An error says `what` has failed, with `advice`.
fn await_helper(
    step: &ContainerStep,
    work: Work,
    (request, output): (&FdStore, Stdio),
    (what, advice): (&str, &str),
) -> Result<ExitStatus> {
    // After a SIGKILL Slurm counts the time until it drains the node, and the signal misses the helper,
    // which is outside the step's cgroup. The step cannot end while the helper has its output.
    let is_out_of_time = || {
        let grace = || slurm_conf::unkillable_step_timeout() * 2 / 3;
        (step.kill_watch.killed_at()).is_some_and(|time| time.elapsed() > grace())
    };
    let spawn = || step.helpers.spawn(work, request.output()?, output);
    let mut helper = spawn().with_context(|| format!("{what} failed; {advice}"))?;
    let (pid, start) = (Pid::from_child(&helper), Instant::now());
    while !wait_for_exit(pid, Some(Instant::now() + CHECK_INTERVAL)) {
        let cause = if is_being_killed(pid) || is_out_of_time() {
            "the step has been killed"
        } else if start.elapsed() > work.lifetime() {
            "it has taken a day"
        } else {
            continue;
        };
        let _ = helper.kill();
        bail!("{what} was stopped, as {cause}; {advice}");
    }
    let status = helper.wait()?;
    match status.signal() {
        Some(signal) => bail!("{what} was killed by signal {signal}; {advice}"),
        // The helper has reported any failure of its own.
        None => Ok(status),
    }
}

/// Whether a process has been sent SIGKILL, but is stuck in the kernel, as on a dead file server.
fn is_being_killed(pid: Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
    let signals = pending.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    signals.is_some_and(|mask| mask & 1 << (libc::SIGKILL - 1) != 0)
}

/// The importer gets the job's variables, and so may run the user's code. That must happen now: under
/// cgroup v1, slurmstepd has left the job's device filter by the time that it exits.
fn release_import(step: &ContainerStep) -> Result<()> {
    let request = step.ipc.store(Slot::Release);
    if request.is_empty() {
        return Ok(());
    }
    // A save may have taken two thirds of this.
    let timeout = CLEANUP_TIMEOUT.min(slurm_conf::unkillable_step_timeout() / 6);
    step.helpers.run(Work::Release, request.output()?, timeout)
}

/// srun may wait for slurmstepd to exit, so the unmount and the deletion are left to a helper.
fn clean_up(step: &ContainerStep, work: Work, timeout: Duration) -> Result<()> {
    for slot in [Slot::Save, Slot::Copy, Slot::JoinInfo] {
        step.ipc.store(slot).clear();
    }
    let requests = step.ipc.store(Slot::Cleanup);
    if !requests.is_empty() && !step.has_cleanup.load(Ordering::SeqCst) {
        (step.helpers).run(work, requests.output()?, timeout)?;
        step.has_cleanup.store(true, Ordering::SeqCst);
    }
    Ok(())
}

pub fn end_step(step: &ContainerStep) -> Result<()> {
    // Slurm reports no task's end if it has failed to fork them all.
    step.ipc.end_posting();
    step.ipc.cut_lifeline();
    step.kill_watch.stop();
    // The job's next step waits for this process to end, and a batch script has no next step.
    match step.id.kind() {
        StepKind::Batch => clean_up(step, Work::Cleanup, CLEANUP_TIMEOUT)?,
        _ => clean_up(step, Work::Cleanup, Duration::ZERO)?,
    }
    match &step.store_paths {
        Some(paths) if sweep::is_due(paths.stores()) => sweep::start(step.executable(), paths),
        _ => Ok(()),
    }
}

pub fn end_job(root: &Root) -> Result<()> {
    let owns_containers = (root.arguments()).is_ok_and(|arguments| arguments.scope == Scope::Job);
    let (ours, theirs) = Channel::pair()?;
    ours.send(&(root.job_id()?, owns_containers))?;
    let (executable, user) = (Executable::for_plugin()?, root.user()?);
    let timeout = if owns_containers {
        EPILOG_TIMEOUT
    } else {
        UNPIN_TIMEOUT
    };
    Helpers { executable, user }.run(Work::EndJob, theirs, timeout)
}
