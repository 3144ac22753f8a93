//! Shell completions and man pages, from the definitions that parse the command line.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;

const FURTHER_READING: &str = "In Slurm jobs, use the --container-* options that `srun --help` lists. \
    The site's settings are in /etc/pyxis/pyxis.toml, or in the file that PYXIS_CONFIG names. \
    PYXIS_STORE names another directory for your images and containers. \
    The manual is in share/doc/pyxis-rs under the installation's prefix.";

#[derive(Args)]
pub struct Completions {
    shell: Shell,
    /// The name that the command is called by
    #[arg(long, default_value = "pyxis")]
    name: String,
}

impl Completions {
    pub fn run(self, command: Command) -> Result<()> {
        // The generators offer hidden commands too.
        let shown = command.get_subcommands().filter(|sub| !sub.is_hide_set());
        let mut command = Command::new("pyxis")
            .version(env!("CARGO_PKG_VERSION"))
            .subcommands(shown.cloned());
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, self.name, &mut script);
        super::print(String::from_utf8_lossy(&script).trim_end())
    }
}

#[derive(Args)]
pub struct Manual {
    directory: PathBuf,
}

impl Manual {
    pub fn run(self, command: Command) -> Result<()> {
        let command = command.after_long_help(FURTHER_READING);
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(command, &self.directory))
            .with_context(|| format!("cannot write in {}", self.directory.display()))
    }
}
