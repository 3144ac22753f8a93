//! Prunes the stores of all users, including those who no longer run jobs.
//!
//! Root never enters a user's directory. It only learns the owners, and forks a process as each.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use pyxis_base::directories::owners;
use tracing::warn;

use super::image_directory::ImageDirectory;
use super::worker::work_as;
use super::{Placement, Selection, Store, prune};
use crate::config::Settings;
use crate::config::site::{Site, SitePaths};
use crate::sys::programs::forbid_programs;

/// How long root waits for one user's prune by default.
pub(crate) const PRUNE_TIMEOUT: Duration = Duration::from_secs(600);

/// Prunes each user's store on this node, and applies the limits to their shared caches. Call it
/// before any thread is started.
pub fn prune_all_users(settings: &Settings, selection: &Selection) -> Result<()> {
    let site = Site {
        settings: settings.clone(),
        ..Site::load(SitePaths::default())?
    };
    prune_all_users_within(&site, selection, PRUNE_TIMEOUT)
}

/// As [`prune_all_users`], but gives up on a user after `timeout`, and goes on with the next.
pub(crate) fn prune_all_users_within(
    site: &Site,
    selection: &Selection,
    timeout: Duration,
) -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "only root can prune for all users"
    );
    let settings = &site.settings;
    let cache = settings.store.shared_cache.as_deref();
    let mut failures = 0;
    for user in owners(cache.into_iter().chain([settings.store.root()])) {
        let work = || prune_own(site, selection, |_| true).map(|()| String::new());
        if let Err(error) = work_as(&user, Some(timeout), work) {
            warn!("uid {}: {error:#}", user.uid);
            failures += 1;
        }
    }
    ensure!(failures == 0, "cannot prune for {failures} of the users");
    Ok(())
}

/// Prunes the calling user's stores on this node, and applies the limits to their directory in the
/// shared cache. It creates none of them.
pub(crate) fn prune_own(
    site: &Site,
    selection: &Selection,
    is_wanted: fn(&Path) -> bool,
) -> Result<()> {
    forbid_programs();
    let (settings, stores) = Placement::stores_of_account(site, is_wanted);
    let prune = |store: Result<Store>| prune(&store?, selection).map(drop);
    let outcomes: Vec<_> = stores.into_iter().map(prune).collect();
    if let Some(images) = ImageDirectory::of_caller(&settings.store) {
        images.evict(&settings.store);
    }
    outcomes.into_iter().collect()
}
