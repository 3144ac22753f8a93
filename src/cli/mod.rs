//! The `pyxis` command.

mod containers;
mod cuda_check;
mod doctor;
mod images;
mod manual;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};

use crate::config::site::{Site, SitePaths};
use crate::environment::Environment;
use crate::helper;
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
    #[command(flatten)]
    Containers(containers::Command),
    /// Check this machine, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Run a CUDA kernel on each GPU, and print their UUIDs
    #[command(hide = true)]
    CudaCheck,
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the man pages into a directory
    #[command(hide = true)]
    Manual(manual::Manual),
    /// Print the version
    Version,
    /// Work for the plugin
    #[command(hide = true)]
    Helper { kind: helper::Kind },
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
    match run(parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Each container's start waits for a helper, which is spared the building of the whole parser.
fn parse() -> Command {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    if let [first, kind] = &words[..]
        && first == "helper"
        && let Ok(kind) = helper::Kind::from_str(&kind.to_string_lossy(), false)
    {
        return Command::Helper { kind };
    }
    Arguments::parse().command
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Images(command) => command.run(&Context::load()?),
        Command::Containers(command) => command.run(&Context::load()?),
        Command::Doctor(command) => command.run(),
        Command::CudaCheck => cuda_check::run(),
        Command::Completions(command) => command.run(Arguments::command()),
        Command::Manual(command) => command.run(Arguments::command()),
        Command::Version => print(env!("CARGO_PKG_VERSION")),
        Command::Helper { kind } => helper::run(kind),
    }
}

/// Prints a line. A reader that has seen enough, such as `head`, is no failure.
fn print(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(e) if e.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}
