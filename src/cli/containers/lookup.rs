//! Finds the containers and images that a command line names.

use anyhow::{Context, Result};

use crate::helper::join;
use crate::image::Source;
use crate::launch::ImageRequest;
use crate::store::container::{ContainerId, ContainerName, PREFIX};
use crate::store::{PullRequest, Store};

/// The container that is stored under `name`, or that Slurm knows by it.
pub fn find_named(store: &Store, name: &str) -> Option<ContainerName> {
    let exists = |name: &ContainerName| store.container(&ContainerId::Named(name.clone())).exists();
    stored_names(name).find(exists)
}

fn stored_names(name: &str) -> impl Iterator<Item = ContainerName> {
    let names = [
        ContainerName::new(name),
        ContainerName::for_slurm(name, None),
    ];
    names.into_iter().flatten()
}

/// As [`find_named`], but a missing container is an error.
pub fn require_named(store: &Store, name: &str) -> Result<ContainerName> {
    find_named(store, name).with_context(|| {
        let advice = advice_on_missing(store, name);
        format!("there is no container {name:?} on this machine: {advice}")
    })
}

pub fn advice_on_missing(store: &Store, name: &str) -> String {
    let whereabouts = stored_names(name).find_map(|name| store.whereabouts(&name));
    whereabouts.unwrap_or("see `pyxis list`".into())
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
