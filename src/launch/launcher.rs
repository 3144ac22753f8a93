//! The settings, the store and the helpers that a start works with.

use std::cell::Cell;
use std::path::PathBuf;

use anyhow::Result;
use pyxis_base::step_ipc::{Lifeline, Slot, StepIpc};
use rustix::process::Pid;

use super::request::{ImageRequest, Request, is_users_file};
use super::trace::Trace;
use crate::channel::Channel;
use crate::config::FurtherSettings;
use crate::config::background::BackgroundSettings;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::helper::{Helper, Program};
use crate::messages::{Cleanup, FinishCopy, StoreHandle};
use crate::store::Store;

pub struct Launcher<'a> {
    pub(super) site: &'a Site,
    pub further_settings: FurtherSettings,
    /// The user's variables, as they are outside the container.
    pub(super) job: &'a Environment,
    /// The caller's working directory, which a start changes.
    pub(super) directory: PathBuf,
    pub(super) store: Store,
    pub(super) store_handle: StoreHandle,
    pub(super) program: Program,
    pub(super) trace: Trace,
    /// Whether a helper has downloaded an image for this start.
    pub(super) has_pulled: Cell<bool>,
    /// `None` for the `pyxis` command, whose containers are cleaned up by their keepers.
    ipc: Option<&'a StepIpc>,
}

impl<'a> Launcher<'a> {
    pub fn new(
        site: &'a Site,
        job: &'a Environment,
        store: Store,
        program: Program,
        ipc: Option<&'a StepIpc>,
    ) -> Result<Self> {
        let launcher = Self {
            site,
            further_settings: site.further_settings()?,
            job,
            directory: std::env::current_dir().unwrap_or_else(|_| "/".into()),
            store_handle: StoreHandle::new(&store, site)?,
            store,
            program,
            trace: Trace::new(job),
            has_pulled: Cell::new(false),
            ipc,
        };
        launcher.add_cleanup(&Cleanup::Sweep(launcher.store_handle.clone()))?;
        Ok(launcher)
    }

    pub(super) fn add_cleanup(&self, cleanup: &Cleanup) -> Result<()> {
        Ok(self
            .ipc
            .map_or(Ok(()), |ipc| ipc.post(cleanup.slot(), cleanup))?)
    }

    /// Has a helper evict and delete leftovers now, and waits for it.
    pub(super) fn sweep(&self) -> Result<()> {
        let (ours, theirs) = Channel::pair()?;
        ours.send(&Cleanup::Sweep(self.store_handle.clone()))?;
        self.program.command(Helper::Cleanup, theirs).status()?;
        Ok(())
    }

    pub(super) fn add_daemon(&self, pid: Pid) -> Result<()> {
        Ok(self.ipc.map_or(Ok(()), |ipc| ipc.daemons.add(pid))?)
    }

    /// Whether slurmstepd is ready to keep the step from ending until its image has been copied.
    pub(super) fn awaits_copy(&self, request: &Request) -> bool {
        let is_file =
            |image: &ImageRequest| is_users_file(&image.pull.source, image.importer.is_some());
        self.ipc.is_some() && request.image.as_ref().is_some_and(is_file)
    }

    pub(super) fn add_copy(&self, copy: FinishCopy) -> Result<()> {
        self.ipc.map_or(Ok(()), |ipc| ipc.post(Slot::Copy, &copy))?;
        self.add_cleanup(&Cleanup::Copy(Box::new(copy)))
    }

    /// The site's settings, which a job can only turn off.
    pub(super) fn background(&self) -> Result<BackgroundSettings> {
        let mut settings = self.further_settings.background;
        settings.enabled &= self.job.switch("PYXIS_BACKGROUND")? != Some(false);
        Ok(settings)
    }

    pub(super) fn lifeline(&self) -> Option<Lifeline> {
        self.ipc.map(StepIpc::lifeline)
    }
}
