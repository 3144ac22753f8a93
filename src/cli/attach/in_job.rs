//! `in-job`, which srun runs on a node for `attach` and `ssh-proxy`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use clap::Subcommand;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::streams;
use crate::cli::job_access::{Entered, list};
use crate::cli::ssh;

/// Starts each word of the user's command. srun would take a lone `:` for the start of another
/// command, and run that on the host.
const MARK: &str = "+";

pub fn mark(word: &OsString) -> OsString {
    [MARK.as_ref(), &**word].join(OsStr::new(""))
}

fn unmark(word: OsString) -> OsString {
    OsStr::from_bytes(word.as_bytes().get(MARK.len()..).unwrap_or_default()).into()
}

#[derive(Subcommand)]
pub enum InJob {
    /// Print the job's containers on this node
    List { job: u32 },
    /// Run a command in a step's container
    Run {
        #[arg(long)]
        terminal: bool,
        step: String,
        #[arg(value_parser = OsStringValueParser::new().map(unmark))]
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
