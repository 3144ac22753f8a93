//! Prunes the stores of all users, including those who no longer run jobs.
//!
//! Root never enters a user's directory. It only learns the owners, and forks a process as each.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Result, ensure};
use pyxis_base::directories::owners;
use tracing::warn;

use super::image_directory::ImageDirectory;
use super::location::{for_this_machine, of_user};
use super::worker::work_as;
use super::{Selection, Store, prune};
use crate::config::Settings;

/// How long root waits for one user's prune by default.
pub(crate) const PRUNE_TIMEOUT: Duration = Duration::from_secs(600);

/// Prunes each user's store on this node, and applies the limits to their shared caches. Call it
/// before any thread is started.
pub fn prune_all_users(settings: &Settings, selection: &Selection) -> Result<()> {
    prune_all_users_within(settings, selection, PRUNE_TIMEOUT)
}

/// As [`prune_all_users`], but gives up on a user after `timeout`, and goes on with the next.
pub(crate) fn prune_all_users_within(
    settings: &Settings,
    selection: &Selection,
    timeout: Duration,
) -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "only root can prune for all users"
    );
    let cache = settings.store.shared_cache.as_deref();
    let mut failures = 0;
    for user in owners(cache.into_iter().chain([settings.store.root()])) {
        let work = || prune_own(settings, selection).map(|()| String::new());
        if let Err(error) = work_as(&user, Some(timeout), work) {
            warn!("uid {}: {error:#}", user.uid);
            failures += 1;
        }
    }
    ensure!(failures == 0, "cannot prune for {failures} of the users");
    Ok(())
}

/// Prunes the calling user's store on this node, and applies the limits to their directory in the
/// shared cache. It creates neither.
pub(crate) fn prune_own(settings: &Settings, selection: &Selection) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    let directory = of_user(&settings.store, uid);
    if fs::symlink_metadata(&directory).is_ok_and(|found| found.is_dir() && found.uid() == uid) {
        prune(
            &Store::open(&for_this_machine(directory), settings)?,
            selection,
        )?;
    }
    if let Some(images) = ImageDirectory::of_caller(&settings.store) {
        images.evict(&settings.store);
    }
    Ok(())
}
