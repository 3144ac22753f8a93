//! The helpers that clean up. One may be killed at any point, and a later sweep then does what is left.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tracing::warn;

use crate::channel::Channel;
use crate::config::site::{Site, SitePaths};
use crate::messages::{Cleanup, ContainerUse};
use crate::runtime::processes;
use crate::store::container::{
    self, ContainerId, SetupLock, remove_idle, remove_or_rescue, sweep_containers,
};
use crate::store::{
    Placement, Selection, Store, epilog_lock, is_being_copied, prune_own, renew_holds, sweep,
    unpin_job,
};
use crate::sys::programs::forbid_programs;

/// How long the end of a job waits for its steps to let go of a container.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the waiting cleanups, the last one first.
pub(super) fn run(channel: &Channel) -> Result<()> {
    let mut cleanups = Vec::new();
    while let Some(cleanup) = channel.collect::<Cleanup>()? {
        cleanups.push(cleanup);
    }
    let _lock = cleanups.iter().find_map(|cleanup| match cleanup {
        Cleanup::Sweep(store) => epilog_lock::hold(&store.open_path()),
        Cleanup::Unmount(_) | Cleanup::Copy(_) | Cleanup::Release(_) => None,
    });
    // A copy takes long, and the mounts may hold memory.
    cleanups.sort_by_key(|cleanup| matches!(cleanup, Cleanup::Unmount(_)));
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
                in_use_lock.release();
                Ok(())
            }
            Self::Copy(request) => request.run(),
            Self::Release(importer) => importer.release(),
            Self::Sweep(handle) if epilog_lock::is_being_deleted(&handle.open_path()) => Ok(()),
            Self::Sweep(handle) => {
                let site = handle.site()?;
                let store = handle.open(&site.settings)?;
                let swept = sweep_containers(&store);
                let idle = (site.further_settings())
                    .and_then(|settings| remove_idle(&store, settings.max_container_idle));
                sweep(&store);
                swept.and(idle.map(drop))
            }
        }
    }
}

/// Applies the site's limits to the caller's store.
pub(super) fn prune() -> Result<()> {
    let site = Site::load(SitePaths::default())?;
    prune_own(
        &site,
        &Selection::OverLimits,
        epilog_lock::expects_no_epilog,
    )
    .map(drop)
}

/// Removes the digest pins of a job, and its named containers under `container_scope=job`.
pub(super) fn end_job(channel: &Channel) -> Result<()> {
    let (job, owns_containers): (u32, bool) = channel.receive()?.context("no request came")?;
    let (site, start) = (Site::load(SitePaths::default())?, Instant::now());
    forbid_programs();
    let end = |store: Result<Store>| {
        let store = store?;
        epilog_lock::wait_for_cleanups(store.path(), start);
        unpin_job(&store, job);
        match owns_containers {
            true => remove_containers(&store, job),
            false => Ok(()),
        }
    };
    let (_, stores) = Placement::stores_of_account(&site, |_| true);
    let outcomes: Vec<_> = stores.into_iter().map(end).collect();
    outcomes.into_iter().collect()
}

fn remove_containers(store: &Store, job: u32) -> Result<()> {
    let names = store.container_names()?.into_iter();
    for name in names.filter(|name| name.belongs_to_job(job)) {
        if let Some(setup_lock) = SetupLock::acquire_existing(store, &ContainerId::Named(name))? {
            if setup_lock.wait_until_unused(IN_USE_TIMEOUT)? {
                remove_or_rescue(store, setup_lock)?;
            } else if is_being_copied(store, &setup_lock.container) {
                // The sweep that follows the copy deletes it.
                container::remove(store, setup_lock, Duration::ZERO)?;
            }
        }
    }
    renew_holds(&store.settings().store);
    store.empty_trash()
}
