//! How one process names a container to another.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::ContainerName;
use crate::store::disk::unique_name;

/// Separates a step's label from the part that makes its directory's name unique.
const LABEL_END: char = '+';

/// Identifies a container within its store, by whichever path a process reaches the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ContainerId {
    Named(ContainerName),
    Unnamed(String),
}

impl ContainerId {
    /// The id of a new unnamed container. `label` names the step or the command that creates it.
    pub fn fresh(label: &str) -> Result<Self> {
        Ok(Self::Unnamed(format!(
            "{label}{LABEL_END}{}",
            unique_name()?
        )))
    }

    pub fn label(&self) -> &str {
        match self {
            Self::Named(name) => name.as_str(),
            Self::Unnamed(name) => name.split(LABEL_END).next().unwrap_or(name),
        }
    }

    pub fn is_named(&self) -> bool {
        matches!(self, Self::Named(_))
    }
}
