//! The commands that make, run, list and remove containers.

mod create;
mod export;
mod list;
mod remove;
mod start;

use anyhow::{Context as _, Result};
use clap::Subcommand;

use super::Context;
use crate::helper::keeper;
use crate::image::Source;
use crate::launch::WantedImage;
use crate::store::container::{ContainerId, ContainerName, PREFIX};
use crate::store::{PullRequest, Store};

#[derive(Subcommand)]
pub enum Command {
    /// Make a named container from a SquashFS file or an unpacked directory
    Create(create::Create),
    /// Make a named container from a registry's image
    Load(create::Load),
    /// Run a command in a container, or straight from an image
    Start(start::Start),
    /// Run a command in the container of a process
    Exec(start::Exec),
    /// List the containers
    List(list::List),
    /// Delete containers
    Remove(remove::Remove),
    /// Save a container as a SquashFS file
    Export(export::Export),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create(command) => command.run(context),
            Self::Load(command) => command.run(context),
            Self::Start(command) => command.run(context),
            Self::Exec(command) => command.run(),
            Self::List(command) => command.run(context),
            Self::Remove(command) => command.run(context),
            Self::Export(command) => command.run(context),
        }
    }
}

/// The container that is stored under `name`, or that Slurm knows by it.
fn find_named(store: &Store, name: &str) -> Option<ContainerName> {
    let names = [
        ContainerName::new(name),
        ContainerName::for_slurm(name, None),
    ];
    let exists = |name: &ContainerName| store.container(&ContainerId::Named(name.clone())).exists();
    names.into_iter().flatten().find(exists)
}

fn named(store: &Store, name: &str) -> Result<ContainerName> {
    let found = find_named(store, name);
    found.with_context(|| {
        format!("there is no container {name:?} on this machine: see `pyxis list`")
    })
}

/// The unnamed containers that run, with the names that they are shown under.
fn running_unnamed(store: &Store) -> Result<Vec<(String, ContainerId)>> {
    let mut all = store.unnamed_containers()?;
    all.retain(|id| keeper::join_replies(&store.container(id)).next().is_some());
    Ok(all
        .into_iter()
        .map(|id| (format!("{PREFIX}{}", id.label()), id))
        .collect())
}

fn wanted_image(name: &str, source: Source) -> Result<WantedImage> {
    Ok(WantedImage {
        name: name.to_owned(),
        pull: PullRequest::new(source.relative_to(&std::env::current_dir()?)),
        importer: None,
        announce: true,
    })
}
