//! The keeper's thread that keeps a container from filling the disk that slurmd needs.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use tracing::error;

use crate::channel::Fd;
use crate::messages::StoreHandle;
use crate::runtime::processes;
use crate::runtime::root::descriptor_path;
use crate::store::{DiskWatch, Usage};

/// srun drops the output that is still on its way when a task dies of SIGKILL.
const TIME_FOR_MESSAGE: Duration = Duration::from_millis(500);

/// The step's mount namespace, for as long as the guard may stop the step.
type Target = Mutex<Option<Fd>>;

/// Dropping it waits for a stop that is under way, and lets go of the container's mounts.
pub struct DiskGuard {
    target: Arc<Target>,
}

impl DiskGuard {
    /// Without `to_stop`, the step's mount namespace, the guard only evicts.
    pub fn start(store: StoreHandle, container: Fd, to_stop: Option<Fd>) -> Self {
        let target = Arc::new(Mutex::new(to_stop));
        let ours = Arc::clone(&target);
        // A step is of more use without a guard than without a keeper.
        let _ = thread::Builder::new().spawn(move || guard(&store, &container, &ours));
        Self { target }
    }
}

impl Drop for DiskGuard {
    fn drop(&mut self) {
        *lock(&self.target) = None;
    }
}

fn lock(target: &Target) -> MutexGuard<'_, Option<Fd>> {
    target.lock().unwrap_or_else(PoisonError::into_inner)
}

fn guard(handle: &StoreHandle, container: &Fd, target: &Target) -> Result<()> {
    let (mut watch, may_stop) = (
        DiskWatch::new(descriptor_path(container))?,
        lock(target).is_some(),
    );
    if may_stop {
        watch.provide_ballast(&handle.open_path());
    }
    // Most steps end before the first look, and so need no settings.
    thread::sleep(watch.pause());
    let settings = handle.site().map(|site| site.settings);
    let store = handle.open(&settings.unwrap_or_default())?;
    loop {
        // A failure may pass, as a lack of descriptors does.
        let _ = watch.check(&store);
        if may_stop && let Ok(Some(growth)) = watch.excessive_growth() {
            return (lock(target).as_ref())
                .map_or(Ok(()), |mounts| stop(mounts, store.path(), growth));
        } else if watch.is_below_floor() {
            DiskWatch::release_ballast_if_full(store.path());
        }
        thread::sleep(watch.pause());
    }
}

fn stop(mounts: &Fd, store: &Path, growth: Usage) -> Result<()> {
    processes::stop_all(mounts);
    let message = format!(
        "the container was stopped, as it was filling the disk of {} that Slurm needs too: it had just \
         written {} in {} files; write large data to a directory from --container-mounts",
        store.display(),
        HumanBytes(growth.bytes),
        growth.inodes
    );
    // The step's output may be blocked.
    let _ = thread::Builder::new().spawn(move || error!("{message}"));
    DiskWatch::release_ballast_if_full(store);
    thread::sleep(TIME_FOR_MESSAGE);
    let killed = processes::kill_all(mounts);
    // A write that was under way may have taken what was left.
    DiskWatch::release_ballast_if_full(store);
    Ok(killed?)
}
