//! `remove`.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use tracing::warn;

use super::force::is_forced;
use super::lookup::require;
use crate::cli::Context;
use crate::config::site::Site;
use crate::environment::parse_switch;
use crate::helper::join;
use crate::store::container::{self, ContainerId, SetupLock};
use crate::store::{OWNER_TIMEOUT, Store, StoreOwner, own_stores, renew_holds};

/// A step that has just ended may still be writing its container to the disk.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Remove {
    /// Do not ask
    #[arg(short, long)]
    force: bool,
    /// Delete containers of this user, given by name or uid (root only)
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[arg(required = true)]
    names: Vec<String>,
}

impl Remove {
    pub fn run(self, context: &Context) -> Result<()> {
        let is_forced = is_forced(self.force, context)?;
        let mut failures = match &self.user {
            None => self.remove_own(&context.store()?, is_forced),
            Some(user) => {
                let owner = StoreOwner::find(&context.site, user)?;
                let remove =
                    |name: &String| remove_of_owner(&context.site, &owner, name, is_forced);
                self.names
                    .iter()
                    .filter_map(|name| remove(name).err())
                    .collect()
            }
        };
        let last = failures.pop();
        failures
            .iter()
            .for_each(|error| tracing::error!("{error:#}"));
        last.map_or(Ok(()), Err)
    }

    /// Returns the failures.
    fn remove_own(&self, store: &Store, is_forced: bool) -> Vec<anyhow::Error> {
        let remove = |name: &String| {
            let id = require_exactly(store, name)?;
            match is_forced || is_confirmed(name)? {
                true => lock_and_remove(store, &id),
                false => Ok(()),
            }
        };
        let mut failures: Vec<_> = self
            .names
            .iter()
            .filter_map(|name| remove(name).err())
            .collect();
        failures.extend(delete_removed(store).err());
        failures
    }
}

fn remove_of_owner(site: &Site, owner: &StoreOwner, name: &str, is_forced: bool) -> Result<()> {
    let find = || {
        let find_in = |store: Store| {
            let mut unnamed = store.unnamed_containers().ok()?.into_iter();
            // The listing also shows those of suspended and dead steps.
            let id = unnamed.find(|id| id.shown_name() == name);
            Some((id.or_else(|| require_exactly(&store, name).ok())?, store))
        };
        let mut found = own_stores(site)?.into_iter().filter_map(find_in);
        found.next().with_context(|| {
            format!(
                "{} has no container {name:?} on this node: see `pyxis list --all-users`",
                owner.name
            )
        })
    };
    if !is_forced {
        owner.ask(OWNER_TIMEOUT, || find().map(drop))?;
        if !is_confirmed(&format!("{name} of {}", owner.name))? {
            return Ok(());
        }
    }
    let jobs = owner.ask(OWNER_TIMEOUT, || {
        let (id, store) = find()?;
        let jobs = join::jobs(&store.container(&id));
        lock_and_remove(&store, &id)?;
        delete_removed(&store).map(|()| jobs)
    })?;
    for job in jobs {
        warn!(
            "the files of {name} stay while job {job} runs in it: `scancel {job}` frees their room"
        );
    }
    Ok(())
}

/// Unlike other commands, this one does not take NAME for `pyxis_NAME`.
fn require_exactly(store: &Store, name: &str) -> Result<ContainerId> {
    let id = require(store, name)?;
    ensure!(
        !id.is_named() || id.label() == name,
        "there is no container {name:?} on this machine, but there is {}",
        id.label()
    );
    Ok(id)
}

fn lock_and_remove(store: &Store, id: &ContainerId) -> Result<()> {
    SetupLock::acquire_existing(store, id)?.map_or(Ok(()), |lock| remove(store, lock))
}

fn delete_removed(store: &Store) -> Result<()> {
    let emptied = store.empty_trash();
    renew_holds(&store.settings().store);
    emptied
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
