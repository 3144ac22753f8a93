//! Prunes the stores of all users, including those who no longer run jobs.
//!
//! Root never enters a user's directory. It only learns the owners, and forks a process as each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tracing::warn;

use super::disk::{age, modified, readable_names_in};
use super::image_directory::{ImageDirectory, Owner};
use super::location::for_this_machine;
use super::worker::work_as;
use super::{Selection, Store, prune};
use crate::config::Settings;
use crate::config::store::{StoreSettings, days};
use crate::sys::process::{Credentials, NO_GROUP};

/// Its time is when root last went through the users' stores.
const STAMP: &str = "swept";

/// Whether root should run [`prune_all_users`] now. It says so once a day at most, and the first
/// call only starts the clock.
pub fn is_node_sweep_due(settings: &StoreSettings) -> bool {
    let stamp = settings.root().join(STAMP);
    let last = modified(&stamp);
    if last.is_some_and(|time| age(time) < days(1)) {
        return false;
    }
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let renewed = options
        .open(stamp)
        .and_then(|file| file.set_modified(SystemTime::now()));
    renewed.is_ok() && last.is_some()
}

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
    let mut users = cache.map(owners).unwrap_or_default();
    users.extend(owners(settings.store.root()));
    let mut failures = 0;
    for (uid, gid) in users {
        let user = Credentials {
            uid,
            gid,
            groups: Vec::new(),
        };
        let work = || prune_own(settings, selection).map(|()| String::new());
        if let Err(error) = work_as(&user, Some(timeout), work) {
            warn!("uid {uid}: {error:#}");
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
    let directory = settings.store.user_directory(uid);
    if fs::symlink_metadata(&directory).is_ok_and(|found| found.is_dir() && found.uid() == uid) {
        prune(
            &Store::open(&for_this_machine(directory), settings)?,
            selection,
        )?;
    }
    let cache = settings.store.shared_cache.as_deref();
    if let Some(images) = cache.and_then(|cache| ImageDirectory::open(cache, Owner::User(uid)).ok())
    {
        images.evict(&settings.store);
    }
    Ok(())
}

/// The users who have a directory named after their uid, each with their primary group.
fn owners(parent: &Path) -> BTreeMap<u32, u32> {
    let owner = |name: String| {
        let found = fs::symlink_metadata(parent.join(&name)).ok()?;
        // A directory's group may be one that the user was never in.
        let account = nix::unistd::User::from_uid(found.uid().into())
            .ok()
            .flatten();
        let gid = account.map_or(NO_GROUP, |account| account.gid.as_raw());
        (found.is_dir() && name == found.uid().to_string()).then_some((found.uid(), gid))
    };
    readable_names_in(parent).filter_map(owner).collect()
}
