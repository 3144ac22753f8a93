//! `export`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use clap::Args;

use super::force::is_forced;
use super::lookup::require;
use crate::cli::Context;
use crate::config::save::WriteOptions;
use crate::config::squash_options::SquashOptions;
use crate::helper::export::{self, gain_access, source_date_epoch};
use crate::processors;
use crate::progress::display::Style;
use crate::squashfs::Changed;
use crate::store::container::{Lower, SetupLock, sweep_containers};
use crate::store::{ImageLost, Overwrite, SaveTarget};

#[derive(Args)]
pub struct Export {
    /// The file to write [default: NAME.sqsh]
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true)]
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
        let id = require(&store, &self.name)?;
        let Context { site, environment } = context;
        let flags = SquashOptions::for_writing(site, environment)?;
        processors::obey(site, environment)?;
        let target = SaveTarget::open(
            &self
                .output
                .unwrap_or_else(|| format!("{}.sqsh", self.name).into()),
        )?;
        let setup_lock = SetupLock::acquire_existing(&store, &id)?
            .context("the container has just been removed")?;
        let is_idle = setup_lock.is_unused()?;
        let (container, in_use_lock) = (setup_lock.container.opened()?, setup_lock.lock_in_use()?);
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
            options: WriteOptions::new(&site.settings.save, flags.as_ref())?,
            source_date_epoch: source_date_epoch(environment)?,
            style: Style::Auto,
        };
        let overwrite = if is_forced(self.force, context)? {
            Overwrite::Replace
        } else {
            Overwrite::Refuse
        };
        let published = target.publish(overwrite, |file| {
            gain_access(None);
            export.write(file, target.path())
        });
        if (in_use_lock.find(&store, &id)).is_some_and(|(id, _)| id.is_removed()) {
            drop(in_use_lock);
            // What fails here is left to the next sweep.
            let _ = sweep_containers(&store).and_then(|()| store.empty_trash());
        }
        published.map_err(
            |error| match error.is::<ImageLost>() || error.is::<Changed>() {
                true => advise(error),
                false => error,
            },
        )
    }
}
