//! A user at a prompt.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::users::Account;
use super::{Host, Job, make_directories};
use crate::process::{PATIENCE, SYSTEM_PATH};
use crate::{Output, Running};

/// Runs bash scripts as one user on one host, in the user's home directory.
#[derive(Clone, Debug)]
pub struct Shell {
    host: Host,
    account: Account,
    variables: Vec<String>,
    patience: Duration,
}

impl Shell {
    pub(super) fn new(host: Host, account: Account) -> Self {
        let Account { name, uid } = &account;
        let home = host.path(account.home());
        make_directories(&home);
        chown(home, Some(*uid), Some(*uid)).unwrap();
        let variables = vec![
            format!("PATH={SYSTEM_PATH}"),
            format!("HOME={}", account.home()),
            format!("USER={name}"),
            format!("LOGNAME={name}"),
            "SHELL=/bin/bash".to_owned(),
        ];
        Self {
            host,
            account,
            variables,
            patience: PATIENCE,
        }
    }

    pub fn name(&self) -> &str {
        &self.account.name
    }

    /// Also the id of the user's own group.
    pub fn uid(&self) -> u32 {
        self.account.uid
    }

    pub fn home(&self) -> String {
        self.account.home()
    }

    /// The same shell with one more exported variable.
    pub fn env(&self, name: &str, value: &str) -> Self {
        let mut shell = self.clone();
        shell.variables.push(format!("{name}={value}"));
        shell
    }

    /// The same shell on another host.
    pub fn on(&self, host: &Host) -> Self {
        Self {
            host: host.clone(),
            ..self.clone()
        }
    }

    /// The same shell, for commands that may take longer than two minutes.
    pub fn patience(&self, patience: Duration) -> Self {
        Self {
            patience,
            ..self.clone()
        }
    }

    /// Runs `script` under `set -e`, with nothing on stdin.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.spawn(script).wait()
    }

    #[track_caller]
    pub fn spawn(&self, script: &str) -> Running {
        let label = format!("{}@{}$ {script}", self.name(), self.host.name());
        Running::start(&mut self.command(script), &label, self.patience)
    }

    /// The command that runs `script`, for a caller that sets up its input and output.
    pub fn command(&self, script: &str) -> Command {
        let id = self.uid().to_string();
        let mut command = self.host.enter();
        command.args(["setpriv", "--init-groups", "--reuid", &id, "--regid", &id]);
        command
            .args(["env", "-C", &self.home()])
            .args(&self.variables);
        command.args(["bash", "--norc", "-ec", &format!("umask 022; {script}")]);
        command
    }

    /// Submits `script`, which gets `#!/bin/sh` if it names no interpreter.
    #[track_caller]
    pub fn sbatch(&self, options: &str, script: &str) -> Job {
        let mut sbatch = self.spawn(&format!("sbatch --parsable {options}"));
        let interpreter = if script.starts_with("#!") {
            ""
        } else {
            "#!/bin/sh\n"
        };
        sbatch.send(&format!("{interpreter}{script}\n"));
        Job::new(self.clone(), sbatch.wait().success().parse().unwrap())
    }

    /// Where this process finds `path`, which is absolute or in the home directory.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.host.path(Path::new(&self.home()).join(path))
    }

    /// Writes a file as the user, with the directories above it. A `#!` makes it executable.
    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let content = content.as_ref();
        let mode = if content.starts_with(b"#!") { 755 } else { 644 };
        // It appears whole, since a running job may be waiting for it.
        let create = format!(
            r#"draft=$(dirname "$FILE")/.draft-$$; install -D -m {mode} /dev/null "$draft"; echo "$draft""#
        );
        let draft = self.path(self.env("FILE", path).run(&create).success());
        fs::write(&draft, content).unwrap();
        fs::rename(draft, self.path(path)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        match fs::read(self.path(path)) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => panic!("cannot read {path}: {error}"),
        }
    }
}
