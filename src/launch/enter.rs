//! Moves a process into a container's namespaces.

use std::path::Path;

use anyhow::{Context, Result, bail};
use tracing::warn;

use super::enroot_variables::UNSHARE_SWITCHES;
use super::launcher::Launcher;
use super::request::{Request, UserNamespace};
use crate::runtime::namespaces::{
    Namespaces, create_cgroup_namespace, create_mount_namespace, enter_user,
};
use crate::runtime::{pid_namespace, user_namespace};
use crate::sys::seccomp::pretend_id_changes;

/// Enters a container that another process has set up.
pub fn enter(namespaces: &Namespaces, directory: &Path) -> Result<()> {
    namespaces.enter()?;
    restrict(namespaces)?;
    change_directory(directory)
}

/// Creates the namespaces of a step, or enters those that it has `joined`. The mount namespace is
/// new in both cases, and still has the host's root.
pub(super) fn own_namespaces(
    launcher: &Launcher,
    request: &Request,
    joined: Option<&Namespaces>,
) -> Result<Namespaces> {
    let Some(joined) = joined else {
        let mut unshare = request.unshare.clone();
        for (kind, name) in UNSHARE_SWITCHES {
            let is_on = launcher.site.enroot.switch(name, launcher.job, None)? == Some(true);
            if is_on && !unshare.contains(&kind) {
                unshare.push(kind);
            }
        }
        let user = match &request.user_namespace {
            UserNamespace::Given(given) => enter_user(given).map(|()| Some(given.clone()))?,
            UserNamespace::New => Some(user_namespace::enter_new(request.switches.remap_root)?),
            UserNamespace::Host => None,
        };
        // The parent stays out of the other namespaces, so that it is no process of the container.
        if request.unshares_pids {
            pid_namespace::enter_new()?;
        }
        let isolated = unshare.iter().map(|kind| kind.create());
        return Ok(Namespaces {
            user,
            isolated: isolated.collect::<Result<_>>()?,
            mount: create_mount_namespace()?,
        });
    };
    let lacks = |kind: &&_| joined.isolated.iter().all(|(has, _)| has != *kind);
    if let Some(kind) = request.unshare.iter().find(lacks) {
        bail!(
            "the running container is not in a separate {kind} namespace, so --container-unshare cannot apply"
        );
    }
    joined.user.as_ref().map_or(Ok(()), enter_user)?;
    for (kind, namespace) in &joined.isolated {
        kind.enter(namespace)?;
    }
    Ok(Namespaces {
        mount: create_mount_namespace()?,
        ..joined.clone()
    })
}

/// Gives a process in the container its own cgroup namespace and the seccomp filter.
pub(super) fn restrict(namespaces: &Namespaces) -> Result<()> {
    if let Err(error) = create_cgroup_namespace() {
        warn!("programs may not find the step's limits: {error:#}");
    }
    match namespaces.user {
        Some(_) => pretend_id_changes().context("cannot install the seccomp filter"),
        None => Ok(()),
    }
}

pub(super) fn change_directory(directory: &Path) -> Result<()> {
    std::env::set_current_dir(directory)
        .with_context(|| format!("cannot enter the working directory {}", directory.display()))
}
