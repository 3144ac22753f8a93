//! Finds the containers and images that a command line names.

use anyhow::{Context, Result};

use crate::helper::join;
use crate::image::Source;
use crate::launch::ImageRequest;
use crate::store::container::{ContainerId, ContainerName};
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

/// The running unnamed container that is shown as `name`, or else what [`find_named`] finds.
pub fn require(store: &Store, name: &str) -> Result<ContainerId> {
    let mut unnamed = store.unnamed_containers()?.into_iter();
    let found = unnamed.find(|id| id.shown_name() == name && is_running(store, id));
    let found = found.or_else(|| find_named(store, name).map(ContainerId::Named));
    found.with_context(|| {
        let advice = advice_on_missing(store, name);
        format!("there is no container {name:?} on this machine: {advice}")
    })
}

pub fn advice_on_missing(store: &Store, name: &str) -> String {
    let whereabouts = stored_names(name).find_map(|name| store.whereabouts(&name));
    whereabouts.unwrap_or("see `pyxis list`".into())
}

pub fn running_unnamed(store: &Store) -> Result<Vec<ContainerId>> {
    let mut all = store.unnamed_containers()?;
    all.retain(|id| is_running(store, id));
    Ok(all)
}

fn is_running(store: &Store, id: &ContainerId) -> bool {
    join::replies(&store.container(id)).next().is_some()
}

pub fn image_request(name: &str, source: Source) -> Result<ImageRequest> {
    Ok(ImageRequest {
        name: source.printable(name),
        pull: PullRequest::new(source.relative_to(&std::env::current_dir()?)),
        importer: None,
        announce: true,
    })
}
