//! What a keeper is given, and what it gives to the steps that join its container.

use std::path::PathBuf;
use std::sync::atomic::AtomicU32;

use pyxis_base::step_ipc::Lifeline;
use serde::{Deserialize, Serialize};

use super::ending::ContainerUse;
use super::images::ServedImage;
use super::store_handle::StoreHandle;
use crate::channel::Fd;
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
}

/// The FUSE server of a keeper's step.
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
