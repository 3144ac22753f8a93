//! The commands that fetch, push, list and remove images.

mod fetch;
mod inspect;
mod list;
mod prune;
pub(super) mod push;
mod verify;

use anyhow::Result;
use clap::Subcommand;

use super::Context;

#[derive(Subcommand)]
pub enum Command {
    /// Fetch images, so that jobs start from them at once
    Pull(fetch::Pull),
    /// Send an image or a container to a registry, or write it in OCI's format
    Push(push::Push),
    /// Show an image's digest, size, layers and settings
    Inspect(inspect::Inspect),
    /// Write an image as a .sqsh file
    Import(fetch::Import),
    /// Print the digest that an image's name points to
    Digest(fetch::Resolve),
    /// List the images that need no download
    Images(list::List),
    /// Remove images: by default, those that the site's limits ask for
    Prune(prune::Prune),
    /// Check the store's images for damage
    Verify(verify::Verify),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Pull(command) => command.run(context),
            Self::Push(command) => command.run(context),
            Self::Inspect(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Digest(command) => command.run(context),
            Self::Images(command) => command.run(context),
            Self::Prune(command) => command.run(context),
            Self::Verify(command) => command.run(context),
        }
    }
}
