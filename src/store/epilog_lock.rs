//! Keeps a step's cleanup out of the way of a site's epilog, which may delete the store.
//!
//! `rm -r` fails if an entry appears in a directory that it has read, and a failed epilog drains the
//! node. Slurm runs the plugin's epilog before the site's, so the plugin's waits for the cleanups.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::disk::{age, modified};
use super::layout::Area;
use super::location::{is_store, may_go_with_job};
use super::lock::pause;
use crate::config::store::days;

/// slurmd does not wait much longer for the plugin's epilog. A cleanup that is still running by then
/// is deleting files, which does not disturb `rm -f`.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);

/// A cleanup holds the result while it runs. The directory's time then tells that a step has ended.
pub fn hold(store: &Path) -> Option<File> {
    let directory = File::open(store).ok()?;
    flock(&directory, FlockOperation::LockShared).ok()?;
    let _ = directory.set_modified(SystemTime::now());
    Some(directory)
}

/// Whether the daily sweep may write in the store. That sweep starts at the end of a step, and so just
/// before an epilog. It loses nothing by a store in use, to which the steps' own cleanups apply the limits.
pub fn expects_no_epilog(store: &Path) -> bool {
    !may_go_with_job(store) || modified(store).is_some_and(|time| age(time) > days(1))
}

/// `start` is when the plugin's epilog began.
pub fn wait_for_cleanups(store: &Path, start: Instant) {
    let is_held = || {
        let try_lock = |directory| flock(directory, FlockOperation::NonBlockingLockExclusive);
        File::open(store).is_ok_and(|directory| try_lock(directory) == Err(Errno::WOULDBLOCK))
    };
    while may_go_with_job(store) && is_held() && start.elapsed() < LONGEST_WAIT {
        pause(start);
    }
}

/// Whether the store lacks a part that the step's start has seen there. Opening it would make that again.
pub fn is_being_deleted(store: &Path) -> bool {
    !is_store(store) || (Area::ALL.iter()).any(|area| !store.join(area.name()).exists())
}
