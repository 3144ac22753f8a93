//! `remove`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use super::lookup::require_named;
use crate::cli::Context;
use crate::environment::parse_switch;
use crate::helper::join;
use crate::store::container::{ContainerId, ContainerName, SetupLock};

/// The last step in a container may still be writing it to the disk.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Remove {
    /// Do not ask
    #[arg(short, long)]
    force: bool,
    #[arg(required = true)]
    names: Vec<String>,
}

impl Remove {
    pub fn run(self, context: &Context) -> Result<()> {
        let store = context.store()?;
        let remove = |name: &String| {
            let (given, name) = (name, require_named(&store, name)?);
            ensure!(
                name.as_str() == given,
                "there is no container {given:?} on this machine, but there is {name}"
            );
            if !self.force && !is_confirmed(&name)? {
                return Ok(());
            }
            let Some(setup_lock) =
                SetupLock::acquire_existing(&store, &ContainerId::Named(name.clone()))?
            else {
                return Ok(());
            };
            join::first_reply(&setup_lock.container, name.as_str())?;
            let is_running =
                join::replies(&setup_lock.container).any(|step| !step.processes().is_empty());
            ensure!(
                !is_running && setup_lock.wait_until_unused(IN_USE_TIMEOUT)?,
                "the container {name} is in use: see `pyxis list --fancy`"
            );
            setup_lock.discard(&store)
        };
        let mut failures: Vec<_> = self
            .names
            .iter()
            .filter_map(|name| remove(name).err())
            .collect();
        failures.extend(store.empty_trash().err());
        let last = failures.pop();
        failures
            .iter()
            .for_each(|error| tracing::error!("{error:#}"));
        last.map_or(Ok(()), Err)
    }
}

fn is_confirmed(name: &ContainerName) -> Result<bool> {
    eprint!("Delete the container {name} and all its files? [y/N] ");
    let mut answer = String::new();
    ensure!(
        std::io::stdin().read_line(&mut answer)? > 0,
        "no answer came: use --force to remove without asking"
    );
    Ok(parse_switch(answer.trim()) == Some(true))
}
