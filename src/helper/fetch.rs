//! The errands that bring an image into a form that a container can start from.

use std::cell::Cell;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracing::info;

use super::{Errand, Kind, StoreHandle};
use crate::config::site::{Site, SitePaths};
use crate::environment::Environment;
use crate::image::{Digest, Origin, RetryPolicy, Source, forbid_programs};
use crate::progress::display::{Style, show};
use crate::store::container::{ContainerId, ImageFile, Lower};
use crate::store::{ImageId, Located, PullRequest};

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

impl Errand for Pull {
    const KIND: Kind = Kind::Pull;
    type Answer = Located;

    fn run(self) -> Result<Located> {
        let site = self.store.site()?;
        let store = self.store.open(&site.settings)?;
        let (name, downloads) = (&self.name, Cell::new(false));
        let on_download = || {
            downloads.set(true);
            if self.announce {
                info!("importing docker image: {name}");
            }
        };
        let variables = Environment::of_process();
        let located = show(&format!("pulling {name}"), self.style, |progress| {
            store.pull(&self.request, &site, &variables, progress, &on_download)
        })?;
        if downloads.get() {
            info!("imported docker image: {name}");
        }
        Ok(located)
    }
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

impl Errand for Resolve {
    const KIND: Kind = Kind::Resolve;
    type Answer = Digest;

    fn run(self) -> Result<Digest> {
        if !self.may_run_programs {
            forbid_programs();
        }
        let site = Site::load(self.site)?;
        let origin = Origin::open(&self.source, &site, &self.variables, &std::env::temp_dir())?;
        origin.current_digest(RetryPolicy::Brief)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Unpack {
    pub store: StoreHandle,
    pub image: ImageFile,
    pub style: Style,
}

impl Errand for Unpack {
    const KIND: Kind = Kind::Unpack;
    type Answer = ImageId;

    fn run(self) -> Result<ImageId> {
        let store = self.store.open(&self.store.site()?.settings)?;
        let label = format!("unpacking {}", self.image.path.display());
        show(&label, self.style, |progress| {
            store.unpack(&self.image.read()?, &self.image.identity, progress)
        })
    }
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

impl Errand for Copy {
    const KIND: Kind = Kind::Copy;
    type Answer = ();

    fn run(self) -> Result<()> {
        let store = self.store.open(&self.store.site()?.settings)?;
        let container = store.container(&self.container);
        let lower = match self.image {
            Some(image) => Lower::File(image),
            None => store.open_base(container.base()?)?,
        };
        let scratch = show("copying the image", self.style, |progress| {
            store.copy_layers(lower.snapshot_layers()?, progress)
        })?;
        if self.container.is_named() {
            scratch.sync()?;
        }
        scratch.publish(container.files())?;
        Ok(())
    }
}
