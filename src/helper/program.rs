//! Starting helpers from a user's process. `pyxis_stepd` starts those of root.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use pyxis_base::executable::{Executable, Helper};
use rustix::process::Pid;
use rustix::thread::CpuSet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::request::HelperRequest;
use crate::channel::{Channel, Fd};
use crate::environment::Environment;
use crate::sys::process::{CommandSetup, HelperSetup};

/// Starts helpers as the calling user.
#[derive(Clone)]
pub struct Program {
    executable: Executable,
    cpus: Option<CpuSet>,
    daemons_cgroup: Option<Fd>,
}

impl Program {
    pub fn new(executable: Executable) -> Self {
        Self {
            executable,
            cpus: None,
            daemons_cgroup: None,
        }
    }

    pub fn this() -> Result<Self> {
        Executable::this().map(Self::new)
    }

    /// The same, with helpers free to use these processors rather than the caller's.
    pub fn on_cpus(&self, cpus: Option<CpuSet>) -> Self {
        Self {
            cpus,
            ..self.clone()
        }
    }

    /// The same, with daemons that start in the cgroup of this `cgroup.procs`.
    pub fn with_daemons_in(self, daemons_cgroup: Option<Fd>) -> Self {
        Self {
            daemons_cgroup,
            ..self
        }
    }

    /// A helper with no variables, and no descriptors but `channel` and standard error.
    pub fn command(&self, helper: Helper, channel: impl Into<OwnedFd>) -> Command {
        let mut command = self.plain_command(helper, channel);
        command.afresh();
        command
    }

    /// With no code to run between fork and exec, it starts without a copy of the caller's memory.
    fn plain_command(&self, helper: Helper, channel: impl Into<OwnedFd>) -> Command {
        let mut command = self.executable.command(helper, channel);
        let is_wider =
            |cpus: &CpuSet| rustix::thread::sched_getaffinity(None).is_ok_and(|own| own != *cpus);
        if let Some(cpus) = self.cpus.filter(is_wider) {
            command.on_cpus(cpus);
        }
        command
    }

    /// Has a helper do `request` with the user's variables, and waits for it.
    pub fn ask<E: HelperRequest>(&self, request: &E, variables: &Environment) -> Result<E::Reply> {
        let (ours, theirs) = Channel::pair()?;
        ours.send(request)?;
        let mut child = (self.command(E::HELPER, theirs))
            .envs(without_loader_variables(variables).iter())
            .dying_with_parent()
            .spawn()
            .with_context(|| format!("cannot start the {} helper", E::HELPER.name()))?;
        let reply = ours.receive::<Result<E::Reply, String>>();
        let status = child.wait()?;
        match reply? {
            Some(outcome) => outcome.map_err(|message| anyhow!(message)),
            None => bail!("the {} helper died ({status})", E::HELPER.name()),
        }
    }

    /// Starts a helper that outlives the caller and is nobody's child.
    pub fn start_daemon(&self, helper: Helper, errors: Stdio) -> Result<Daemon> {
        let (channel, theirs) = Channel::pair()?;
        let mut command = self.plain_command(helper, theirs);
        if let Some(cgroup) = self.daemons_cgroup.clone() {
            command.in_open_cgroup(cgroup);
        }
        let spawned = command.stderr(errors).spawn();
        Ok(Daemon {
            helper,
            channel,
            parent: spawned
                .with_context(|| format!("cannot start the {} helper", helper.name()))?,
        })
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.executable.as_fd()
    }
}

/// A helper that is getting ready for its request. It exits if none comes.
pub struct Daemon {
    helper: Helper,
    channel: Channel,
    parent: Child,
}

impl Daemon {
    /// Leaves the request, and its descriptors, to the helper alone.
    pub fn send(&mut self, request: impl Serialize) -> Result<Pid> {
        let mut pid = [0; 4];
        let told = rustix::io::retry_on_intr(|| rustix::io::read(&self.channel, &mut pid));
        let pid = Pid::from_raw(i32::from_ne_bytes(pid)).filter(|_| told == Ok(pid.len()));
        pid.filter(|_| self.channel.send(&request).is_ok())
            .ok_or_else(|| self.died())
    }

    pub fn reply<T: DeserializeOwned>(&self) -> Result<T> {
        self.channel
            .receive()
            .ok()
            .flatten()
            .ok_or_else(|| self.died())
    }

    fn died(&self) -> anyhow::Error {
        anyhow!("the {} helper died", self.helper.name())
    }
}

impl Drop for Daemon {
    /// No helper may stay a child of the user's program.
    fn drop(&mut self) {
        let _ = self.parent.wait();
    }
}

/// A job's `LD_*` variables are meant for its image, and would break the host's programs.
pub fn without_loader_variables(variables: &Environment) -> Environment {
    let mut kept = variables.clone();
    kept.retain(|name| !name.as_bytes().starts_with(b"LD_"));
    kept
}
