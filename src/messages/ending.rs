//! The messages that wait in slurmstepd's fd stores until their step ends.

use std::num::NonZero;
use std::path::PathBuf;

use pyxis_base::step_ipc::Slot;
use serde::{Deserialize, Serialize};

use super::images::CopyFile;
use super::store_handle::StoreHandle;
use crate::channel::Fd;
use crate::config::site::SitePaths;
use crate::config::squash_options::SquashOptions;
use crate::environment::Environment;
use crate::image::{Destination, Source};
use crate::progress::display::Style;
use crate::runtime::namespaces::Namespaces;
use crate::store::JobKey;
use crate::store::container::{ContainerId, ImageFile, InUseLock};

/// A step's hold on a container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerUse {
    /// The step's mount namespace.
    pub mounts: Fd,
    /// The mount namespace of the step that this one has joined.
    pub joined: Option<Fd>,
    #[serde(rename = "tenancy")]
    pub in_use_lock: InUseLock,
}

#[derive(Serialize, Deserialize)]
pub enum Cleanup {
    /// Kills what the step has left running, and gives up its mounts and its lock.
    #[serde(rename = "Leave")]
    Unmount(ContainerUse),
    /// Does what the helper before the step's end has left of a copy, as when it was killed.
    Copy(Box<FinishCopy>),
    /// Tells the importer that its file is no longer needed.
    Release(Importer),
    /// Deletes the unnamed containers that no step uses, and evicts images.
    Sweep(StoreHandle),
}

/// The site's `importer=` program, with the variables to run it in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Importer {
    #[serde(with = "crate::bytes_as_text")]
    pub program: PathBuf,
    pub variables: Environment,
}

/// The copy that a new named container must have before its step ends.
#[derive(Serialize, Deserialize)]
pub struct FinishCopy {
    pub copy: CopyFile,
    pub container: ContainerId,
    /// Until the copy is done, a step that starts the container again waits for this.
    pub in_use_lock: InUseLock,
}

/// When a container that is being saved would end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    ThisStep,
    #[serde(rename = "Longer")]
    OtherStepOrJob,
    #[serde(rename = "Lasting")]
    Persistent,
}

/// The save of a step's container. It holds all that the step's death would take away.
#[derive(Serialize, Deserialize)]
pub struct Save {
    pub store: StoreHandle,
    pub container: ContainerId,
    /// The label of the step that saves it.
    pub step: String,
    pub lifetime: Lifetime,
    /// The container's base, if that is a file.
    pub image: Option<ImageFile>,
    pub namespaces: Namespaces,
    /// The save keeps the container mounted, and so must hold its lock even if slurmstepd dies.
    pub container_use: ContainerUse,
    pub directory: Fd,
    #[serde(with = "crate::bytes_as_text")]
    pub path: PathBuf,
    pub source_date_epoch: Option<i64>,
    pub umask: u32,
    /// A file that exists for as long as the save has not succeeded. srun looks for it.
    pub failure_note: Option<PathBuf>,
    pub style: Style,
    /// For a step whose other nodes may save to the same file.
    #[serde(default)]
    pub node: Option<SaveNode>,
    #[serde(default)]
    pub squash_options: Option<SquashOptions>,
    #[serde(default)]
    pub max_processors: Option<NonZero<usize>>,
    /// If the container is pushed, `path` only names the destination, and `directory` only takes a note.
    #[serde(default)]
    pub push: Option<SavePush>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavePush {
    pub destination: Destination,
    pub access: RegistryAccess,
    pub job: Option<JobKey>,
}

/// What a process that may run none of the user's programs needs to reach their registries.
#[derive(Clone, Serialize, Deserialize)]
pub struct RegistryAccess {
    /// They include the logins that programs have given.
    pub variables: Environment,
    /// The values of enroot.conf, evaluated.
    pub enroot: Environment,
}

/// Checks, before a step's command runs, that its save will be able to push.
#[derive(Serialize, Deserialize)]
pub struct CheckPush {
    pub site: SitePaths,
    pub destination: Destination,
    /// The step's image, whose layers the push may have to read.
    pub image: Option<Source>,
}

/// One node's place among those that save a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaveNode {
    /// The same on all of the step's nodes.
    pub save_id: String,
    /// The node's index among those of all components of the step.
    pub rank: u32,
    pub node_count: usize,
}

impl Cleanup {
    /// The fd store that it waits in.
    pub fn slot(&self) -> Slot {
        match self {
            Self::Release(_) => Slot::Release,
            Self::Unmount(_) | Self::Copy(_) | Self::Sweep(_) => Slot::Cleanup,
        }
    }
}
