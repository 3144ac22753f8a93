//! The helpers that bring an image into a form that a container can start from.

use std::cell::Cell;

use anyhow::Result;
use pyxis_base::executable::Helper;
use tracing::info;

use super::request::HelperRequest;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Digest, Origin, RetryPolicy, forbid_programs};
use crate::messages::{Copy, Pull, Resolve, StoreHandle, Unpack};
use crate::processors;
use crate::progress::display::show;
use crate::store::container::Lower;
use crate::store::{ImageId, PullReply, Store, copy_layers, pull, unpack};

impl HelperRequest for Pull {
    const HELPER: Helper = Helper::Pull;
    type Reply = PullReply;

    fn run(self) -> Result<PullReply> {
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
        processors::obey(&site, &variables)?;
        let digest = show(&format!("pulling {name}"), self.style, |progress| {
            pull(
                &store,
                &self.request,
                &site,
                &variables,
                progress,
                &on_download,
            )
        })?;
        if downloads.get() {
            info!("imported docker image: {name}");
        }
        Ok(PullReply::new(
            &store,
            digest,
            &self.request.platform,
            downloads.get(),
        ))
    }
}

impl HelperRequest for Resolve {
    const HELPER: Helper = Helper::Resolve;
    type Reply = Digest;

    fn run(self) -> Result<Digest> {
        if !self.may_run_programs {
            forbid_programs();
        }
        let site = Site::load(self.site)?;
        (self.source).check_not_denied(&site.further_settings()?.denied)?;
        let origin = Origin::open(&self.source, &site, &self.variables, &std::env::temp_dir())?;
        origin.current_digest(RetryPolicy::Brief)
    }
}

impl HelperRequest for Unpack {
    const HELPER: Helper = Helper::Unpack;
    type Reply = ImageId;

    fn run(self) -> Result<ImageId> {
        let store = prepare(&self.store)?;
        let label = format!("unpacking {}", self.image.path.display());
        show(&label, self.style, |progress| {
            unpack(&store, &self.image.read()?, &self.image.identity, progress)
        })
    }
}

impl HelperRequest for Copy {
    const HELPER: Helper = Helper::Copy;
    type Reply = ();

    fn run(self) -> Result<()> {
        let store = prepare(&self.store)?;
        let container = store.container(&self.container);
        let lower = match self.image {
            Some(image) => Lower::File(image),
            None => Lower::of(&store, &container)?,
        };
        lower.make_room_for_copy(&store)?;
        let scratch = show("copying the image", self.style, |progress| {
            copy_layers(&store, lower.snapshot_layers()?, progress)
        })?;
        lower.check_whole()?;
        if self.container.is_named() {
            scratch.sync()?;
        }
        scratch.publish(container.files())?;
        Ok(())
    }
}

/// Opens the store, and keeps this process to the user's limit of processors.
fn prepare(handle: &StoreHandle) -> Result<Store> {
    let site = handle.site()?;
    processors::obey(&site, &Environment::of_process())?;
    handle.open(&site.settings)
}
