//! `export`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use clap::Args;

use super::force::is_forced;
use super::lookup::require;
use crate::cli::Context;
use crate::cli::output::print;
use crate::cli::target::{Target, TargetKind};
use crate::helper::commit::Commit;
use crate::helper::export::{self, gain_access, source_date_epoch};
use crate::plugin::job::own_job_key;
use crate::processors;
use crate::progress::display::Style;
use crate::squashfs::Changed;
use crate::store::container::{ContainerId, Lower, SetupLock, sweep_containers};
use crate::store::{ImageLost, Overwrite, Pusher, Store};

#[derive(Args)]
pub struct Export {
    /// The .sqsh to write, or docker://REGISTRY/IMAGE:TAG, oci:DIRECTORY or oci-archive:FILE [default: NAME.sqsh]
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
        let overwrite = match is_forced(self.force, context)? {
            true => Overwrite::Replace,
            false => Overwrite::Refuse,
        };
        let target = match &self.output {
            Some(output) => Target::open(output, overwrite, context)?,
            None => Target::file(format!("{}.sqsh", self.name).as_ref(), overwrite, context)?,
        };
        export(
            context,
            &store,
            (&id, &self.name),
            self.changes_only,
            target,
        )
    }
}

/// `name` is the user's word for the container.
pub fn export(
    context: &Context,
    store: &Store,
    (id, name): (&ContainerId, &str),
    changes_only: bool,
    target: Target,
) -> Result<()> {
    let Context { site, environment } = context;
    let source_date_epoch = source_date_epoch(environment)?;
    processors::obey(site, environment)?;
    let setup_lock =
        SetupLock::acquire_existing(store, id)?.context("the container has just been removed")?;
    let is_idle = setup_lock.is_unused()?;
    let (container, in_use_lock) = (&setup_lock.container.opened()?, setup_lock.lock_in_use()?);
    drop(setup_lock);
    let advise = |error: anyhow::Error| {
        let refetch = match error.is::<ImageLost>() {
            true => format!("`pyxis start {name} true` fetches them again, and "),
            false => String::new(),
        };
        anyhow!("{error:#}: {refetch}--changes-only exports the container's own files")
    };
    let lower = &match changes_only {
        true => Lower::None,
        false => Lower::of(store, container).map_err(advise)?,
    };
    let style = Style::Auto;
    let published = match target.kind {
        TargetKind::File(file, options) => file.publish(target.overwrite, |written| {
            gain_access(None);
            let export = export::Export {
                container,
                is_idle,
                lower,
                options,
                source_date_epoch,
                style,
            };
            export.write(written, file.path())
        }),
        TargetKind::Push(destination) => {
            let (caller, pusher) = (
                (site, environment),
                Pusher::current(store, own_job_key(environment)),
            );
            gain_access(None);
            let commit = Commit {
                store,
                caller,
                container,
                is_idle,
                lower,
                source_date_epoch,
                pusher,
                style,
            };
            commit.push(&destination, target.overwrite).and_then(print)
        }
    };
    if (in_use_lock.find(store, id)).is_some_and(|(id, _)| id.is_removed()) {
        drop(in_use_lock);
        // What fails here is left to the next sweep.
        let _ = sweep_containers(store).and_then(|()| store.empty_trash());
    }
    published.map_err(
        |error| match error.is::<ImageLost>() || error.is::<Changed>() {
            true => advise(error),
            false => error,
        },
    )
}
