//! `export`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use clap::Args;

use super::lookup::{require_named, running_unnamed};
use crate::cli::Context;
use crate::helper::export::{self, gain_access, source_date_epoch};
use crate::progress::display::Style;
use crate::squashfs::Changed;
use crate::store::container::{ContainerId, Lower, SetupLock};
use crate::store::{ImageLost, Overwrite, SaveTarget};

#[derive(Args)]
pub struct Export {
    /// The file to write [default: NAME.sqsh]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
    /// Leave out the image, and write only the files that were added or changed
    #[arg(long)]
    changes_only: bool,
    name: String,
}

impl Export {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.store()?;
        let id = match running_unnamed(&store)?
            .into_iter()
            .find(|(name, _)| *name == self.name)
        {
            Some((_, id)) => id,
            None => ContainerId::Named(require_named(&store, &self.name)?),
        };
        let target = SaveTarget::open(
            &self
                .output
                .unwrap_or_else(|| format!("{}.sqsh", self.name).into()),
        )?;
        let setup_lock = SetupLock::acquire_existing(&store, &id)?
            .context("the container has just been removed")?;
        let is_idle = setup_lock.is_unused()?;
        let (container, _in_use_lock) = (setup_lock.container.clone(), setup_lock.lock_in_use()?);
        drop(setup_lock);
        let advise = |error: anyhow::Error| {
            let refetch = match error.is::<ImageLost>() {
                true => format!("`pyxis start {} true` fetches them again, and ", self.name),
                false => String::new(),
            };
            anyhow!("{error:#}: {refetch}--changes-only exports the container's own files")
        };
        let lower = match self.changes_only {
            true => Lower::None,
            false => Lower::of(&store, &container).map_err(advise)?,
        };
        let export = export::Export {
            container: &container,
            is_idle,
            lower: &lower,
            settings: &context.site.settings.save,
            source_date_epoch: source_date_epoch(&context.environment)?,
            style: Style::Auto,
        };
        let overwrite = if self.force {
            Overwrite::Replace
        } else {
            Overwrite::Refuse
        };
        let published = target.publish(overwrite, |file| {
            gain_access(None);
            export.write(file, target.path())
        });
        published.map_err(
            |error| match error.is::<ImageLost>() || error.is::<Changed>() {
                true => advise(error),
                false => error,
            },
        )
    }
}
