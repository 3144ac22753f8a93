//! `--all-users`, which lets root run a command for every user's store on the node.

use std::time::Duration;

use clap::Args;
use serde::Serialize;

use crate::store::OWNER_TIMEOUT;

#[derive(Args)]
pub struct AllUsers {
    /// Work on every user's store on this node (root only)
    #[arg(long)]
    all_users: bool,
    /// With --all-users, give up on a user's store after this long
    #[arg(long, value_name = "SECONDS", requires = "all_users")]
    #[arg(default_value_t = OWNER_TIMEOUT.as_secs())]
    timeout: u64,
}

impl AllUsers {
    /// The time for each user, if the flag is given.
    pub fn timeout(&self) -> Option<Duration> {
        self.all_users.then(|| Duration::from_secs(self.timeout))
    }
}

/// An entry of a listing for all users.
#[derive(Serialize)]
pub struct Owned<'a, T> {
    pub user: &'a str,
    pub uid: u32,
    #[serde(flatten)]
    pub entry: T,
}
