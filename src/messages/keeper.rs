//! What a keeper is given, and what it gives to the steps that join its container.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::time::SystemTime;

use pyxis_base::step_ipc::Lifeline;
use serde::{Deserialize, Serialize};

use super::ending::ContainerUse;
use super::images::ServedImage;
use super::store_handle::StoreHandle;
use crate::channel::{Fd, memory_file, read_whole};
use crate::devices::Visible;
use crate::environment::Environment;
use crate::runtime::namespaces::Namespaces;

#[derive(Serialize, Deserialize)]
pub struct KeeperRequest {
    pub store: StoreHandle,
    #[serde(rename = "door")]
    pub listener: Listener,
    pub running: RunningContainer,
    #[serde(rename = "occupation")]
    pub container_use: ContainerUse,
    pub relay: Option<Relay>,
    /// Without one, the keeper ends with the container's last process, and cleans up itself.
    pub lifeline: Option<Lifeline>,
    /// Whether the container is named and new, and its record not yet on the disk.
    pub needs_sync: bool,
    /// Whether a container that fills the store's disk would take the node out of service.
    #[serde(default)]
    pub shares_spool_disk: bool,
    /// The connection to the step's FUSE server, if the container runs from a `.sqsh`.
    #[serde(default)]
    pub server: Option<Fd>,
    /// Those to the servers of the container's data images.
    #[serde(default)]
    pub data_servers: Vec<Fd>,
    #[serde(default)]
    pub step: Option<StepInfo>,
    /// Set if the container's files end with its last step, and the user is to be warned of that.
    #[serde(default)]
    pub unsaved: Option<UnsavedCheck>,
}

/// What a process needs to run beside the tasks of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepInfo {
    /// `JOB.STEP`.
    pub label: String,
    pub started: SystemTime,
    #[serde(with = "crate::bytes_as_text")]
    pub directory: PathBuf,
    /// A file with the variables of one task, which most callers need not read.
    pub variables: Fd,
    pub gpus: Visible,
}

/// Where to look for results among a container's files. The paths have no symbolic links.
#[derive(Serialize, Deserialize)]
pub struct UnsavedCheck {
    #[serde(with = "crate::bytes_as_text")]
    pub home: PathBuf,
    #[serde(with = "crate::bytes_as_text")]
    pub workdir: PathBuf,
    pub since: SystemTime,
    pub node: String,
}

impl StepInfo {
    pub fn variables_file(variables: &Environment) -> io::Result<Fd> {
        let entries = (variables.iter())
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        let mut file = memory_file("variables")?;
        file.write_all(&Vec::from_iter(entries).concat())?;
        Ok(Fd::new(file))
    }

    pub fn read_variables(&self) -> io::Result<Environment> {
        let entries = read_whole(&self.variables.clone().into_owned()?.into())?;
        Ok(Environment::from_entries(entries.split(|&byte| byte == 0)))
    }
}

/// A keeper's socket in its container's directory.
#[derive(Serialize, Deserialize)]
pub struct Listener {
    #[serde(rename = "listener")]
    pub socket: Fd,
    pub directory: Fd,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JoinReply {
    pub container: RunningContainer,
    /// The mount namespace of the keeper's own step.
    pub step: Fd,
    #[serde(default)]
    pub server: StepServer,
    #[serde(default)]
    pub data_servers: Vec<StepServer>,
    /// `None` outside a job, and from a keeper of release 0.1.0.
    #[serde(default)]
    pub info: Option<StepInfo>,
}

/// A FUSE server of a keeper's step.
#[derive(Debug, Default, Serialize, Deserialize)]
pub enum StepServer {
    /// The container does not run from a `.sqsh`, or the keeper is of release 0.1.0.
    #[default]
    None,
    Running(Box<ServedImage>),
    Ended,
}

/// What a step needs to join a container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunningContainer {
    /// The namespaces of the step that started the container, even after that step has ended.
    pub namespaces: Namespaces,
    pub writable: bool,
    /// What the site's hooks and the entrypoint have set.
    pub variables: Environment,
    /// The host's paths that are mounted in the container.
    pub binds: Vec<Bind>,
    /// Where the user has mounted something under `/dev`.
    pub mounts_in_dev: Vec<PathBuf>,
    /// When its first step had set it up.
    #[serde(default)]
    pub started: Option<SystemTime>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bind {
    #[serde(with = "crate::bytes_as_text")]
    pub source: PathBuf,
    /// The path in the container, with its links resolved.
    #[serde(with = "crate::bytes_as_text")]
    pub target: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Relay {
    pub listener: Fd,
    #[serde(rename = "offers")]
    pub programs: Vec<HostProgram>,
    pub binds: Vec<Bind>,
    /// The job's directory on the host.
    #[serde(with = "crate::bytes_as_text")]
    pub directory: PathBuf,
    /// A task's variables as they would be on the host.
    pub outside: Environment,
    /// That task's variables as it started in the container.
    pub inside: Environment,
}

/// A program of the host that the container may run.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostProgram {
    /// The inode of its stub.
    pub stub: u64,
    #[serde(with = "crate::bytes_as_text")]
    pub program: PathBuf,
    /// For a prolog, how many more times it may run: once for each task.
    pub prolog_runs: Option<AtomicU32>,
}
