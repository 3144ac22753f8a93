//! The helpers that clean up. One may be killed at any point, and a later sweep then does what is left.

use std::time::Duration;

use anyhow::{Context, Result};
use tracing::warn;

use crate::channel::Channel;
use crate::config::site::{Site, SitePaths};
use crate::environment::Environment;
use crate::messages::{Cleanup, ContainerUse};
use crate::runtime::accounts::Account;
use crate::runtime::processes;
use crate::store::container::{ContainerId, SetupLock, remove_or_rescue, sweep_containers};
use crate::store::{Selection, Store, location, prune_own, sweep, unpin_job};

/// How long the end of a job waits for its steps to let go of a container.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the waiting cleanups, the last one first.
pub(super) fn run(channel: &Channel) -> Result<()> {
    let mut cleanups = Vec::new();
    while let Some(cleanup) = channel.collect::<Cleanup>()? {
        cleanups.push(cleanup);
    }
    while let Some(cleanup) = cleanups.pop() {
        if let Err(error) = cleanup.run() {
            warn!("cannot clean up: {error:#}");
        }
    }
    Ok(())
}

impl Cleanup {
    pub(super) fn run(self) -> Result<()> {
        match self {
            Self::Unmount(ContainerUse {
                mounts,
                joined,
                in_use_lock,
            }) => {
                // `proctrack/linuxproc` leaves daemons running, and they would keep the mount.
                processes::kill_all(&mounts)?;
                drop((mounts, joined));
                drop(in_use_lock);
                Ok(())
            }
            Self::Release(importer) => importer.release(),
            Self::Sweep(handle) => {
                let store = handle.open(&handle.site()?.settings)?;
                let swept = sweep_containers(&store);
                sweep(&store);
                swept
            }
        }
    }
}

/// Applies the site's limits to the caller's store.
pub(super) fn prune() -> Result<()> {
    prune_own(
        &Site::load(SitePaths::default())?.settings,
        &Selection::OverLimits,
    )
}

/// Removes the digest pins of a job, and its named containers under `container_scope=job`.
pub(super) fn end_job(channel: &Channel) -> Result<()> {
    let (job, owns_containers): (u32, bool) = channel.receive()?.context("no request came")?;
    let site = Site::load(SitePaths::default())?;
    // An epilog is not told the job's variables.
    let mut variables = Environment::default();
    let account = Account::current(&variables);
    variables.extend([
        ("HOME", account.home.as_os_str()),
        ("USER", account.name.as_ref()),
    ]);
    let directory = location::for_jobs(&site, &variables)?;
    if !location::is_store(&directory) {
        return Ok(());
    }
    let store = Store::open(&directory, &site.settings)?;
    unpin_job(&store, job);
    if !owns_containers {
        return Ok(());
    }
    let names = store.container_names()?.into_iter();
    for name in names.filter(|name| name.belongs_to_job(job)) {
        if let Some(setup_lock) = SetupLock::acquire_existing(&store, &ContainerId::Named(name))?
            && setup_lock.wait_until_unused(IN_USE_TIMEOUT)?
        {
            remove_or_rescue(&store, setup_lock)?;
        }
    }
    store.empty_trash()
}
