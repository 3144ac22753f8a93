//! `exec`, and the last step of `start`: executing the user's command in this process.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;

use crate::cli::exit_code;
use crate::environment::Environment;
use crate::launch;
use crate::runtime::namespaces::Namespaces;
use crate::runtime::pid_namespace;

/// The name and the value of an item of `--env`.
pub fn explicit_variable<'a>(
    item: &'a OsStr,
    environment: &'a Environment,
) -> Option<(&'a OsStr, &'a OsStr)> {
    let mut parts = item
        .as_bytes()
        .splitn(2, |&b| b == b'=')
        .map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty())?;
    Some((name, parts.next().or_else(|| environment.get(name))?))
}

#[derive(Args)]
pub struct Exec {
    /// Set a variable, or pass one on
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// A process in the container, as `pyxis list --fancy` shows it
    pid: u32,
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self) -> Result<()> {
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        let enter = || {
            let variables = std::fs::read(process.join("environ"))?;
            let directory = std::fs::read_link(process.join("cwd"))?;
            let pids = pid_namespace::of_process(&process)?;
            launch::enter::enter(&Namespaces::of_process(&process)?, &directory)?;
            pids.map_or(Ok(()), pid_namespace::enter)?;
            anyhow::Ok(Environment::from_entries(variables.split(|&b| b == 0)))
        };
        let own = Environment::of_process();
        let mut variables =
            enter().with_context(|| format!("cannot join the process {}", self.pid))?;
        let passed = ["TERM".into()]
            .into_iter()
            .chain(self.env)
            .collect::<Vec<_>>();
        variables.extend(
            passed
                .iter()
                .filter_map(|item| explicit_variable(item, &own)),
        );
        exec(&self.command, &variables)
    }
}

/// Exits as a shell does if the command cannot be run.
pub fn exec(words: &[OsString], variables: &Environment) -> Result<()> {
    let (program, arguments) = words.split_first().context("there is no command to run")?;
    let error = std::process::Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(variables.iter())
        .exec();
    tracing::error!("cannot run {} in the container: {error}", program.display());
    std::process::exit(exit_code::of_failed_start(&error).into())
}
