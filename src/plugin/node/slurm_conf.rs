//! The few settings of slurm.conf that matter here.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::plugin::gres::conf::{Reader, last};

const USUAL_PLACES: [&str; 3] = [
    "/run/slurm/conf/slurm.conf",
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
];

/// From slurmstepd's own variables, which no user sets.
pub fn path() -> PathBuf {
    let usual = || {
        USUAL_PLACES
            .into_iter()
            .map(PathBuf::from)
            .find(|path| path.exists())
    };
    std::env::var_os("SLURM_CONF")
        .map(PathBuf::from)
        .or_else(usual)
        .unwrap_or(USUAL_PLACES[1].into())
}

fn value(key: &str) -> Option<String> {
    let path = path();
    let lines = Reader::new(path.parent().unwrap_or(Path::new("/")))
        .read(&path)
        .ok()?;
    last(&lines, key).map(str::to_owned)
}

pub fn task_prolog() -> Option<PathBuf> {
    value("TaskProlog").map(PathBuf::from)
}

/// That is Slurm's default.
pub fn tracks_by_cgroup() -> bool {
    value("ProctrackType").is_none_or(|plugin| plugin.ends_with("cgroup"))
}

/// How long a step may outlast SIGKILL before its node is drained.
pub fn unkillable_step_timeout() -> Duration {
    let seconds = value("UnkillableStepTimeout").and_then(|text| text.parse().ok());
    Duration::from_secs(seconds.unwrap_or(60))
}
