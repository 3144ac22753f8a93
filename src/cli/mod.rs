//! The `pyxis` command.

mod all_users;
mod attach;
mod build;
mod containers;
mod context;
mod cuda_check;
mod doctor;
mod enroot_mount;
mod environments;
mod exit_code;
mod images;
mod info;
mod job_access;
mod login;
mod manual;
mod output;
mod ssh;
mod table;
mod target;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

pub use self::context::Context;
use self::output::print;
use crate::helper;

/// Unprivileged containers, for Slurm jobs and without Slurm.
#[derive(Parser)]
#[command(name = "pyxis", version, args_override_self = true)]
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
    /// Run a shell or a command in the container of a running job
    Attach(attach::Attach),
    /// Print the lines for ~/.ssh/config that make `ssh JOB.pyxis` enter a job's container
    SshConfig(ssh::SshConfig),
    /// Connect ssh to a job's container
    #[command(hide = true)]
    SshProxy(ssh::SshProxy),
    /// Work on a node for `attach` and `ssh-proxy`
    #[command(hide = true, subcommand)]
    InJob(attach::InJob),
    /// Print an environment merged with its bases, or list the environments
    Environment(environments::Environments),
    /// Build an image from a Dockerfile
    Build(build::Build),
    /// Store a login to a registry, for jobs, Podman and skopeo
    Login(login::Login),
    /// Remove a login to a registry
    Logout(login::Logout),
    /// Run one command of a build
    #[command(hide = true)]
    BuildStep,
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
    Version {
        /// Enroot ignores these too
        #[arg(hide = true, allow_hyphen_values = true)]
        _words: Vec<String>,
    },
    /// Print the settings that are in force
    Info,
    /// Work for the plugin
    #[command(hide = true)]
    Helper { kind: helper::Helper },
}

pub fn main() -> ExitCode {
    crate::log::route_to(crate::log::to_stderr);
    let outcome = match enroot_mount::EnrootMount::if_called() {
        Some(command) => command.run(),
        None => run(parse()),
    };
    match outcome {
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
        && let Ok(kind) = kind.to_string_lossy().parse()
    {
        return Command::Helper { kind };
    }
    Arguments::parse().command
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Images(command) => command.run(&Context::load()?),
        Command::Containers(command) => command.run(&Context::load()?),
        Command::Attach(command) => command.run(),
        Command::SshConfig(command) => command.run(),
        Command::SshProxy(command) => command.run(),
        Command::InJob(command) => command.run(),
        Command::Environment(command) => command.run(&Context::load()?),
        Command::Build(command) => command.run(&Context::load()?),
        Command::BuildStep => build::step(&Context::load()?),
        Command::Login(command) => command.run(&Context::load()?),
        Command::Logout(command) => command.run(&Context::load()?),
        Command::Doctor(command) => command.run(),
        Command::CudaCheck => cuda_check::run(),
        Command::Completions(command) => command.run(Arguments::command()),
        Command::Manual(command) => command.run(Arguments::command()),
        Command::Version { .. } => info::version(),
        Command::Info => info::info(&Context::load()?),
        Command::Helper { kind } => helper::run(kind),
    }
}
