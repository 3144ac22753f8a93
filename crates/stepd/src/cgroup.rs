//! The cgroups that Slurm makes, and the places in them for our own processes.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pyxis_base::cgroup::{Membership, Version};
use pyxis_base::channel::Fd;
use rustix::process::Pid;

/// The cgroups that slurmstepd itself moves to before it removes those of its job: one for each
/// hierarchy in which it is inside the job.
pub fn outside_job() -> Vec<PathBuf> {
    let memberships = Membership::of_self();
    memberships.iter().filter_map(outside_job_in).collect()
}

fn outside_job_in(stepd: &Membership) -> Option<PathBuf> {
    match stepd.version {
        Version::V1 => ancestor(&stepd.path, "job_").map(|_| stepd.hierarchy.clone()),
        // From Slurm 26.05 on, the name of a job's directory has no prefix.
        Version::V2 => {
            let job = ancestor(&stepd.path, "step_")?.parent()?;
            Some(stepd.hierarchy.join(job.with_file_name("system")))
        }
    }
}

/// Under cgroup v2, the cgroup in which Slurm keeps those processes of a step that belong to no task.
pub fn taskless() -> Option<PathBuf> {
    let stepd = Membership::of_self()
        .into_iter()
        .find(|found| found.version == Version::V2)?;
    Some(
        stepd
            .hierarchy
            .join(ancestor(&stepd.path, "step_")?)
            .join("user/task_special"),
    )
}

/// Cgroups whose processes `proctrack/cgroup` kills with the step of `task`, the best one first.
pub fn tracked(task: Pid) -> Vec<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{task}/cgroup")).unwrap_or_default();
    let is_tracked = |found: &Membership| {
        let tracks = found.version == Version::V2 || found.hierarchy.ends_with("freezer");
        tracks && ancestor(&found.path, "step_").is_some()
    };
    let own = Membership::parse(&table).into_iter().find(is_tracked);
    // Up to Slurm 24.11, the taskless cgroup is removed once the tasks have left it.
    let own = own.map(|found| found.hierarchy.join(found.path));
    taskless().into_iter().chain(own).collect()
}

/// Opens `cgroup.procs` of the [`taskless`] cgroup. The kernel checks a write to it against the rights of
/// root, who opened it. So it could move any process, and must reach no process that the user can trace.
pub fn open_taskless() -> Result<Fd> {
    let cgroup = taskless().context("--wait-for-children needs proctrack/cgroup and cgroup v2")?;
    // Slurm makes it only when it forks the first task, and removes it with the step.
    let open = || -> io::Result<File> {
        fs::create_dir_all(&cgroup)?;
        File::options()
            .write(true)
            .open(cgroup.join("cgroup.procs"))
    };
    open()
        .map(Fd::new)
        .with_context(|| format!("cannot open the cgroup {}", cgroup.display()))
}

/// The nearest directory on `path` whose name starts with `prefix`.
fn ancestor<'a>(path: &'a Path, prefix: &str) -> Option<&'a Path> {
    path.ancestors().find(|directory| {
        let name = directory.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| name.starts_with(prefix))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_goes_where_slurmstepd_goes() {
        for (table, expected) in [
            (
                "0::/system.slice/slurmstepd.scope/job_7/step_batch/slurm\n",
                vec!["system.slice/slurmstepd.scope/system"],
            ),
            (
                "0::/system.slice/n1_slurmstepd.scope/sF71MAQ27P5R00/step_0/slurm\n",
                vec!["system.slice/n1_slurmstepd.scope/system"],
            ),
            ("0::/system.slice/slurmd.service\n", vec![]),
            (
                "4:freezer:/slurm/uid_9/job_7\n3:memory:/slurm/uid_9/job_7/step_0\n\
                 2:pids:/system.slice/slurmd.service\n0::/system.slice/slurmd.service\n",
                vec!["freezer", "memory"],
            ),
        ] {
            let memberships = Membership::parse(table);
            let found: Vec<_> = memberships.iter().filter_map(outside_job_in).collect();
            let under = |path| Path::new("/sys/fs/cgroup").join(path);
            assert_eq!(found, Vec::from_iter(expected.into_iter().map(under)));
        }
    }
}
