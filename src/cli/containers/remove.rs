//! `remove`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;

use super::force::is_forced;
use super::lookup::require;
use crate::cli::Context;
use crate::environment::parse_switch;
use crate::helper::join;
use crate::store::container::{self, SetupLock};
use crate::store::{Store, renew_holds};

/// A step that has just ended may still be writing its container to the disk.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(5);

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
        let (store, is_forced) = (context.store()?, is_forced(self.force, context)?);
        let remove = |name: &String| {
            let id = require(&store, name)?;
            ensure!(
                !id.is_named() || id.label() == name,
                "there is no container {name:?} on this machine, but there is {}",
                id.label()
            );
            if !is_forced && !is_confirmed(name)? {
                return Ok(());
            }
            SetupLock::acquire_existing(&store, &id)?.map_or(Ok(()), |lock| remove(&store, lock))
        };
        let mut failures: Vec<_> = self
            .names
            .iter()
            .filter_map(|name| remove(name).err())
            .collect();
        failures.extend(store.empty_trash().err());
        renew_holds(&store.settings().store);
        let last = failures.pop();
        failures
            .iter()
            .for_each(|error| tracing::error!("{error:#}"));
        last.map_or(Ok(()), Err)
    }
}

/// Frees the container's name. The steps that run in it keep its files.
pub(super) fn remove(store: &Store, setup_lock: SetupLock) -> Result<()> {
    let timeout = match join::sockets(&setup_lock.container).is_empty() {
        true => IN_USE_TIMEOUT,
        false => Duration::ZERO,
    };
    container::remove(store, setup_lock, timeout)
}

fn is_confirmed(name: &str) -> Result<bool> {
    eprint!("Delete the container {name} and all its files? [y/N] ");
    let mut answer = String::new();
    ensure!(
        std::io::stdin().read_line(&mut answer)? > 0,
        "no answer came: use --force to remove without asking"
    );
    Ok(parse_switch(answer.trim()) == Some(true))
}
