//! Work on several threads, with results in order and bounded memory.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread;

use anyhow::{Context, Result, anyhow};

/// How many jobs for each thread may be waiting, running or done but not collected.
pub const JOBS_PER_THREAD: usize = 4;

pub type Submit<'a, J> = &'a mut dyn FnMut(J) -> Result<()>;

/// Gives each of `workers` a thread, on which it does jobs that `plan` submits. `plan` and
/// `collect` take turns on the calling thread. The first error ends everything.
pub fn run<J: Send, R: Send>(
    workers: Vec<impl FnMut(J) -> Result<R> + Send>,
    plan: impl FnOnce(Submit<J>) -> Result<()>,
    mut collect: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    let window = workers.len() * JOBS_PER_THREAD;
    let (queue, jobs) = channel::<(J, SyncSender<Result<R>>)>();
    let jobs = &Mutex::new(jobs);
    let next_job = move || jobs.lock().ok()?.recv().ok();
    let died = || anyhow!("a worker thread died");
    // `queue` moves in, so that the workers end however this returns.
    thread::scope(move |scope| {
        for mut work in workers {
            let serve = move || {
                while let Some((job, answer)) = next_job() {
                    if answer.send(work(job)).is_err() {
                        break;
                    }
                }
            };
            let started = thread::Builder::new().spawn_scoped(scope, serve);
            started.context("cannot start a thread")?;
        }
        let mut pending = VecDeque::<Receiver<Result<R>>>::new();
        let mut wait =
            |result: Receiver<_>| collect(result.recv().unwrap_or_else(|_| Err(died()))?);
        plan(&mut |job| {
            let (answer, result) = sync_channel(1);
            queue.send((job, answer)).map_err(|_| died())?;
            pending.push_back(result);
            let excess = pending.len().saturating_sub(window);
            pending.drain(..excess).try_for_each(&mut wait)
        })?;
        pending.into_iter().try_for_each(wait)
    })
}
