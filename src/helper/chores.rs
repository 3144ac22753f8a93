//! Cleaning up. It may be killed at any point: a later sweep does what is left.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::StoreHandle;
use super::importer::Importer;
use crate::channel::{Channel, Fd};
use crate::config::site::{Site, SitePaths};
use crate::environment::Environment;
use crate::runtime::accounts::Account;
use crate::runtime::occupants;
use crate::store::container::{
    ContainerId, InUseLock, SetupLock, remove_or_rescue, sweep_containers,
};
use crate::store::{Selection, Store, location, prune_all_users};

/// How long the end of a job waits for its steps to let go of a container.
const LEAVING_TIME: Duration = Duration::from_secs(10);

/// A step's hold on a container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Occupation {
    /// The step's mount namespace.
    pub mounts: Fd,
    /// That of the step that it has joined.
    pub joined: Option<Fd>,
    #[serde(rename = "tenancy")]
    pub in_use_lock: InUseLock,
}

#[derive(Serialize, Deserialize)]
pub enum Chore {
    Leave(Occupation),
    Release(Importer),
    Sweep(StoreHandle),
    /// Removes the named containers of a job, under `container_scope=job`.
    EndJob(u32),
    /// Root's: applies the site's limits to the stores of users who run nothing any more.
    SweepNode,
}

/// Does the waiting chores, the last one first.
pub(super) fn run(orders: &Channel) -> Result<()> {
    let mut chores = Vec::new();
    while let Some(chore) = orders.collect::<Chore>()? {
        chores.push(chore);
    }
    while let Some(chore) = chores.pop() {
        if let Err(error) = chore.run() {
            warn!("cannot clean up: {error:#}");
        }
    }
    Ok(())
}

impl Chore {
    pub(super) fn run(self) -> Result<()> {
        match self {
            Self::Leave(Occupation {
                mounts,
                joined,
                in_use_lock,
            }) => {
                // `proctrack/linuxproc` leaves daemons running, and they would keep the mount.
                occupants::kill_all(&mounts)?;
                drop((mounts, joined));
                drop(in_use_lock);
                Ok(())
            }
            Self::Release(importer) => importer.release(),
            Self::Sweep(handle) => {
                let store = handle.open(&handle.site()?.settings)?;
                let swept = sweep_containers(&store);
                store.sweep();
                swept
            }
            Self::EndJob(job) => end_job(job),
            Self::SweepNode => {
                let site = Site::load(SitePaths::default())?;
                prune_all_users(&site.settings, &Selection::OverLimits)
            }
        }
    }
}

fn end_job(job: u32) -> Result<()> {
    let site = Site::load(SitePaths::default())?;
    // An epilog is not told the job's variables.
    let mut variables = Environment::default();
    let account = Account::current(&variables);
    variables.extend([
        ("HOME", account.home.as_os_str()),
        ("USER", account.name.as_ref()),
    ]);
    let directory = location::for_jobs(&site, &variables)?;
    if !directory.exists() {
        return Ok(());
    }
    let store = Store::open(&directory, &site.settings)?;
    let names = store.container_names()?.into_iter();
    for name in names.filter(|name| name.belongs_to_job(job)) {
        if let Some(setup_lock) = SetupLock::acquire_existing(&store, &ContainerId::Named(name))?
            && setup_lock.wait_until_unused(LEAVING_TIME)?
        {
            remove_or_rescue(&store, setup_lock)?;
        }
    }
    store.empty_trash()
}
