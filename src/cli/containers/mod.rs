//! The commands that make, run, list and remove containers.

mod batch;
mod config_script;
mod create;
mod exec;
pub(super) mod export;
mod force;
mod list;
pub(super) mod lookup;
mod remove;
mod start;

use anyhow::Result;
use clap::Subcommand;

use super::Context;

#[derive(Subcommand)]
pub enum Command {
    /// Make a named container from a SquashFS file or an unpacked directory
    Create(create::Create),
    /// Make a named container from a registry's image
    Load(create::Load),
    /// Run a command in a container, or straight from an image
    Start(start::Start),
    /// Start the container that a configuration script names
    Batch(batch::Batch),
    /// Run a command in the container of a process
    Exec(exec::Exec),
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
            Self::Batch(command) => command.run(context),
            Self::Exec(command) => command.run(),
            Self::List(command) => command.run(context),
            Self::Remove(command) => command.run(context),
            Self::Export(command) => command.run(context),
        }
    }
}
