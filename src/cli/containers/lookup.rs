//! Finds the containers and images that a command line names.

use anyhow::{Context, Result};

use crate::helper::join;
use crate::image::Source;
use crate::launch::ImageRequest;
use crate::store::container::{ContainerId, ContainerName, PREFIX};
use crate::store::{PullRequest, Store};

/// The container that is stored under `name`, or that Slurm knows by it.
pub fn find_named(store: &Store, name: &str) -> Option<ContainerName> {
    let names = [
        ContainerName::new(name),
        ContainerName::for_slurm(name, None),
    ];
    let exists = |name: &ContainerName| store.container(&ContainerId::Named(name.clone())).exists();
    names.into_iter().flatten().find(exists)
}

/// As [`find_named`], but a missing container is an error.
pub fn require_named(store: &Store, name: &str) -> Result<ContainerName> {
    let found = find_named(store, name);
    found.with_context(|| {
        format!("there is no container {name:?} on this machine: see `pyxis list`")
    })
}

/// The unnamed containers that run, with the names that they are shown under.
pub fn running_unnamed(store: &Store) -> Result<Vec<(String, ContainerId)>> {
    let mut all = store.unnamed_containers()?;
    all.retain(|id| join::replies(&store.container(id)).next().is_some());
    Ok(all
        .into_iter()
        .map(|id| (format!("{PREFIX}{}", id.label()), id))
        .collect())
}

pub fn image_request(name: &str, source: Source) -> Result<ImageRequest> {
    Ok(ImageRequest {
        name: name.to_owned(),
        pull: PullRequest::new(source.relative_to(&std::env::current_dir()?)),
        importer: None,
        announce: true,
    })
}
