//! A container's variables, from their several sources.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::devices::is_selection_variable;
use crate::environment::{Change, Environment};

pub struct Variables {
    merged: Environment,
    inherited: Environment,
    /// The user's choices, which nothing from the image or the site replaces.
    chosen: BTreeSet<OsString>,
    /// Those that do not come from the job alone.
    own: BTreeSet<OsString>,
}

impl Variables {
    pub fn new(inherited: Environment, chosen: &Environment) -> Self {
        let mut merged = inherited.clone();
        merged.extend(chosen.iter());
        let chosen: BTreeSet<_> = chosen.iter().map(|(name, _)| name.to_owned()).collect();
        Self {
            merged,
            inherited,
            own: chosen.clone(),
            chosen,
        }
    }

    /// Makes changes that come from the image, which cannot replace what Slurm has set.
    pub fn apply_from_image(&mut self, changes: impl IntoIterator<Item = Change>) {
        let is_slurms = |name: &OsStr| {
            let bytes = name.as_bytes();
            bytes.starts_with(b"SLURM_") || bytes.starts_with(b"PMI") || is_selection_variable(name)
        };
        let mut changes = Vec::from_iter(changes);
        changes
            .retain(|change| !(is_slurms(change.name()) && self.inherited.contains(change.name())));
        self.apply_from_site(changes);
    }

    pub fn apply_from_site(&mut self, changes: impl IntoIterator<Item = Change>) {
        let mut changes = Vec::from_iter(changes);
        changes.retain(|change| !self.chosen.contains(change.name()));
        self.apply(&changes);
    }

    /// Makes changes that tell how the container has been built.
    pub fn apply(&mut self, changes: &[Change]) {
        self.merged.apply(changes);
        self.own
            .extend(changes.iter().map(|change| change.name().to_owned()));
    }

    pub fn merged(&self) -> &Environment {
        &self.merged
    }

    /// Without those that only the job has.
    pub fn own(&self) -> Environment {
        let mut own = self.merged.clone();
        own.retain(|name| self.own.contains(name));
        own
    }

    /// The names whose inherited values have been replaced.
    pub fn overridden(&self) -> impl Iterator<Item = &OsStr> {
        let differs = |&(name, value): &(&OsStr, &OsStr)| self.merged.get(name) != Some(value);
        self.inherited.iter().filter(differs).map(|(name, _)| name)
    }
}

/// The changes that set all of `variables`.
pub fn setting(variables: &Environment) -> Vec<Change> {
    Environment::default().changes_to(variables)
}
