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
    pub owner: Ids,
    /// When to switch to a copy in the store, so that the user may overwrite the file.
    pub copy_after: Option<Duration>,
    /// Without one, the server ends with the mount.
    pub lifeline: Option<Lifeline>,
}
