//! The end of containers that nobody uses, and the rescue of those whose save did not happen.

use std::fs::{self, File};

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::{ContainerId, ContainerName, Gate, PREFIX};
use crate::store::{Area, Store};

impl Store {
    /// Discards the unnamed containers without a tenant, and the named ones that were never
    /// finished. One failure does not stop the rest.
    pub fn sweep_containers(&self) -> Result<()> {
        let named = self
            .named_directories()?
            .into_iter()
            .map(ContainerId::Named);
        let is_due = |id: &ContainerId| {
            let container = self.container(id);
            !container.exists() || container.temporary_area().exists()
        };
        let all = named.filter(is_due).chain(self.unnamed_containers()?);
        let outcomes: Vec<_> = all.map(|id| self.sweep_container(&id)).collect();
        outcomes.into_iter().collect()
    }

    fn sweep_container(&self, id: &ContainerId) -> Result<()> {
        let Some(gate) = self.free_gate(id)? else {
            return Ok(());
        };
        let container = &gate.container;
        if !gate.is_vacant()? {
            Ok(())
        } else if container.exists() && id.is_named() {
            self.discard(&container.temporary_area())
        } else {
            self.end(gate)
        }
    }

    /// Discards a vacant container, unless a step has failed to save it.
    pub fn end(&self, gate: Gate) -> Result<()> {
        match gate.container.unsaved_steps().first() {
            Some(step) if gate.container.exists() => self.rescue(gate, step).map(drop),
            _ => gate.discard(self),
        }
    }

    /// Gives a container a name after `step`, under which it stays.
    pub fn rescue(&self, gate: Gate, step: &str) -> Result<ContainerName> {
        let first = ContainerName::new(&rescue_name(step))?;
        for attempt in 1.. {
            let name = match attempt {
                1 => first.clone(),
                _ => ContainerName::new(&format!("{first}_{attempt}"))?,
            };
            let place = self.container(&ContainerId::Named(name.clone()));
            match rustix::fs::rename(gate.container.path(), place.path()) {
                Err(Errno::NOTEMPTY | Errno::EXIST) => continue,
                renamed => renamed.context("cannot give the container a name")?,
            }
            place.note_saved(step);
            let _ = File::open(self.area(Area::Containers)).and_then(|area| area.sync_all());
            return Ok(name);
        }
        unreachable!("the attempts have no end")
    }

    /// Takes the name from a rescued container, so that a sweep removes it after its last tenant.
    pub fn abandon(&self, gate: Gate, former: &ContainerId) -> Result<()> {
        Ok(fs::rename(
            gate.container.path(),
            self.container(former).path(),
        )?)
    }
}

/// The name that a container which `step` has not saved is kept under, unless another has it.
pub fn rescue_name(step: &str) -> String {
    format!("{PREFIX}unsaved_{step}")
}
