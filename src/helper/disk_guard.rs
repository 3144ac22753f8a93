//! The keeper's thread that keeps a container from filling the disk that slurmd needs.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use tracing::error;

use crate::channel::Fd;
use crate::messages::StoreHandle;
use crate::runtime::processes;
use crate::runtime::root::descriptor_path;
use crate::store::DiskWatch;

const MESSAGE_TIMEOUT: Duration = Duration::from_millis(100);

/// Dropping it waits for a stop that is under way, so that the ballast is released.
pub struct DiskGuard {
    stopping: Arc<Mutex<()>>,
}

impl DiskGuard {
    /// Without `to_stop`, the step's mount namespace, the guard only evicts.
    pub fn start(store: StoreHandle, container: Fd, to_stop: Option<Fd>) -> Self {
        let stopping = Arc::new(Mutex::new(()));
        let ours = Arc::clone(&stopping);
        // A step is of more use without a guard than without a keeper.
        let _ = thread::Builder::new().spawn(move || guard(&store, &container, to_stop, &ours));
        Self { stopping }
    }
}

impl Drop for DiskGuard {
    fn drop(&mut self) {
        drop(self.stopping.lock());
    }
}

fn guard(
    handle: &StoreHandle,
    container: &Fd,
    to_stop: Option<Fd>,
    stopping: &Mutex<()>,
) -> Result<()> {
    let mut watch = DiskWatch::new(descriptor_path(container))?;
    if to_stop.is_some() {
        watch.provide_ballast(&handle.open_path());
    }
    // Most steps end before the first look, and so need no settings.
    thread::sleep(watch.pause());
    let store = handle.open(&handle.site()?.settings)?;
    loop {
        watch.check(&store)?;
        if let Some(mounts) = &to_stop
            && let Ok(Some(growth)) = watch.excessive_growth()
        {
            let _stopping = stopping.lock();
            announce(format!(
                "the container was stopped, as it was filling the disk of {} that Slurm needs too: it \
                 had just written {} in {} files; write large data to a directory from --container-mounts",
                store.path().display(),
                HumanBytes(growth.bytes),
                growth.inodes
            ));
            processes::kill_all(mounts)?;
            DiskWatch::release_ballast(store.path());
            return Ok(());
        }
        thread::sleep(watch.pause());
    }
}

/// Slurm drops a step's output once its tasks are dead, so this comes first. That output may be
/// blocked, and must not hold up the stop.
fn announce(message: String) {
    let (running, done) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || {
        error!("{message}");
        drop(running);
    });
    let _ = done.recv_timeout(MESSAGE_TIMEOUT);
}
