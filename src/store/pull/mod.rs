//! Pulls an image: resolves its name to a digest, and fetches it unless it is available already.

pub(super) mod layers;
pub(super) mod open;
pub(super) mod reply;
mod share;
pub(super) mod stack;
pub(super) mod stored_layer;

use std::cell::OnceCell;

use anyhow::Result;
use tracing::warn;

use self::layers::OnFile;
use self::share::fetch_and_share;
use self::stack::fetch_image;
use super::cache::entry;
use super::cache::evict::apply_limits;
use super::cache::room::retry_with_room;
use super::denial::check_image;
use super::heartbeat_lock::HeartbeatLock;
use super::image_directory::{ImageDirectory, Owner, find_image_file};
use super::lease::ImageLost;
use super::lookup::pin_known_digest;
use super::{ImageId, PullRequest, Store, TemporarySpace};
use crate::config::denied::DenyList;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Digest, Origin, RetryPolicy, Source, is_outage};
use crate::progress::Progress;

/// Makes an image available and returns its digest, which [`open_pulled`](super::open_pulled)
/// takes. The image is reserved against eviction until it is leased. `on_download` is called once
/// if the image has to be fetched.
pub fn pull(
    store: &Store,
    request: &PullRequest,
    site: &Site,
    environment: &Environment,
    progress: &Progress,
    on_download: &dyn Fn(),
) -> Result<Digest> {
    let outcome = Pull::new(store, request, (site, environment), progress)?.run(on_download);
    outcome.map_err(|error| store.clean_up_after(error))
}

/// The digest that [`pull`] would make available.
pub(crate) fn resolve(
    store: &Store,
    request: &PullRequest,
    site: &Site,
    environment: &Environment,
) -> Result<Digest> {
    Pull::new(store, request, (site, environment), &Progress::default())?.resolve()
}

struct Pull<'a> {
    store: &'a Store,
    request: &'a PullRequest,
    site: &'a Site,
    environment: &'a Environment,
    progress: &'a Progress,
    origin: OnceCell<(Origin, TemporarySpace)>,
    shared: OnceCell<Option<ImageDirectory>>,
}

impl<'a> Pull<'a> {
    fn new(
        store: &'a Store,
        request: &'a PullRequest,
        (site, environment): (&'a Site, &'a Environment),
        progress: &'a Progress,
    ) -> Result<Self> {
        request.check(&site.settings)?;
        Ok(Self {
            store,
            request,
            site,
            environment,
            progress,
            origin: OnceCell::new(),
            shared: OnceCell::new(),
        })
    }

    fn run(&self, on_download: &dyn Fn()) -> Result<Digest> {
        let denied = &self.site.further_settings()?.denied;
        self.request.source.check_not_denied(denied)?;
        let digest = self.resolve()?;
        // Without the pin, the job can try again once its user has mended the image.
        let unpin = |_: &anyhow::Error| self.unpin();
        check_image(self.store, &digest, &self.request.platform, denied).inspect_err(unpin)?;
        let id = ImageId::of(&digest, &self.request.platform);
        if !self.reserve(&id)? {
            self.warn_of_damage(&id);
            on_download();
            self.fetch(&digest, denied).inspect_err(unpin)?;
        }
        // The name only lets the image stand in during an outage, so a failure here is harmless.
        if self.store.has_image(&id) {
            let _ = self.store.names().set(self.request, &digest);
        }
        if let Some(directory) = self.shared().filter(|directory| directory.has(&id)) {
            let _ = directory.names().set(self.request, &digest);
        }
        Ok(digest)
    }

    /// Returns whether the image is available, and if so postpones its eviction.
    fn reserve(&self, id: &ImageId) -> Result<bool> {
        Ok(entry::reserve(&self.store.image_path(id))?
            || (!self.store.has_image(id)
                && find_image_file(&self.store.settings().store, id).is_some()))
    }

    /// Says why an image that seems to be there is fetched.
    fn warn_of_damage(&self, id: &ImageId) {
        let source = &self.request.source;
        if self.store.has_image(id) && matches!(self.store.lease(id), Ok(None)) {
            warn!("fetching {source} again: {ImageLost}");
        }
        let directories = ImageDirectory::all(&self.store.settings().store);
        for damage in directories.filter_map(|directory| directory.damage(id)) {
            warn!("fetching {source} again: {damage:#}");
        }
    }

    fn origin(&self) -> Result<&Origin> {
        if let Some((origin, _)) = self.origin.get() {
            return Ok(origin);
        }
        let (source, store) = (&self.request.source, || Ok(self.store.clone()));
        let scratch = TemporarySpace::for_source(source, self.site, self.environment, store)?;
        let origin = Origin::open(source, self.site, self.environment, scratch.path())?;
        Ok(&self.origin.get_or_init(|| (origin, scratch)).0)
    }

    /// The user's part of the shared cache. Only a registry's images are shared, as the other
    /// sources are local.
    fn shared(&self) -> Option<&ImageDirectory> {
        let open = || {
            let cache = self.store.settings().store.shared_cache.as_ref()?;
            let Source::Registry(_) = self.request.source else {
                return None;
            };
            ImageDirectory::create(cache, Owner::caller())
                .inspect_err(warn_unshared)
                .ok()
        };
        self.shared.get_or_init(open).as_ref()
    }

    fn resolve(&self) -> Result<Digest> {
        if let Some(digest) = pin_known_digest(self.store, self.request) {
            return Ok(digest);
        }
        let Some(key) = self.request.pin_key() else {
            return self.ask_origin();
        };
        // The lock only avoids a second request.
        let _lock = self.store.lock(&key);
        if let Some(digest) = self.store.pins().get(&key) {
            return Ok(digest);
        }
        let pins = self.store.pins();
        let Some(directory) = self.shared() else {
            return Ok(pins.set(&key, &self.ask_origin()?));
        };
        // The job's epilog finds the shared pin by the store's, and a cancel may come between the two.
        pins.set_pending(&key);
        let digest = (self.pin_across_nodes(directory, &key)).map(|digest| pins.set(&key, &digest));
        pins.clear_pending(&key);
        digest
    }

    fn pin_across_nodes(&self, directory: &ImageDirectory, key: &str) -> Result<Digest> {
        let pins = directory.pins();
        let _shared_lock = self.lock_across_nodes(directory, key, || pins.get(key).is_some());
        match pins.get(key) {
            Some(digest) => Ok(digest),
            None => Ok(pins.set(key, &self.ask_origin()?)),
        }
    }

    fn unpin(&self) {
        if let Some(key) = self.request.pin_key() {
            self.store.pins().remove(&key);
            self.shared()
                .inspect(|directory| directory.pins().remove(&key));
        }
    }

    /// Asks the origin what the name points to, and falls back on what it last pointed to.
    fn ask_origin(&self) -> Result<Digest> {
        let source = &self.request.source;
        let Source::Registry(_) = source else {
            return self.origin()?.current_digest(RetryPolicy::Full);
        };
        let directories: Vec<ImageDirectory> =
            ImageDirectory::all(&self.store.settings().store).collect();
        let named_in = |directory: &ImageDirectory| directory.names().get(self.request);
        let own = self.store.names().get(self.request);
        let cached = self.newest_available(directories.iter().filter_map(named_in).chain(own));
        let policy = match cached {
            Some(_) => RetryPolicy::Brief,
            None => RetryPolicy::Full,
        };
        let error = match self.origin().and_then(|o| o.current_digest(policy)) {
            Ok(digest) => return Ok(digest),
            Err(error) => error,
        };
        if let Some(digest) = cached.filter(|_| is_outage(&error)) {
            warn!("using the cached {source} ({digest}), which may be out of date: {error:#}");
            return Ok(digest);
        }
        // The site has given its images to all users, also to those without a login.
        let of_site = directories
            .iter()
            .filter(|directory| directory.owner() == Owner::Site);
        self.newest_available(of_site.filter_map(named_in))
            .ok_or(error)
    }

    fn newest_available(
        &self,
        known: impl Iterator<Item = (std::time::SystemTime, Digest)>,
    ) -> Option<Digest> {
        let is_available = |digest: &Digest| {
            let id = ImageId::of(digest, &self.request.platform);
            self.store.has_image(&id)
                || find_image_file(&self.store.settings().store, &id).is_some()
        };
        known
            .filter(|(_, digest)| is_available(digest))
            .max()
            .map(|(_, digest)| digest)
    }

    fn fetch(&self, digest: &Digest, denied: &DenyList) -> Result<()> {
        let (store, platform) = (self.store, &self.request.platform);
        let id = ImageId::of(digest, platform);
        // Its holder keeps the lock while it writes the image for the other nodes.
        let is_stored = || matches!(store.lease(&id), Ok(Some(_)));
        let is_mending = store.has_image(&id);
        let lock = store.lock_unless(&id.0, || !is_mending && is_stored())?;
        if self.reserve(&id)? {
            return Ok(());
        }
        let directory = self.shared();
        let shared_lock = directory.and_then(|directory| {
            self.lock_across_nodes(directory, &id.0, || directory.has_whole(&id))
        });
        if self.reserve(&id)? {
            return Ok(());
        }
        let fetch = |on_file: OnFile| {
            retry_with_room(store, || {
                self.progress.restart(None);
                let origin = self.origin()?;
                fetch_image(
                    store,
                    self.request,
                    digest,
                    (origin, denied),
                    (self.progress, on_file),
                )
            })
        };
        let _entry_lock = match directory.zip(shared_lock) {
            Some((directory, _shared_lock)) => {
                let (fetched, shared) =
                    fetch_and_share(store, (directory, &id), self.progress, fetch)?;
                let _ = shared.inspect_err(warn_unshared);
                fetched
            }
            None => fetch(&|_| ())?,
        };
        drop(lock);
        let _ = store.empty_trash();
        apply_limits(store);
        entry::reserve(&store.image_path(&id)).map(drop)
    }

    fn lock_across_nodes(
        &self,
        directory: &ImageDirectory,
        work: &str,
        is_done: impl Fn() -> bool,
    ) -> Option<HeartbeatLock> {
        let shared_lock = HeartbeatLock::acquire(self.store, &directory.locks(), work, is_done);
        shared_lock.inspect_err(warn_unshared).ok()?
    }
}

fn warn_unshared(error: &anyhow::Error) {
    warn!("going on without the shared cache (`shared_cache` under [store]): {error:#}");
}
