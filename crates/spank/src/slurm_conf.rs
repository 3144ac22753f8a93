//! Where slurm.conf is, and the few of its settings that matter here.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::conf::{Line, Reader, last};

/// Those of packages, of a configless node, of older Debian and of a build from source. Slurm too
/// takes a local file before a fetched one, and a configless slurmd sets `SLURM_CONF`.
const USUAL_PLACES: [&str; 4] = [
    "/etc/slurm/slurm.conf",
    "/run/slurm/conf/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
];

/// Takes `SLURM_CONF` from this process, and so in slurmstepd never from a user.
pub fn find() -> Option<PathBuf> {
    let chosen = std::env::var_os("SLURM_CONF").filter(|path| !path.is_empty());
    let mut usual = USUAL_PLACES.into_iter().map(PathBuf::from);
    (chosen.map(PathBuf::from)).or_else(|| usual.find(|path| path.exists()))
}

/// The path that [`find`] gives, or else one to name in an error.
pub fn path() -> PathBuf {
    find().unwrap_or(USUAL_PLACES[0].into())
}

fn reader(slurm_conf: &Path) -> Reader<'_> {
    Reader::new(slurm_conf.parent().unwrap_or(Path::new("/")))
}

fn value(key: &str) -> Option<String> {
    let path = path();
    last(&reader(&path).read(&path).ok()?, key).map(str::to_owned)
}

pub fn task_prolog() -> Option<PathBuf> {
    value("TaskProlog").map(PathBuf::from)
}

/// slurmd's directory on `node`.
pub fn spool_directory(node: &str) -> PathBuf {
    let pattern = value("SlurmdSpoolDir").unwrap_or("/var/spool/slurmd".into());
    pattern.replace("%n", node).replace("%h", node).into()
}

/// `proctrack/cgroup` is Slurm's default.
pub fn tracks_by_cgroup() -> bool {
    value("ProctrackType").is_none_or(|plugin| plugin.ends_with("cgroup"))
}

/// How long a step may outlast SIGKILL before its node is drained.
pub fn unkillable_step_timeout() -> Duration {
    let seconds = value("UnkillableStepTimeout").and_then(|text| text.parse().ok());
    Duration::from_secs(seconds.unwrap_or(60))
}

/// The lines of the files from which slurmd learns its node's devices.
#[derive(Default)]
pub struct GresFiles {
    pub slurm: Vec<Line>,
    pub gres: Vec<Line>,
    pub cgroup: Vec<Line>,
}

impl GresFiles {
    /// Leaves gres.conf and cgroup.conf unread where slurm.conf has no gres, as slurmd does.
    pub fn read(slurm_conf: &Path) -> Result<Self> {
        let mut reader = reader(slurm_conf);
        let slurm = reader.read(slurm_conf)?;
        if last(&slurm, "GresTypes").is_none() {
            return Ok(Self::default());
        }
        Ok(Self {
            slurm,
            gres: reader.read_if_present("gres.conf")?,
            cgroup: reader.read_if_present("cgroup.conf")?,
        })
    }
}
