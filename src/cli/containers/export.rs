//! `export`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use clap::Args;

use super::lookup::{require_named, running_unnamed};
use crate::cli::Context;
use crate::helper::save;
use crate::progress::display::Style;
use crate::store::container::{ContainerId, Lower, SetupLock};
use crate::store::{Overwrite, SaveTarget};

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
        let (container, _in_use_lock) = (setup_lock.container.clone(), setup_lock.lock_in_use()?);
        drop(setup_lock);
        let lower = match self.changes_only {
            true => Lower::None,
            false => container
                .base()
                .and_then(|base| Lower::open(&store, base))
                .map_err(|error| {
                    anyhow!("{error:#}: --changes-only exports the container's own files")
                })?,
        };
        let export = save::Export {
            container: &container,
            lower: &lower,
            settings: &context.site.settings.save,
            source_date_epoch: save::source_date_epoch(&context.environment)?,
            style: Style::Auto,
            user_namespace: None,
        };
        export.publish(
            &target,
            if self.force {
                Overwrite::Replace
            } else {
                Overwrite::Refuse
            },
        )
    }
}
