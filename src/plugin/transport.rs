//! How settled options reach the nodes, and the commands that a job runs.
//!
//! Slurm's own way keeps only the last value of an option, mixes up the components of a
//! heterogeneous job, and on older releases loses everything under `--export=NONE`. Variables whose
//! names start with `SLURM_` always arrive.

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::options::Choices;
use crate::environment::{Change, Environment};

/// The kernel's limit for one variable is 128 KiB.
const PIECE_SIZE: usize = 100_000;

/// For a batch script. Slurm adds such variables after `--export-file` has cleared all others.
pub const BATCH_REQUEST: Carrier<Vec<Component>> =
    Carrier("SLURM_SPANK_PYXIS_REQUEST", PhantomData);
/// For the step that srun starts.
pub const REQUEST: Carrier<Vec<Component>> = Carrier("SLURM_PYXIS_REQUEST", PhantomData);
/// For the commands inside a job, by heterogeneous component.
pub const INHERITED: Carrier<Vec<Choices>> = Carrier("SLURM_PYXIS_INHERITED", PhantomData);

/// For sbatch itself, when it is started anew.
pub const FORESEEN: Carrier<Vec<Component>> = Carrier("SLURM_PYXIS_FORESEEN", PhantomData);

/// A step, or one part of a heterogeneous one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Component {
    /// The part of a heterogeneous job that it runs in.
    pub group: usize,
    pub choices: Choices,
    /// Whether it runs in the same image as the script that starts it.
    pub has_scripts_image: bool,
    pub task_prolog: Option<PathBuf>,
    /// Whether srun sends the program to the nodes.
    pub broadcasts: bool,
    /// Whether srun was given `--gres-flags=allow-task-sharing`.
    pub shares_gpus: bool,
    /// Whether a task lasts until its cgroup is empty.
    pub waits_for_children: bool,
    /// With a node's name added, the file that tells srun of a failed save.
    pub failure_note: Option<PathBuf>,
}

/// A value as JSON, in as many variables as it takes.
pub struct Carrier<T>(&'static str, PhantomData<T>);

impl<T: Serialize + DeserializeOwned> Carrier<T> {
    fn names(&self) -> impl Iterator<Item = String> {
        let further = (1..).map(|number| format!("{}_{number}", self.0));
        std::iter::once(self.0.to_owned()).chain(further)
    }

    pub fn read(&self, variables: &Environment) -> Result<Option<T>> {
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
        Ok(changes)
    }
}

/// What the commands of a job take over for one of its parts. Parts take the previous one's.
pub fn inherited_by(group: usize, inherited: &[Choices]) -> Choices {
    inherited
        .get(group)
        .or(inherited.last())
        .cloned()
        .unwrap_or_default()
}
