//! What a build and the process for one `RUN` tell each other.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::build::stage::Process;
use crate::channel::Fd;
use crate::environment::Environment;
use crate::image::LayerBlob;
use crate::store::Stacked;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub stack: Stack,
    /// An empty directory for the container's own files.
    #[serde(with = "crate::bytes_as_text")]
    pub workspace: PathBuf,
    pub process: Process,
    /// The secrets and the proxies, which the cache does not go by.
    pub more_variables: Environment,
    /// A mount comes after those that it lies in.
    pub mounts: Vec<(String, Mounted)>,
    /// The empty file that the layer goes to.
    pub blob: Fd,
    pub source_date_epoch: Option<i64>,
}

/// A directory with a stage's lower directories, which are named by their numbers.
#[derive(Serialize, Deserialize)]
pub struct Stack {
    #[serde(with = "crate::bytes_as_text")]
    pub path: PathBuf,
    pub height: usize,
}

impl Stack {
    pub fn of(stacked: &Stacked) -> Self {
        Self {
            path: stacked.path().into(),
            height: stacked.directories().len(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Mounted {
    Path {
        /// The stage that `path` is in, unless it is the host's.
        stage: Option<Stack>,
        #[serde(with = "crate::bytes_as_text")]
        path: PathBuf,
        is_writable: bool,
    },
    Tmpfs,
    /// A file that lies only in memory.
    Secret {
        content: Vec<u8>,
        mode: u32,
    },
}

/// The layer, unless the command has changed nothing.
pub type Reply = Result<Option<LayerBlob>, String>;
