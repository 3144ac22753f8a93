//! Prunes the stores of all users, including those who no longer run jobs.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::image_directory::ImageDirectory;
use super::inventory::{list_directory, list_stored};
use super::owners::{OWNER_TIMEOUT, Replies, StoreOwner};
use super::prune::{prune_directories, prune_with_containers};
use super::{Placement, Pruned, Selection, Store};
use crate::config::Settings;
use crate::config::site::{Site, SitePaths};
use crate::sys::programs::forbid_programs;

/// What a prune has done for one user.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UserPruned {
    pub pruned: Pruned,
    /// Those of the selection's names that the user had an image for.
    known: Vec<String>,
}

/// Prunes each user's store on this node, and applies the limits to their shared caches. Call it
/// before any thread is started.
pub fn prune_all_users(settings: &Settings, selection: &Selection) -> Result<()> {
    let site = Site {
        settings: settings.clone(),
        ..Site::load(SitePaths::default())?
    };
    prune_stores_of_all(&site, selection, OWNER_TIMEOUT)?.check_pruned(selection)
}

/// As [`prune_all_users`], but gives up on a user after `timeout`, and goes on with the next.
pub(crate) fn prune_stores_of_all(
    site: &Site,
    selection: &Selection,
    timeout: Duration,
) -> Result<Replies<UserPruned>> {
    StoreOwner::ask_all(site, timeout, || prune_own(site, selection, |_| true))
}

/// Removes the selected images from each user's directory in the shared cache.
pub(crate) fn prune_shared_of_all(
    site: &Site,
    selection: &Selection,
    timeout: Duration,
) -> Result<Replies<UserPruned>> {
    StoreOwner::ask_all(site, timeout, || {
        let settings = Placement::stores_of_account(site, |_| false).0.store;
        let Some(directory) = ImageDirectory::of_caller(&settings) else {
            return Ok(UserPruned::default());
        };
        let selection = selection.known_among(&list_directory(&directory));
        Ok(UserPruned {
            pruned: prune_directories(&[directory], &selection, &settings)?,
            known: selection.names(),
        })
    })
}

impl Replies<UserPruned> {
    /// Fails if the prune has failed for a user, or if no user had one of the named images.
    pub fn check_pruned(&self, selection: &Selection) -> Result<()> {
        self.check_complete("prune")?;
        let is_known = |name| {
            self.by_owner
                .iter()
                .any(|(_, reply)| reply.known.contains(name))
        };
        match selection.names().iter().find(|name| !is_known(name)) {
            Some(name) => bail!(
                "no user has an image called {name:?} there: see `pyxis images --all-users`, and give \
                 --shared for the kind `shared`, or --site alone for `site`"
            ),
            None => Ok(()),
        }
    }
}

/// Prunes the calling user's stores on this node, and applies the limits to their directory in the
/// shared cache. It creates none of them.
pub(crate) fn prune_own(
    site: &Site,
    selection: &Selection,
    is_wanted: fn(&Path) -> bool,
) -> Result<UserPruned> {
    forbid_programs();
    let (settings, stores) = Placement::stores_of_account(site, is_wanted);
    let mut all = UserPruned::default();
    let prune = |store: Result<Store>| {
        let store = store?;
        let selection = selection.known_among(&list_stored(&store)?);
        all.known.extend(selection.names());
        prune_with_containers(&store, &selection, site).map(|pruned| all.pruned.include(pruned))
    };
    let outcomes: Vec<_> = stores.into_iter().map(prune).collect();
    if let Some(images) = ImageDirectory::of_caller(&settings.store) {
        images.evict(&settings.store);
    }
    outcomes.into_iter().collect::<Result<()>>().map(|()| all)
}
