//! Removes the containers that nothing uses, and keeps under a name those that a step failed to save.

use std::fs::{self, File};

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::{ContainerId, ContainerName, PREFIX, SetupLock};
use crate::store::Store;
use crate::store::layout::Area;

/// Removes the unnamed containers that are not in use, and the named ones whose creation never
/// finished. One failure does not stop the rest.
pub fn sweep_containers(store: &Store) -> Result<()> {
    let named = store.named_directories()?.into_iter();
    let is_due = |id: &ContainerId| {
        let container = store.container(id);
        !container.exists() || container.temporary_area().exists()
    };
    let named = named.map(ContainerId::Named).filter(is_due);
    sweep_each(store, named.chain(store.unnamed_containers()?))
}

/// Removes the containers that dead steps have left.
pub(crate) fn sweep_unnamed(store: &Store) -> Result<()> {
    sweep_each(store, store.unnamed_containers()?.into_iter())
}

fn sweep_each(store: &Store, all: impl Iterator<Item = ContainerId>) -> Result<()> {
    let outcomes: Vec<_> = all.map(|id| sweep_container(store, &id)).collect();
    outcomes.into_iter().collect()
}

fn sweep_container(store: &Store, id: &ContainerId) -> Result<()> {
    let Some(lock) = SetupLock::try_acquire(store, id)? else {
        return Ok(());
    };
    if !lock.is_unused()? {
        Ok(())
    } else if lock.container.exists() && id.is_named() {
        store.discard(&lock.container.temporary_area())
    } else {
        remove_or_rescue(store, lock)
    }
}

/// Moves an unused container into the trash, or rescues it if a step has failed to save it.
pub fn remove_or_rescue(store: &Store, lock: SetupLock) -> Result<()> {
    match lock.container.unsaved_step() {
        Some(step) if lock.container.exists() => rescue(store, lock, &step).map(drop),
        _ => lock.discard(store),
    }
}

/// Renames a container after `step`, so that no sweep removes it.
pub fn rescue(store: &Store, lock: SetupLock, step: &str) -> Result<ContainerName> {
    let first = ContainerName::new(&rescue_name(step))?;
    for attempt in 1.. {
        let name = match attempt {
            1 => first.clone(),
            _ => ContainerName::new(&format!("{first}_{attempt}"))?,
        };
        let renamed = store.container(&ContainerId::Named(name.clone()));
        match rustix::fs::rename(lock.container.path(), renamed.path()) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => continue,
            other => other.context("cannot give the container a name")?,
        }
        renamed.mark_saved(step);
        let _ = File::open(store.area(Area::Containers)).and_then(|area| area.sync_all());
        return Ok(name);
    }
    unreachable!("the attempts have no end")
}

/// Gives a rescued container its `former` id back, so that a sweep removes it once it is unused.
pub fn undo_rescue(store: &Store, lock: SetupLock, former: &ContainerId) -> Result<()> {
    let former = store.container(former);
    Ok(fs::rename(lock.container.path(), former.path())?)
}

/// The name that [`rescue`] gives the container of `step`, unless another container has it.
pub fn rescue_name(step: &str) -> String {
    format!("{PREFIX}unsaved_{step}")
}
