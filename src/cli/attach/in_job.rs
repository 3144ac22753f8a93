//! `in-job`, which srun runs on a node for `attach` and `ssh-proxy`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Subcommand;

use super::streams;
use crate::cli::job_access::{Entered, list};
use crate::cli::ssh;

#[derive(Subcommand)]
pub enum InJob {
    /// Print the job's containers on this node
    List { job: u32 },
    /// Run a command in a step's container
    Run {
        #[arg(long)]
        terminal: bool,
        step: String,
        command: Vec<OsString>,
    },
    /// Serve one SSH connection in a step's container
    Ssh { step: String },
}

impl InJob {
    pub fn run(self) -> Result<()> {
        match self {
            Self::List { job } => list(job),
            Self::Run {
                terminal,
                step,
                command,
            } => {
                let container = Entered::enter(&step)?;
                // The step's directory may have been deleted since.
                let _ = std::env::set_current_dir(&container.directory);
                let program = command.first();
                let mut program =
                    program.map_or_else(|| container.shell(), |p| container.command(p));
                program.args(command.iter().skip(1));
                std::process::exit(streams::run(program, terminal)?.into())
            }
            Self::Ssh { step } => ssh::serve(&step),
        }
    }
}
