//! Starting helpers.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::Pid;
use rustix::thread::CpuSet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{HelperRequest, Kind};
use crate::channel::{Channel, Fd};
use crate::environment::Environment;
use crate::runtime::root::descriptor_path;
use crate::sys::process::{CommandSetup, HelperSetup};

/// The `pyxis` program. It is held open, so an upgrade during a step changes nothing for it.
#[derive(Clone)]
pub struct Program {
    file: Fd,
    cpus: Option<CpuSet>,
    daemons_cgroup: Option<Fd>,
}

impl Program {
    pub fn this() -> Result<Self> {
        Self::open(Path::new("/proc/self/exe")).context("cannot open this program")
    }

    pub fn for_plugin() -> Result<Self> {
        Self::for_library(crate::sys::library::own_path().as_deref())
    }

    /// Looks beside the plugin, under the plugin's prefix, and where packages put it.
    pub fn for_library(library: Option<&Path>) -> Result<Self> {
        let library = library.and_then(|path| path.canonicalize().ok());
        let mut places: Vec<PathBuf> = Vec::new();
        if let Some(directory) = library.as_deref().and_then(Path::parent) {
            places.push(directory.to_owned());
            let is_lib = |path: &&Path| path.ends_with("lib") || path.ends_with("lib64");
            let prefix = directory.ancestors().find(is_lib).and_then(Path::parent);
            places.extend(prefix.map(|prefix| prefix.join("bin")));
        }
        places.extend(["/usr/local/bin", "/usr/bin"].map(PathBuf::from));
        let mut files = places.iter().map(|place| place.join("pyxis"));
        match files.find(|file| file.is_file()) {
            Some(file) => Self::open(&file).with_context(|| format!("cannot open {file:?}")),
            None => {
                bail!("the program `pyxis` is in none of {places:?}: install it with the plugin")
            }
        }
    }

    fn open(path: &Path) -> std::io::Result<Self> {
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(path)?;
        Ok(Self {
            file: Fd::new(file),
            cpus: None,
            daemons_cgroup: None,
        })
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
    pub fn command(&self, kind: Kind, channel: impl Into<OwnedFd>) -> Command {
        let mut command = self.plain_command(kind, channel);
        command.afresh();
        command
    }

    /// With no code to run between fork and exec, it starts without a copy of the caller's memory.
    fn plain_command(&self, kind: Kind, channel: impl Into<OwnedFd>) -> Command {
        let mut command = Command::new(descriptor_path(&self.file));
        command.arg0("pyxis").args(["helper", &kind.name()]);
        command.env_clear().current_dir("/");
        command.stdin(channel.into()).stdout(Stdio::null());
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
        let mut child = (self.command(E::KIND, theirs))
            .envs(without_loader_variables(variables).iter())
            .dying_with_parent()
            .spawn()
            .with_context(|| format!("cannot start the {} helper", E::KIND.name()))?;
        let answer = ours.receive::<Result<E::Reply, String>>();
        let status = child.wait()?;
        match answer? {
            Some(outcome) => outcome.map_err(|message| anyhow!(message)),
            None => bail!("the {} helper died ({status})", E::KIND.name()),
        }
    }

    /// Starts a helper that outlives the caller and is nobody's child.
    pub fn start_daemon(&self, kind: Kind, errors: Stdio) -> Result<Daemon> {
        let (channel, theirs) = Channel::pair()?;
        let mut command = self.plain_command(kind, theirs);
        if let Some(cgroup) = self.daemons_cgroup.clone() {
            command.in_open_cgroup(cgroup);
        }
        let spawned = command.stderr(errors).spawn();
        Ok(Daemon {
            kind,
            channel,
            parent: spawned.with_context(|| format!("cannot start the {} helper", kind.name()))?,
        })
    }
}

/// A helper that is getting ready for its order. It exits if none comes.
pub struct Daemon {
    kind: Kind,
    channel: Channel,
    parent: Child,
}

impl Daemon {
    /// Leaves the order, and its descriptors, to the helper alone.
    pub fn send(&mut self, order: impl Serialize) -> Result<Pid> {
        let mut pid = [0; 4];
        let told = rustix::io::retry_on_intr(|| rustix::io::read(&self.channel, &mut pid));
        let pid = Pid::from_raw(i32::from_ne_bytes(pid)).filter(|_| told == Ok(pid.len()));
        pid.filter(|_| self.channel.send(&order).is_ok())
            .ok_or_else(|| self.died())
    }

    pub fn answer<T: DeserializeOwned>(&self) -> Result<T> {
        self.channel
            .receive()
            .ok()
            .flatten()
            .ok_or_else(|| self.died())
    }

    fn died(&self) -> anyhow::Error {
        anyhow!("the {} helper died", self.kind.name())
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
