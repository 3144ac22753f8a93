//! `export`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;

use super::{named, running_unnamed};
use crate::cli::Context;
use crate::helper::save;
use crate::progress::display::Style;
use crate::store::container::ContainerId;
use crate::store::{Overwrite, SaveTarget};

#[derive(Args)]
pub struct Export {
    /// The file to write [default: NAME.sqsh]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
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
            None => ContainerId::Named(named(&store, &self.name)?),
        };
        let target = SaveTarget::open(
            &self
                .output
                .unwrap_or_else(|| format!("{}.sqsh", self.name).into()),
        )?;
        let gate = store
            .existing_gate(&id)?
            .context("the container has just been removed")?;
        let (container, _tenancy) = (gate.container.clone(), gate.share()?);
        drop(gate);
        let export = save::Export {
            container: &container,
            lower: &store.open_base(container.base()?)?,
            settings: &context.site.settings.save,
            source_date_epoch: save::source_date_epoch(&context.environment)?,
            style: Style::Auto,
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
