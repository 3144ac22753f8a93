//! `attach`: a command in a running job's container, from any host that has Slurm's commands.
//!
//! Slurm starts `pyxis in-job` as a further step of the job, and that enters the container.

mod in_job;
mod streams;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use clap::Args;

pub use self::in_job::InJob;
use super::job_access::{Streams, Target};

#[derive(Args)]
pub struct Attach {
    /// The node [default: the first that has the container]
    #[arg(short = 'w', long = "nodelist", value_name = "NODE")]
    node: Option<String>,
    /// A job's id or name, perhaps with a step, as in 12, 12.0 or 12.batch
    #[arg(value_name = "JOB[.STEP]")]
    job: String,
    /// [default: the container's shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Attach {
    pub fn run(self) -> Result<()> {
        let container = Target::of_step(&self.job, self.node).find()?;
        let mut srun = match std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
            true => container.srun(Streams::Terminal, &["run", "--terminal"])?,
            false => container.srun(Streams::Pipes, &["run"])?,
        };
        Err(srun.args(self.command.iter().map(in_job::mark)).exec()).context("cannot run srun")
    }
}
