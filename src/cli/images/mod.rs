//! The commands that fetch, list and remove images.

mod fetch;
mod upkeep;

use anyhow::Result;
use clap::Subcommand;

use super::{Context, print};
use crate::image::Source;

#[derive(Subcommand)]
pub enum Command {
    /// Fetch images, so that jobs start from them at once
    Pull(fetch::Pull),
    /// Write an image as a .sqsh file
    Import(fetch::Import),
    /// Print the digest that an image's name points to
    Digest(fetch::Resolve),
    /// List the images at hand
    Images(upkeep::List),
    /// Remove images: by default, those that the site's limits ask for
    Prune(upkeep::Prune),
    /// Check the store's images for damage
    Verify(upkeep::Verify),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Pull(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Digest(command) => command.run(context),
            Self::Images(command) => command.run(context),
            Self::Prune(command) => command.run(context),
            Self::Verify(command) => command.run(context),
        }
    }
}

fn parse_source(text: &str, context: &Context) -> Result<Source> {
    let source = Source::parse(text, &context.site.settings.registries)?;
    Ok(source.relative_to(&std::env::current_dir().unwrap_or_default()))
}
