//! Once a day, has the site's limits applied to the stores of users who run nothing any more.
//!
//! Root enters no user's directory. It learns the owners, and starts a helper as each in turn.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use pyxis_base::channel::Channel;
use pyxis_base::directories::{open_trusted, owners};
use pyxis_base::executable::Executable;
use pyxis_base::site::StorePaths;
use pyxis_base::sys::{Orphan, end_after};
use rustix::fs::{Mode, OFlags};

use crate::cgroup;
use crate::helpers::{Helpers, Work};

/// Its time is that of the last sweep.
const STAMP: &str = "swept";
const INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// After this the next user's helper starts, since a user can stop their own.
const TIME_FOR_EACH: Duration = Duration::from_secs(10);
const TIME_TO_LEAVE_JOB: Duration = Duration::from_secs(1);

/// Returns true once a day at most. The first call on a node only starts the clock.
pub fn is_due(stores: &Path) -> bool {
    let last = fs::symlink_metadata(stores.join(STAMP)).and_then(|found| found.modified());
    if last
        .as_ref()
        .is_ok_and(|time| time.elapsed().unwrap_or_default() < INTERVAL)
    {
        return false;
    }
    let renewed = open_trusted(stores).and_then(|stores| {
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let stamp = rustix::fs::openat(stores, STAMP, flags, Mode::RUSR | Mode::WUSR)?;
        File::from(stamp).set_modified(SystemTime::now())
    });
    renewed.is_ok() && last.is_ok()
}

/// The sweep goes on in an orphan, since the job's next step waits for slurmstepd to exit.
pub(crate) fn start(executable: &Executable, paths: &StorePaths) -> Result<()> {
    let (ours, theirs) = Channel::pair()?;
    let sweep = || {
        // The shared cache may be on a file server that does not answer.
        end_after(INTERVAL / 2);
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
        let cpus = rustix::thread::sched_getaffinity(None);
        for cgroup in cgroup::outside_job() {
            let _ = fs::write(cgroup.join("cgroup.procs"), "0");
        }
        let _ = cpus.and_then(|cpus| rustix::thread::sched_setaffinity(None, &cpus));
        theirs.shut_down();
        let parents = paths.shared_cache.as_deref().into_iter();
        // Root's own store is left to root's own jobs and commands.
        for user in
            (owners(parents.chain([paths.stores()])).into_iter()).filter(|user| user.uid != 0)
        {
            let executable = executable.clone();
            let prune = |input| Helpers { executable, user }.run(Work::Prune, input, TIME_FOR_EACH);
            let _ = File::open("/dev/null").map(prune);
        }
    };
    Orphan::run(c"pyxis-sweep", &[executable.as_fd(), theirs.as_fd()], sweep)?;
    // Slurm cannot remove a cgroup that holds a process.
    ours.set_timeout(TIME_TO_LEAVE_JOB)?;
    ours.receive_bytes::<1>();
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{lchown, symlink};

    use super::*;

    #[test]
    fn the_stamp_is_not_made_through_a_users_link() {
        let top = tempfile::tempdir().unwrap();
        let (stores, victim) = (top.path().join("stores"), top.path().join("victim"));
        fs::create_dir(&victim).unwrap();
        symlink(&victim, &stores).unwrap();
        for (owner, is_made) in [(1234, false), (0, true)] {
            lchown(&stores, Some(owner), None).unwrap();
            assert!(!is_due(&stores));
            assert_eq!(victim.join(STAMP).exists(), is_made);
        }
    }
}
