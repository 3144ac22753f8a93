//! This machine's Slurm: its settings and its release.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use pyxis_spank::conf::{Line, Reader, last};
use pyxis_spank::release::Release;
use pyxis_spank::slurm_conf;

use super::report::{Finding, Topic};
use crate::environment::Environment;

pub struct Slurm {
    pub conf: PathBuf,
    /// This machine's name in slurm.conf.
    pub node: String,
    lines: Vec<Line>,
}

impl Slurm {
    pub fn find(environment: &Environment) -> Result<Option<Self>> {
        let Some(conf) = slurm_conf::find() else {
            return Ok(None);
        };
        let host = crate::sys::host_name();
        let node = environment
            .text("SLURMD_NODENAME")
            .or(host.split('.').next());
        let mut slurm = Self {
            conf: conf.clone(),
            node: node.unwrap_or_default().to_owned(),
            lines: Vec::new(),
        };
        slurm.lines = slurm.read(&conf)?;
        Ok(Some(slurm))
    }

    /// The directory of slurm.conf.
    pub fn directory(&self) -> &Path {
        self.conf.parent().unwrap_or(&self.conf)
    }

    fn read(&self, file: &Path) -> Result<Vec<Line>> {
        Reader::new(self.directory()).read(file)
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        last(&self.lines, key)
    }

    /// For a key that may be given more than once.
    pub fn all_settings(&self, key: &str) -> impl Iterator<Item = &str> {
        self.lines.iter().filter_map(move |line| line.get(key))
    }

    pub fn spool_directory(&self) -> PathBuf {
        slurm_conf::spool_directory(&self.node)
    }

    pub fn check_release(&self) -> Finding {
        let Some(version) = self.version() else {
            return Topic::Slurm.warning(
                "neither sinfo nor slurmd tells Slurm's release",
                "put Slurm's commands in PATH",
            );
        };
        let supported: Vec<_> = Release::supported()
            .iter()
            .map(Release::to_string)
            .collect();
        match supported
            .iter()
            .any(|release| version.starts_with(&format!("{release}.")))
        {
            true => Topic::Slurm.ok(format!("Slurm {version} can load the plugin")),
            false => Topic::Slurm.fault(
                format!(
                    "Slurm {version} refuses the plugin, which is known to fit only {}",
                    supported.join(", ")
                ),
                "build pyxis-rs on a machine that has this release's slurm/spank.h",
            ),
        }
    }

    /// Under systemd, slurmstepd sends nothing to syslog unless `SlurmdSyslogDebug` asks for that.
    pub fn check_log(&self) -> Option<Finding> {
        const BELOW_INFO: [&str; 6] = ["quiet", "fatal", "error", "0", "1", "2"];
        let has_info = |level: &str| !BELOW_INFO.contains(&&*level.to_ascii_lowercase());
        let has_file = self.setting("SlurmdLogFile").is_some();
        let is_logged = (has_file && self.setting("SlurmdDebug").is_none_or(has_info))
            || self.setting("SlurmdSyslogDebug").is_some_and(has_info);
        (!is_logged).then(|| {
            Topic::Slurm.warning(
                "slurm.conf may send the lines about container starts and saves nowhere",
                "set SlurmdLogFile with SlurmdDebug=info, or SlurmdSyslogDebug=info",
            )
        })
    }

    /// Not from srun, which would stop at a refused plugin.
    fn version(&self) -> Option<String> {
        ["sinfo", "slurmd"].into_iter().find_map(|program| {
            let mut command = Command::new(program);
            let output = command
                .arg("-V")
                .env("SLURM_CONF", &self.conf)
                .output()
                .ok()?;
            let text = String::from_utf8_lossy(&output.stdout);
            text.split_whitespace().nth(1).map(Into::into)
        })
    }
}
