//! The requests to the helpers that fetch, unpack, copy and serve images.

use std::time::Duration;

use pyxis_base::step_ipc::Lifeline;
use serde::{Deserialize, Serialize};

use super::store_handle::StoreHandle;
use crate::channel::Fd;
use crate::config::site::SitePaths;
use crate::environment::Environment;
use crate::image::Source;
use crate::progress::display::Style;
use crate::runtime::user_namespace::Ids;
use crate::store::PullRequest;
use crate::store::container::{ContainerId, ImageFile};

#[derive(Serialize, Deserialize)]
pub struct Pull {
    pub store: StoreHandle,
    pub request: PullRequest,
    /// The image as the user wrote it.
    pub name: String,
    /// Whether to say that a download starts, and not only that it has ended.
    pub announce: bool,
    pub style: Style,
}

/// Asks a registry once, and briefly, what a tag points to.
#[derive(Serialize, Deserialize)]
pub struct Resolve {
    pub site: SitePaths,
    pub source: Source,
    pub variables: Environment,
    /// Whether a login may come from a credential helper or a shell.
    pub may_run_programs: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Unpack {
    pub store: StoreHandle,
    pub image: ImageFile,
    pub style: Style,
}

/// Fills a new container with a private copy of its image.
#[derive(Serialize, Deserialize)]
pub struct Copy {
    pub store: StoreHandle,
    pub container: ContainerId,
    /// The container's base, if that is a file.
    pub image: Option<ImageFile>,
    pub style: Style,
}

#[derive(Serialize, Deserialize)]
pub struct Serve {
    pub store: StoreHandle,
    pub image: ImageFile,
    /// The mounted `/dev/fuse`.
    pub device: Fd,
    /// The memory file of the mount's other servers, for a step that joins.
    #[serde(default)]
    pub slots: Option<Fd>,
    pub owner: Ids,
    #[serde(flatten)]
    pub plan: BackgroundPlan,
    pub lifeline: Option<Lifeline>,
    /// The step's keeper sends [`ToServer`] here.
    #[serde(default)]
    pub keeper: Option<Fd>,
}

#[derive(Serialize, Deserialize)]
pub enum ToServer {
    /// Asks for a [`ServedImage`] on this socket.
    Share(Fd),
    /// The step has ended, and has no slurmstepd to say so.
    End,
}

/// What a step that joins needs to serve the container's mount, once the other steps have ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct ServedImage {
    pub image: ImageFile,
    pub device: Fd,
    pub slots: Fd,
    pub owner: Ids,
}

/// What is done with a `.sqsh` while a step runs from it. The default is nothing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BackgroundPlan {
    /// Whether the file is the base of a named container, which needs a copy.
    pub copies_at_once: bool,
    /// When to switch to a copy in the store, so that the user may overwrite the file.
    pub copy_after: Option<Duration>,
    /// When to begin unpacking, counted from the file's first use.
    pub unpack_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackgroundTask {
    /// Those of so many bytes at the file's end.
    Checksums(u64),
    Copy,
    CopyForContainer,
    /// The same at normal priority, since a program waits to overwrite the file.
    CopyForWriter,
    Unpack,
}

#[derive(Serialize, Deserialize)]
pub struct Background {
    pub store: StoreHandle,
    pub image: ImageFile,
    pub task: BackgroundTask,
}

/// Copies a named container's `.sqsh` into the store.
#[derive(Serialize, Deserialize)]
pub struct CopyFile {
    pub store: StoreHandle,
    pub image: ImageFile,
    pub style: Style,
}
