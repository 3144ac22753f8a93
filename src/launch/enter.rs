//! How a process gets into a container that has been built.

use anyhow::{Context, Result};
use tracing::warn;

use crate::runtime::namespaces::{Namespaces, create_cgroup_namespace};
use crate::sys::seccomp::pretend_id_changes;

pub fn enter(namespaces: &Namespaces, directory: &std::path::Path) -> Result<()> {
    namespaces.enter()?;
    restrict(namespaces)?;
    change_directory(directory)
}

/// What each process gets for itself, once it is in the container's namespaces.
pub(super) fn restrict(namespaces: &Namespaces) -> Result<()> {
    if let Err(error) = create_cgroup_namespace() {
        warn!("programs may not find the step's limits: {error:#}");
    }
    match namespaces.user {
        Some(_) => pretend_id_changes().context("cannot install the seccomp filter"),
        None => Ok(()),
    }
}

pub(super) fn change_directory(directory: &std::path::Path) -> Result<()> {
    std::env::set_current_dir(directory)
        .with_context(|| format!("cannot enter the working directory {}", directory.display()))
}
