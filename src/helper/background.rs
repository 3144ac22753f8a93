//! What is done with a `.sqsh` while a step runs from it.
//!
//! The FUSE server keeps the schedule. Each task is a process of its own at idle priority, so it
//! shares no lock with the server, is the OOM killer's first choice, and can be killed at any time.

use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pyxis_base::cgroup::memory_limit;
use pyxis_base::executable::Helper;
use tracing::warn;

use super::program::Program;
use crate::channel::Channel;
use crate::messages::{Background, BackgroundPlan, BackgroundTask, StoreHandle};
use crate::squashfs::Server;
use crate::store::container::ImageFile;
use crate::store::location::is_on_network;
use crate::store::{Allowance, Store, find_copy, time_in_use, unpack_in_background};
use crate::sys::priority::become_idle;
use crate::sys::process::{CommandSetup, HelperSetup};

/// So much of a file that may change is summed at once. On a file server the rest waits for the copy,
/// since a thousand nodes may be starting from it.
const SUMMED_AT_START: u64 = 64 << 20;
/// The rest is summed once the command has loaded what it needs to start.
const SUM_ALL_AFTER: Duration = Duration::from_secs(10);
/// Unpacking takes some tens of megabytes, which a job with less memory than this might miss.
const LEAST_MEMORY: u64 = 512 << 20;

pub(super) struct Schedule<'a> {
    server: &'a Server,
    handle: &'a StoreHandle,
    store: Store,
    image: &'a ImageFile,
    /// The tasks that are left, and when each is due. An earlier one interrupts a later one.
    tasks: Vec<(BackgroundTask, Instant)>,
    running: Option<Running>,
    /// Whether the server still reads a file that its user may change.
    awaits_copy: bool,
}

/// Dropping it kills the task.
struct Running {
    task: BackgroundTask,
    process: Child,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl<'a> Schedule<'a> {
    /// `start` is when the step began.
    pub fn new(
        server: &'a Server,
        (handle, image): (&'a StoreHandle, &'a ImageFile),
        plan: BackgroundPlan,
        start: Instant,
    ) -> Result<Self> {
        let store = handle.open(&handle.site()?.settings)?;
        let mut tasks = Vec::new();
        if plan.copies_at_once {
            tasks.push((BackgroundTask::CopyForContainer, start));
        } else if let Some(delay) = plan.copy_after {
            tasks.push((BackgroundTask::Checksums(SUMMED_AT_START), start));
            tasks.push((BackgroundTask::Copy, start + delay));
            if image.identity.size() > SUMMED_AT_START && !is_on_network(&image.path) {
                tasks.push((BackgroundTask::Checksums(u64::MAX), start + SUM_ALL_AFTER));
            }
        }
        if let Some(delay) = plan.unpack_after
            && memory_limit().is_none_or(|limit| limit >= LEAST_MEMORY)
            && let Ok(in_use) = time_in_use(&store, &image.identity)
        {
            tasks.push((BackgroundTask::Unpack, start + delay.saturating_sub(in_use)));
        }
        Ok(Self {
            server,
            handle,
            store,
            image,
            tasks,
            running: None,
            awaits_copy: image.may_change(),
        })
    }

    pub fn is_done(&self) -> bool {
        self.tasks.is_empty() && !self.awaits_copy
    }

    /// Starts the task that is due, and has the server read the copy once any step has made one.
    pub fn advance(&mut self) {
        let has_ended = |running: &mut Running| !matches!(running.process.try_wait(), Ok(None));
        if let Some(ended) = self.running.take_if(has_ended) {
            self.finish(ended.task);
        } else {
            self.switch_to_copy();
        }
        if let Some((task @ BackgroundTask::CopyForContainer, _)) = self.tasks.first_mut()
            && self.image.has_waiting_writer()
        {
            *task = BackgroundTask::CopyForWriter;
        }
        let due = self.tasks.iter().find(|(_, time)| *time <= Instant::now());
        let due = due.map(|(task, _)| *task);
        if due != self.running.as_ref().map(|running| running.task) {
            self.running = None;
            self.running = due.and_then(|task| self.start(task).ok());
            if let (Some(task), None) = (due, &self.running) {
                self.finish(task);
            }
        }
    }

    fn finish(&mut self, task: BackgroundTask) {
        self.tasks.retain(|(other, _)| *other != task);
        self.switch_to_copy();
    }

    fn start(&self, task: BackgroundTask) -> Result<Running> {
        let (ours, theirs) = Channel::pair()?;
        let copy = find_copy(&self.store, &self.image.identity)?;
        ours.send(&Background {
            store: self.handle.clone(),
            image: copy.map_or(self.image.clone(), |copy| self.image.with_copy(copy)),
            task,
        })?;
        let program = Program::this()?;
        let mut command = program.command(Helper::Background, theirs);
        let command = command.outlasting_signals().dying_with_parent();
        let process = command.first_for_oom_killer().spawn()?;
        Ok(Running { task, process })
    }

    fn switch_to_copy(&mut self) {
        if self.awaits_copy
            && let Ok(Some(copy)) = find_copy(&self.store, &self.image.identity)
        {
            if let Err(error) = self.server.switch(copy) {
                warn_of_no_copy(self.image, &error);
            }
            self.image.admit_writers();
            self.awaits_copy = false;
            (self.tasks).retain(|(task, _)| *task == BackgroundTask::Unpack);
        }
    }
}

pub(super) fn run(channel: &Channel) -> Result<()> {
    let Background { store, image, task } = channel.receive()?.context("no request came")?;
    let opened = store.open(&store.site()?.settings)?;
    if task != BackgroundTask::CopyForWriter {
        become_idle();
    }
    // A failure costs the step nothing. The helper that finishes a container's copy reports its own.
    let _ = match task {
        BackgroundTask::Checksums(length) => image.take_checksums(length),
        BackgroundTask::Copy => (image.copy_in_background(&opened, Allowance::WithinLimits))
            .inspect_err(|error| warn_of_no_copy(&image, error)),
        BackgroundTask::CopyForContainer | BackgroundTask::CopyForWriter => {
            image.copy_in_background(&opened, Allowance::DownToFloor)
        }
        BackgroundTask::Unpack => (image.read_in_order())
            .and_then(|content| unpack_in_background(&opened, &content, &image.identity)),
    };
    Ok(())
}

fn warn_of_no_copy(image: &ImageFile, error: &anyhow::Error) {
    let path = image.path.display();
    warn!("{path} must not change while the step runs: {error:#}");
}
