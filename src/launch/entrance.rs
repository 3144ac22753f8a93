//! How a process gets into a container that has been built.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::devices::Visible;
use crate::environment::Change;
use crate::runtime::namespaces::Namespaces;
use crate::sys::seccomp::pretend_id_changes;

#[derive(Serialize, Deserialize)]
pub struct Entrance {
    pub namespaces: Namespaces,
    #[serde(with = "crate::bytes_as_text")]
    pub directory: PathBuf,
    /// What turns the job's variables into the container's.
    pub variables: Vec<Change>,
    pub gpus: Visible,
}

pub fn enter(namespaces: &Namespaces, directory: &std::path::Path) -> Result<()> {
    namespaces.enter()?;
    restrict(namespaces)?;
    change_directory(directory)
}

pub(super) fn restrict(namespaces: &Namespaces) -> Result<()> {
    match namespaces.user {
        Some(_) => pretend_id_changes().context("cannot install the seccomp filter"),
        None => Ok(()),
    }
}

pub(super) fn change_directory(directory: &std::path::Path) -> Result<()> {
    std::env::set_current_dir(directory)
        .with_context(|| format!("cannot enter the working directory {}", directory.display()))
}
