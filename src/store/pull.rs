//! From a name to an image that a container can start from.

use std::cell::OnceCell;

use anyhow::{Context, Result};
use tracing::warn;

use super::claim::Claim;
use super::shelf::{Owner, Shelf};
use super::{ImageId, Located, PullRequest, Scratch, Store, entry, pin_known_digest};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Digest, Origin, RetryPolicy, Source, is_outage};
use crate::progress::Progress;

impl Store {
    /// Finds or fetches an image, and keeps it from eviction until it is leased. `on_download`
    /// is called once if the image is not at hand.
    pub fn pull(
        &self,
        request: &PullRequest,
        site: &Site,
        environment: &Environment,
        progress: &Progress,
        on_download: &dyn Fn(),
    ) -> Result<Located> {
        request.check(&site.settings)?;
        let pull = Pull {
            store: self,
            request,
            site,
            environment,
            progress,
            origin: OnceCell::new(),
            shared: OnceCell::new(),
        };
        let outcome = pull.run(on_download);
        drop(pull);
        outcome.map_err(|error| self.clean_up_after(error))
    }
}

struct Pull<'a> {
    store: &'a Store,
    request: &'a PullRequest,
    site: &'a Site,
    environment: &'a Environment,
    progress: &'a Progress,
    origin: OnceCell<(Origin, Scratch)>,
    shared: OnceCell<Option<Shelf>>,
}

impl Pull<'_> {
    fn run(&self, on_download: &dyn Fn()) -> Result<Located> {
        let digest = self.resolve()?;
        let located = match self.reserve(&digest)? {
            Some(located) => located,
            None => {
                on_download();
                // The job may try again once its user has mended the image.
                self.fetch(&digest).inspect_err(|_| self.unpin())?
            }
        };
        // Without its name the image only cannot stand in during an outage.
        if let Located::Stored { .. } = located {
            let _ = self.store.names().set(self.request, &digest);
        }
        let id = ImageId::of(&digest, &self.request.platform);
        if let Some(shelf) = self.shared().filter(|shelf| shelf.has(&id)) {
            let _ = shelf.names().set(self.request, &digest);
        }
        Ok(located)
    }

    /// The image, if it is at hand and eviction does not get to it first.
    fn reserve(&self, digest: &Digest) -> Result<Option<Located>> {
        Ok(match self.store.locate(digest, &self.request.platform) {
            Some(Located::Stored { id, .. })
                if !entry::reserve(&self.store.image_directory(&id))? =>
            {
                None
            }
            other => other,
        })
    }

    fn origin(&self) -> Result<&Origin> {
        if let Some((origin, _)) = self.origin.get() {
            return Ok(origin);
        }
        let (source, scratch) = (&self.request.source, self.store.scratch()?);
        let origin = Origin::open(source, self.site, self.environment, scratch.path())?;
        Ok(&self.origin.get_or_init(|| (origin, scratch)).0)
    }

    /// The user's part of the shared cache. Other sources than registries are at hand anyway.
    fn shared(&self) -> Option<&Shelf> {
        let open = || {
            let cache = self.store.settings.store.shared_cache.as_ref()?;
            let Source::Registry(_) = self.request.source else {
                return None;
            };
            Shelf::create(cache, Owner::caller())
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
            return self.ask();
        };
        // The turn only spares a request.
        let _lock = self.store.lock(&key);
        if let Some(digest) = self.store.pins().get(&key) {
            return Ok(digest);
        }
        let digest = match self.shared() {
            Some(shelf) => {
                let _claim = self.claim(shelf, &key, || shelf.pins().get(&key).is_some());
                match shelf.pins().get(&key) {
                    Some(digest) => digest,
                    None => shelf.pins().set(&key, &self.ask()?),
                }
            }
            None => self.ask()?,
        };
        Ok(self.store.pins().set(&key, &digest))
    }

    fn unpin(&self) {
        if let Some(key) = self.request.pin_key() {
            self.store.pins().remove(&key);
            self.shared().inspect(|shelf| shelf.pins().remove(&key));
        }
    }

    /// Asks the origin what the name points to, and falls back on what it last pointed to.
    fn ask(&self) -> Result<Digest> {
        let source = &self.request.source;
        let Source::Registry(_) = source else {
            return self.origin()?.current_digest(RetryPolicy::Full);
        };
        let shelves: Vec<Shelf> = Shelf::all(&self.store.settings.store).collect();
        let on_shelf = |shelf: &Shelf| shelf.names().get(self.request);
        let own = self.store.names().get(self.request);
        let cached = self.newest_at_hand(shelves.iter().filter_map(on_shelf).chain(own));
        let patience = match cached {
            Some(_) => RetryPolicy::Brief,
            None => RetryPolicy::Full,
        };
        let error = match self.origin().and_then(|o| o.current_digest(patience)) {
            Ok(digest) => return Ok(digest),
            Err(error) => error,
        };
        if let Some(digest) = cached.filter(|_| is_outage(&error)) {
            warn!("using the cached {source} ({digest}), which may be out of date: {error:#}");
            return Ok(digest);
        }
        // The site has given its images to all users, also to those without a login.
        let of_site = shelves.iter().filter(|shelf| shelf.owner() == Owner::Site);
        self.newest_at_hand(of_site.filter_map(on_shelf))
            .ok_or(error)
    }

    fn newest_at_hand(
        &self,
        known: impl Iterator<Item = (std::time::SystemTime, Digest)>,
    ) -> Option<Digest> {
        let at_hand = |digest: &Digest| self.store.locate(digest, &self.request.platform).is_some();
        known
            .filter(|(_, digest)| at_hand(digest))
            .max()
            .map(|(_, digest)| digest)
    }

    fn fetch(&self, digest: &Digest) -> Result<Located> {
        let (store, platform) = (self.store, &self.request.platform);
        let id = ImageId::of(digest, platform);
        let lock = store.lock(&id.0)?;
        let shelf = self.shared();
        let claim = shelf.and_then(|shelf| self.claim(shelf, &id.0, || shelf.has(&id)));
        if let Some(located) = self.reserve(digest)? {
            return Ok(located);
        }
        store.discard(&store.image_directory(&id))?;
        let _hold = store.fetch_image(self.request, digest, self.origin()?, self.progress)?;
        drop(lock);
        if let Some((shelf, _claim)) = shelf.zip(claim) {
            let _ = self.share(shelf, &id).inspect_err(warn_unshared);
        }
        store.evict_after_growth();
        entry::reserve(&store.image_directory(&id))?;
        Ok(Located::Stored {
            id,
            digest: digest.clone(),
        })
    }

    /// Writes a stored image for the other nodes, which wait for this one's claim.
    fn share(&self, shelf: &Shelf, id: &ImageId) -> Result<()> {
        shelf.evict(&self.store.settings.store);
        let draft = shelf.draft(&id.0)?;
        let written = self.store.write_image(id, draft.as_file(), self.progress);
        written.with_context(|| shelf.unwritable())?;
        shelf.add(draft, id)
    }

    fn claim(&self, shelf: &Shelf, work: &str, is_done: impl Fn() -> bool) -> Option<Claim> {
        let patience = self.store.settings.store.takeover();
        let claim = Claim::wait(&shelf.claims(), work, patience, is_done);
        claim.inspect_err(warn_unshared).ok()?
    }
}

fn warn_unshared(error: &anyhow::Error) {
    warn!("going on without the shared cache (`shared_cache` under [store]): {error:#}");
}
