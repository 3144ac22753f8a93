//! Images that root pulls once for all users.

mod logins;
mod workspace;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::logins::Logins;
use self::workspace::{Workspace, node_key};
use super::inventory::prune_shelves;
use super::location::make_open_to_all;
use super::shelf::{Owner, Shelf};
use super::worker::work_as;
use super::{ImageId, Pruned, PullRequest, Selection, Store, is_full_disk, root_squash};
use crate::config::site::Site;
use crate::config::store::StoreSettings;
use crate::environment::Environment;
use crate::image::{Digest, Origin, RetryPolicy, Source};
use crate::progress::Progress;
use crate::progress::display::{Style, show};

/// Which site images are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Node,
    Cluster,
}

impl Reach {
    fn parent(self, settings: &StoreSettings) -> Result<&Path> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "only root can change the site's images"
        );
        let parent = match self {
            Self::Node => settings.root(),
            Self::Cluster => (settings.shared_cache.as_deref()).context(
                "there is no shared cache: set `shared_cache` under [store] in pyxis.toml",
            )?,
        };
        // A pull for the cluster also works in the node's own directory.
        for directory in [parent, settings.root()] {
            root_squash::refuse(directory, "site images must belong to root")?;
        }
        Ok(parent)
    }
}

/// Adds an image to the site's. Another user fetches it and writes its file, so root reads no
/// byte of it. Call this before any thread is started.
pub fn pull_site(
    request: &PullRequest,
    reach: Reach,
    site: &Site,
    environment: &Environment,
    style: Style,
) -> Result<Digest> {
    let settings = &site.settings.store;
    let parent = reach.parent(settings)?;
    request.check(&site.settings)?;
    make_open_to_all(settings.root())
        .with_context(|| format!("cannot create {}", settings.root().display()))?;
    let (local, shelf) = (
        Shelf::create(settings.root(), Owner::Site)?,
        Shelf::create(parent, Owner::Site)?,
    );
    let workspace = Workspace::create(&local)?;
    let logins = Logins::read(site, environment, &workspace.home)?;
    let draft = shelf.draft(&node_key())?;

    let work = || {
        let pull = SitePull {
            request,
            site,
            environment: logins.install()?,
            store: Store::open(&workspace.home.join("store"), &site.settings)?,
            shelf: &shelf,
        };
        show(&format!("pulling {}", request.source), style, |progress| {
            pull.run(draft.as_file(), progress)
        })
        .map_err(|error| pull.explain(error))
    };
    let digest = work_as(&workspace.user, work)?;
    if draft.as_file().metadata()?.len() > 0 {
        shelf.add(draft, &ImageId::of(&digest, &request.platform))?;
    }
    shelf.names().set(request, &digest)?;
    Ok(digest)
}

/// The part of [`pull_site`] that needs no privilege.
struct SitePull<'a> {
    request: &'a PullRequest,
    site: &'a Site,
    environment: Environment,
    store: Store,
    shelf: &'a Shelf,
}

impl SitePull<'_> {
    /// Leaves `draft` empty if the shelf has the image.
    fn run(&self, draft: &File, progress: &Progress) -> Result<Digest> {
        let (source, scratch) = (&self.request.source, self.store.scratch()?);
        let origin = Origin::open(source, self.site, &self.environment, scratch.path())?;
        let digest = match source.digest() {
            Some(given) => given.clone(),
            None => origin.current_digest(RetryPolicy::Full)?,
        };
        let id = ImageId::of(&digest, &self.request.platform);
        if !self.shelf.has(&id) {
            let _hold = self
                .store
                .fetch_image(self.request, &digest, &origin, progress)?;
            let written = self.store.write_image(&id, draft, progress);
            written.with_context(|| self.shelf.unwritable())?;
        }
        Ok(digest)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.request.source {
            _ if is_full_disk(&error) => error.context(
                "a disk is full (run `pyxis prune --site`, or have `path` or `shared_cache` under \
                 [store] in pyxis.toml name a larger one)",
            ),
            Source::Registry(_) => error,
            _ => error.context(
                "a site image is read without root's rights, from files that all users can read",
            ),
        }
    }
}

/// Removes site images, whether or not they are in use, and what a killed pull has left.
pub fn prune_site(selection: &Selection, reach: Reach, settings: &StoreSettings) -> Result<Pruned> {
    let shelf = Shelf::open(reach.parent(settings)?, Owner::Site);
    if let Ok(local) = Shelf::open(settings.root(), Owner::Site) {
        Workspace::remove_abandoned(&local)?;
    }
    prune_shelves(shelf.ok().as_slice(), selection, settings)
}
