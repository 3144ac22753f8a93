//! The `pyxis` command.

mod images;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::config::site::{Site, SitePaths};
use crate::environment::Environment;
use crate::store::{Store, location};

/// Unprivileged containers, for Slurm jobs and without Slurm.
#[derive(Parser)]
#[command(name = "pyxis", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Images(images::Command),
    /// Print the version
    Version,
}

/// What every command starts from.
pub struct Context {
    pub site: Site,
    pub environment: Environment,
}

impl Context {
    fn load() -> Result<Self> {
        let environment = Environment::of_process();
        let site = Site::load(SitePaths::chosen_by(&environment))?;
        Ok(Self { site, environment })
    }

    /// The caller's store.
    pub fn store(&self) -> Result<Store> {
        let directory = location::for_commands(&self.site, &self.environment)?;
        Store::open(&directory, &self.site.settings)
    }
}

pub fn main() -> ExitCode {
    crate::log::route_to(crate::log::to_stderr);
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let context = Context::load()?;
    match command {
        Command::Images(command) => command.run(&context)?,
        Command::Version => println!("{}", env!("CARGO_PKG_VERSION")),
    }
    Ok(())
}
