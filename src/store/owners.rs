//! The users who have a store on this node, and root's way to work in their stores.
//!
//! Root never enters a user's directory. It only learns the owners, and forks a process as each.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::User;
use pyxis_base::directories::owners;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::worker::ask_as;
use super::{Placement, Store};
use crate::config::site::Site;
use crate::sys::process::Credentials;
use crate::sys::programs::forbid_programs;

/// How long root waits for the work in one user's stores by default.
pub(crate) const OWNER_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct StoreOwner {
    /// The uid stands in for the name of an account that has been deleted.
    pub name: String,
    credentials: Credentials,
}

/// What the work for each owner has given.
pub(crate) struct Replies<T> {
    pub by_owner: Vec<(StoreOwner, T)>,
    failures: usize,
}

impl StoreOwner {
    fn all(site: &Site) -> Result<impl Iterator<Item = Self>> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "only root can work on other users' stores"
        );
        let settings = &site.settings.store;
        let parents = settings
            .shared_cache
            .as_deref()
            .into_iter()
            .chain([settings.root()]);
        Ok(owners(parents).into_iter().map(|credentials| {
            let account = User::from_uid(credentials.uid.into()).ok().flatten();
            let name = account.map_or_else(|| credentials.uid.to_string(), |account| account.name);
            Self { name, credentials }
        }))
    }

    /// Takes a user's name or uid.
    pub fn find(site: &Site, user: &str) -> Result<Self> {
        let found =
            Self::all(site)?.find(|owner| owner.name == user || user.parse() == Ok(owner.uid()));
        found.with_context(|| {
            format!("no user {user:?} has a store on this node: see `pyxis list --all-users`")
        })
    }

    pub fn uid(&self) -> u32 {
        self.credentials.uid
    }

    /// Does `work` as the owner, in a process that can run no program. Call this before any thread is started.
    pub fn ask<T>(&self, timeout: Duration, work: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        ask_as(&self.credentials, timeout, || {
            forbid_programs();
            work()
        })
    }

    /// Asks each owner in turn. One owner's failure is a warning, and does not keep the others' replies.
    pub fn ask_all<T>(
        site: &Site,
        timeout: Duration,
        work: impl Fn() -> Result<T>,
    ) -> Result<Replies<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let (mut by_owner, mut failures) = (Vec::new(), 0);
        for owner in Self::all(site)? {
            match owner.ask(timeout, &work) {
                Ok(reply) => by_owner.push((owner, reply)),
                Err(error) => {
                    warn!("uid {}: {error:#}", owner.uid());
                    failures += 1;
                }
            }
        }
        Ok(Replies { by_owner, failures })
    }
}

impl<T> Replies<T> {
    /// `verb` says what the work was.
    pub fn check_complete(&self, verb: &str) -> Result<()> {
        let failures = self.failures;
        ensure!(failures == 0, "cannot {verb} for {failures} of the users");
        Ok(())
    }
}

/// The stores that the calling user's jobs have on this node. This creates none.
pub(crate) fn own_stores(site: &Site) -> Result<Vec<Store>> {
    Placement::stores_of_account(site, |_| true)
        .1
        .into_iter()
        .collect()
}
