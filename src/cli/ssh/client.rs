//! `ssh-config`, and the `ssh-proxy` that its stanza has ssh run.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::cli::exit_code;
use crate::cli::job_access::{Streams, Target};
use crate::cli::output::print;

const DOMAIN: &str = ".pyxis";

#[derive(Args)]
pub struct SshConfig {
    /// For a machine outside the cluster: its name for a login host
    #[arg(long, value_name = "[USER@]HOST")]
    via: Option<String>,
}

impl SshConfig {
    pub fn run(self) -> Result<()> {
        let program = std::env::current_exe().context("cannot find this program")?;
        let mut command = format!("{} ssh-proxy %h", plain_word(&program.to_string_lossy())?);
        if let Some(host) = &self.via {
            command = format!("ssh -T {} {command}", plain_word(host)?);
        }
        print(format_args!(
            "\
# JOB{DOMAIN} is the container of a job. So is JOB[.STEP][.NODE]{DOMAIN}.
Host *{DOMAIN}
    ProxyCommand {command}
    # Slurm vouches for the server, which has a new key for each connection.
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR"
        ))
    }
}

/// ssh gives the command to a shell, or to Windows, and no way of quoting suits both.
fn plain_word(word: &str) -> Result<&str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+@:".contains(c);
    ensure!(
        !word.is_empty() && !word.starts_with('-') && word.chars().all(is_plain),
        "{word:?} cannot stand in a ProxyCommand: use a name of letters, digits and /._-+@:"
    );
    Ok(word)
}

#[derive(Args)]
pub struct SshProxy {
    host: String,
}

impl SshProxy {
    pub fn run(self) -> Result<()> {
        let target = Target::of_host(self.host.strip_suffix(DOMAIN).unwrap_or(&self.host));
        let mut srun = target.find()?.srun(Streams::Pipes, &["ssh"])?;
        // ssh ends its proxy with SIGHUP, and the terminal may send SIGINT. srun is spared both, and
        // so ends quietly when the server sees its input end.
        let status = srun.process_group(0).status().context("cannot run srun")?;
        std::process::exit(exit_code::of_status(status).into())
    }
}
