//! One machine of the cluster: the login host or a node.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::sandbox::Sandbox;
use super::users::Account;
use super::{Shell, write_file};
use crate::process::{PATIENCE, SYSTEM_PATH, script};
use crate::{Output, Running};

/// A host has its own root, `/dev`, `/run`, `/tmp` and `/var/lib`. All share `/home` and `/shared`.
#[derive(Clone, Debug)]
pub struct Host {
    name: String,
    /// The process that holds its namespaces.
    holder: u32,
    /// The cluster's directory.
    directory: PathBuf,
}

impl Host {
    /// Starts making one. [`Host::await_boot`] takes the result.
    pub(super) fn boot(sandbox: &Sandbox, name: &str, root: &Path) -> Running {
        let mut command = script("exec \"$@\"");
        command
            .args(sandbox.enter())
            .args(["unshare", "--mount", "--uts", "--ipc", "sh", "-c"])
            .args([include_str!("../scripts/host.sh"), "host.sh"])
            .arg(&sandbox.directory)
            .arg(name)
            .arg(root)
            .arg(sandbox.cgroups.version());
        Running::start(&mut command, &format!("booting {name}"), PATIENCE)
    }

    pub(super) fn await_boot(sandbox: &Sandbox, name: &str, booting: &mut Running) -> Self {
        let said = booting.wait_for_output(" ready\n");
        Self {
            name: name.to_owned(),
            holder: said.split(' ').nth(1).unwrap().parse().unwrap(),
            directory: sandbox.directory.clone(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The shell of `alice`, `bob` or `root` on this host, outside any job.
    pub fn user(&self, name: &str) -> Shell {
        Shell::new(self.clone(), Account::named(name))
    }

    /// Runs a script as root.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.user("root").run(script)
    }

    /// Where this process finds the host's absolute `path`. Absolute links on the way lead astray.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref().strip_prefix("/").expect("an absolute path");
        if path.starts_with("home") {
            return self.directory.join(path);
        }
        Path::new(&format!("/proc/{}/root", self.holder)).join(path)
    }

    /// Writes a file as root, with the directories above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) {
        write_file(&self.path(path), content.as_ref(), mode);
    }

    /// The mount points.
    pub fn mounts(&self) -> Vec<String> {
        let table = fs::read_to_string(format!("/proc/{}/mountinfo", self.holder)).unwrap();
        table
            .lines()
            .map(|line| line.split(' ').nth(4).unwrap().to_owned())
            .collect()
    }

    /// The log of its slurmd and slurmstepd, or of slurmctld on the login host.
    pub fn log(&self) -> String {
        let name = if self.name == "login" {
            "slurmctld"
        } else {
            &self.name
        };
        let log = fs::read(self.directory.join(format!("log/{name}.log"))).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// `nsenter`, lacking only the command to run on this host as root.
    pub(super) fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", SYSTEM_PATH);
        command.arg(format!("--target={}", self.holder));
        command.args(["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"]);
        command
    }

    /// Starts a daemon, inside the cluster's cgroups.
    pub(super) fn start_daemon(&self, sandbox: &Sandbox, daemon: &str) -> Running {
        let join = r#"while [ "$1" != nsenter ]; do echo 0 >"$1/init.scope/cgroup.procs"; shift; done; exec "$@""#;
        let mut command = script(join);
        command.env_clear().env("PATH", SYSTEM_PATH);
        command
            .args(&sandbox.groups)
            .arg("nsenter")
            .args(self.enter().get_args());
        // `make test &` ignores SIGINT, and Slurm 26.05 would pass that on to the jobs.
        command.args(["env", "--default-signal"]);
        command.args(["sh", "-ec", &format!("umask 022; {daemon}")]);
        Running::start(&mut command, daemon, PATIENCE)
    }
}
