//! How job options reach the nodes, and the commands that a job runs.
//!
//! Slurm's own way keeps only the last value of an option, mixes up the components of a
//! heterogeneous job, and on older releases loses everything under `--export=NONE`. Variables whose
//! names start with `SLURM_` always arrive.

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::job_options::{Component, JobOptions};
use crate::channel::VERSION;
use crate::environment::{Change, Environment};

/// The kernel's limit for one variable is 128 KiB.
const PIECE_SIZE: usize = 100_000;

/// For a batch script. Slurm adds such variables after `--export-file` has cleared all others.
pub const BATCH_REQUEST: JobVariable<Vec<Component>> =
    JobVariable("SLURM_SPANK_PYXIS_REQUEST", PhantomData);
/// For the step that srun starts.
pub const REQUEST: JobVariable<Vec<Component>> = JobVariable("SLURM_PYXIS_REQUEST", PhantomData);
/// For the commands inside a job, by heterogeneous component.
pub const INHERITED: JobVariable<Vec<JobOptions>> =
    JobVariable("SLURM_PYXIS_INHERITED", PhantomData);

/// For sbatch itself, when it executes itself again.
pub const HETJOB_COMPONENTS: JobVariable<Vec<Component>> =
    JobVariable("SLURM_PYXIS_FORESEEN", PhantomData);

/// A value as JSON, in as many variables as it takes.
pub struct JobVariable<T>(&'static str, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> JobVariable<T> {
    fn names(&self) -> impl Iterator<Item = String> {
        let further = (1..).map(|number| format!("{}_{number}", self.0));
        std::iter::once(self.0.to_owned()).chain(further)
    }

    /// Release 0.1.0 does not set it.
    fn version_name(&self) -> String {
        format!("{}_VERSION", self.0)
    }

    pub fn read(&self, variables: &Environment) -> Result<Option<T>> {
        let version = variables
            .text(&self.version_name())
            .and_then(|text| text.parse().ok());
        ensure!(
            version <= Some(u32::from(VERSION)) || !variables.contains(self.0),
            "the job's options come from a later release of pyxis-rs: upgrade it on this host"
        );
        let pieces = self.names().map_while(|name| variables.get(name));
        let text: Vec<u8> = pieces.flat_map(OsStr::as_bytes).copied().collect();
        let value = (!text.is_empty())
            .then(|| serde_json::from_slice(&text))
            .transpose();
        value.with_context(|| {
            format!(
                "the variable {} has been damaged: leave it as it is",
                self.0
            )
        })
    }

    /// The changes that put `value` in place of what `variables` carry.
    pub fn write(&self, value: Option<&T>, variables: &Environment) -> Result<Vec<Change>> {
        let text = value
            .map(serde_json::to_vec)
            .transpose()?
            .unwrap_or_default();
        let pieces = text.chunks(PIECE_SIZE).map(OsStr::from_bytes);
        let mut changes: Vec<_> = self
            .names()
            .zip(pieces)
            .map(|(name, piece)| Change::set(name, piece))
            .collect();
        let stale = self
            .names()
            .skip(changes.len())
            .take_while(|name| variables.contains(name));
        changes.extend(stale.map(Change::unset));
        match value {
            Some(_) => changes.push(Change::set(self.version_name(), VERSION.to_string())),
            None if variables.contains(self.version_name()) => {
                changes.push(Change::unset(self.version_name()))
            }
            None => {}
        }
        Ok(changes)
    }
}
