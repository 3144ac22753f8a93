//! The helpers that give a named container the store's copy of its `.sqsh`, while a step waits.

use anyhow::{Context, Result, anyhow};
use pyxis_base::executable::Helper;

use super::request::HelperRequest;
use crate::channel::Channel;
use crate::messages::{CopyFile, FinishCopy};
use crate::progress::display::show;
use crate::store::container::{ContainerId, ImageFile};
use crate::store::{Store, epilog_lock};

impl CopyFile {
    fn copy_into(&self, store: &Store) -> Result<ImageFile> {
        let label = format!("copying {} into the store", self.image.path.display());
        show(&label, self.style, |progress| {
            self.image.copy_for_container(store, progress)
        })
    }
}

/// Before the step's command.
impl HelperRequest for CopyFile {
    const HELPER: Helper = Helper::CopyFile;
    type Reply = ImageFile;

    fn run(self) -> Result<ImageFile> {
        let copied = self.copy_into(&self.store.open(&self.store.site()?.settings)?);
        copied.with_context(|| format!("cannot copy {}", self.image.path.display()))
    }
}

pub(super) fn finish(channel: &Channel) -> Result<()> {
    let request: FinishCopy = channel.collect()?.context("no request came")?;
    request.run()
}

impl FinishCopy {
    /// Does what the work in the background has left, after the step's command.
    pub(super) fn run(&self) -> Result<()> {
        let outcome = self.copy_if_needed();
        self.copy.image.admit_writers();
        outcome.map_err(|error| {
            let (name, path) = (self.container.label(), self.copy.image.path.display());
            anyhow!(
                "cannot copy {path} into the store: {error:#}; the container {name} starts only from \
                 that file as it was, and `pyxis export --changes-only {name}` gives its own files"
            )
        })
    }

    /// The container may have failed to start, or have been removed.
    fn copy_if_needed(&self) -> Result<()> {
        let CopyFile { store, image, .. } = &self.copy;
        if epilog_lock::is_being_deleted(&store.open_path()) {
            return Ok(());
        }
        // A mistake in the site's settings is no reason to lose the container.
        let store = store.open(&store.site().map(|site| site.settings).unwrap_or_default())?;
        match self.in_use_lock.find(&store, &self.container) {
            Some((ContainerId::Named(_), found))
                if found.exists() && found.base().is_ok_and(|base| base == image.base()) =>
            {
                self.copy.copy_into(&store).map(drop)
            }
            _ => Ok(()),
        }
    }
}
