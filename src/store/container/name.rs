//! The names that containers are stored under.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The names of the containers that Slurm steps create start with this.
pub const PREFIX: &str = "pyxis_";

const MAX_LENGTH: usize = 255;

/// A container's name, checked to be a valid file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContainerName(String);

impl ContainerName {
    pub fn new(name: &str) -> Result<Self> {
        ensure!(
            !["", ".", ".."].contains(&name),
            "{name:?} cannot be a container's name"
        );
        ensure!(
            !name.contains(|c: char| c == '/' || c.is_control()),
            "the container name {name:?} must not contain / or a control character"
        );
        ensure!(
            name.len() <= MAX_LENGTH,
            "the container name {name} is too long: the limit is {MAX_LENGTH} bytes"
        );
        Ok(Self(name.to_owned()))
    }

    /// The stored form of a name given to Slurm. `job` is set if the container ends with its job.
    pub fn for_slurm(name: &str, job: Option<u32>) -> Result<Self> {
        match job {
            Some(job) => Self::new(&format!("{PREFIX}{job}_{name}")),
            None => Self::new(&format!("{PREFIX}{name}")),
        }
    }

    pub fn belongs_to_job(&self, job: u32) -> bool {
        self.0.starts_with(&format!("{PREFIX}{job}_"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ContainerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
