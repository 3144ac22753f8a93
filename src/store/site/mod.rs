//! Images that root pulls once for all users.

mod credentials;
mod reply;
mod workspace;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pyxis_base::directories::{make_open_to_all, provide_sticky};
use pyxis_base::site::ENROOT_CACHE_PATH;
use tracing::warn;

use self::credentials::CredentialFiles;
use self::reply::Reply;
use self::workspace::{Workspace, node_key};
use super::cache::verify_file::verify_file;
use super::disk::is_full_disk;
use super::file_system::{is_on_network, nearest_existing};
use super::flatten::write_image;
use super::image_directory::{ImageDirectory, Owner};
use super::prune::prune_directories;
use super::pull::stack::fetch_image;
use super::worker::work_as;
use super::{ImageId, Pruned, PullRequest, Selection, Store, root_squash};
use crate::config::denied::DenyList;
use crate::config::site::Site;
use crate::config::store::StoreSettings;
use crate::environment::Environment;
use crate::image::{Digest, Origin, RetryPolicy, Source};
use crate::progress::Progress;
use crate::progress::display::{Style, show};
use crate::squashfs::is_damage;

/// Whether a command works on this node's site images, or on those in the shared cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteScope {
    Node,
    Cluster,
}

impl SiteScope {
    /// `site`, with the shared cache that all users' jobs get from enroot.conf, if this scope needs it.
    pub(crate) fn site(self, site: &Site) -> Site {
        let is_whole = |path: &&Path| site.enroot.values().path(ENROOT_CACHE_PATH) == Some(path);
        let mut found = site.clone();
        if self == Self::Cluster
            && site.settings.store.shared_cache.is_none()
            && let Some(cache) = (site.enroot.common_directory(ENROOT_CACHE_PATH)).filter(is_whole)
            && is_on_network(nearest_existing(cache))
        {
            if rustix::process::geteuid().is_root() {
                let _ = provide_sticky(cache);
            }
            found.settings.store.shared_cache = Some(cache.into());
        }
        found
    }

    fn parent(self, settings: &StoreSettings) -> Result<&Path> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "only root can change the site's images"
        );
        let parent = match self {
            Self::Node => settings.root(),
            Self::Cluster => (settings.shared_cache.as_deref()).context(
                "there is no shared cache that all users have: set `shared_cache` under [store] in pyxis.toml",
            )?,
        };
        // A pull for the cluster also works in the node's own directory.
        for directory in [parent, settings.root()] {
            root_squash::refuse(directory, "site images must belong to root")?;
        }
        Ok(parent)
    }
}

/// Adds an image to the site's. An unprivileged process fetches it and writes its file, so root
/// reads no byte of it. Call this before any thread is started.
pub fn pull_site(
    request: &PullRequest,
    scope: SiteScope,
    site: &Site,
    environment: &Environment,
    style: Style,
) -> Result<Digest> {
    let settings = &site.settings.store;
    let parent = scope.parent(settings)?;
    request.check(&site.settings)?;
    let denied = &site.further_settings()?.denied;
    make_open_to_all(settings.root())
        .with_context(|| format!("cannot create {}", settings.root().display()))?;
    let (local, images) = (
        ImageDirectory::create(settings.root(), Owner::Site)?,
        ImageDirectory::create(parent, Owner::Site)?,
    );
    let workspace = Workspace::create(&local)?;
    let credentials = CredentialFiles::read(site, environment, &workspace.home)?;
    let partial = images.create_partial(&node_key())?;

    let work = || {
        let pull = SitePull {
            request,
            site,
            denied,
            environment: credentials.install()?,
            store: Store::open(&workspace.home.join("store"), &site.settings)?,
            images: &images,
        };
        show(&format!("pulling {}", request.source), style, |progress| {
            pull.run(partial.as_file(), progress)
        })
        .map(|reply| reply.to_string())
        .map_err(|error| pull.explain(error))
    };
    // No user has the worker's uid, so none can stop it, and a large pull may take hours.
    let reply: Reply = work_as(&workspace.user, None, work)?.parse()?;
    let (digest, id) = (&reply.digest, ImageId::of(&reply.digest, &request.platform));
    if partial.as_file().metadata()?.len() > 0 {
        if reply.replaces && images.has(&id) {
            images.remove(&id)?;
        }
        images.publish(partial, &id, reply.checksum)?;
    }
    images.provide_use_stamp(&id);
    images.names().set(request, digest)?;
    Ok(reply.digest)
}

/// The part of [`pull_site`] that needs no privilege.
struct SitePull<'a> {
    request: &'a PullRequest,
    site: &'a Site,
    denied: &'a DenyList,
    environment: Environment,
    store: Store,
    images: &'a ImageDirectory,
}

impl SitePull<'_> {
    /// Leaves `partial` empty if the site has the image already, and it is not damaged.
    fn run(&self, partial: &File, progress: &Progress) -> Result<Reply> {
        let (source, scratch) = (&self.request.source, self.store.scratch()?);
        source.check_not_denied(self.denied)?;
        let origin = Origin::open(source, self.site, &self.environment, scratch.path())?;
        let digest = match source.digest() {
            Some(given) => given.clone(),
            None => origin.current_digest(RetryPolicy::Full)?,
        };
        self.denied.check_digest(&digest)?;
        let id = ImageId::of(&digest, &self.request.platform);
        let is_there = self.images.has(&id);
        let damage = is_there
            .then(|| verify_file(self.images, &id).err())
            .flatten();
        let damage = damage.filter(is_damage);
        if let Some(damage) = &damage {
            warn!("fetching {source} again: {damage:#}");
        }
        let (replaces, mut checksum) = (damage.is_some(), None);
        if !is_there || replaces {
            let _entry_lock = fetch_image(
                &self.store,
                self.request,
                &digest,
                (&origin, self.denied),
                (progress, &|_| ()),
            )?;
            let written = write_image(&self.store, &id, partial, progress);
            checksum = written.with_context(|| self.images.cannot_write())?;
        }
        Ok(Reply {
            digest,
            replaces,
            checksum,
        })
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.request.source {
            _ if is_full_disk(&error) => error.context(
                "a disk is full (`pyxis doctor` tells what fills the node's; `path` and `shared_cache` \
                 under [store] in pyxis.toml choose the disks)",
            ),
            Source::Registry(_) => error,
            _ => error.context(
                "a site image is read without root's rights, from files that all users can read",
            ),
        }
    }
}

/// Removes site images, unless a named container is based on them, and what a killed pull has left.
/// Call this before any thread is started.
pub fn prune_site(
    selection: &Selection,
    scope: SiteScope,
    settings: &StoreSettings,
) -> Result<Pruned> {
    let images = ImageDirectory::open(scope.parent(settings)?, Owner::Site);
    if let Ok(local) = ImageDirectory::open(settings.root(), Owner::Site) {
        Workspace::remove_abandoned(&local)?;
    }
    prune_directories(images.ok().as_slice(), selection, settings)
}
