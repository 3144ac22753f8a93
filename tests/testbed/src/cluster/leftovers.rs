//! Checks that jobs left the cluster as they found it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::{Cluster, SLURMD, Shell};
use crate::process::poll_for;

/// A process in the cluster.
#[derive(Clone, Debug)]
pub struct Process {
    /// As the hosts see it.
    pub pid: u32,
    pub uid: u32,
    /// Its arguments, joined by spaces.
    pub command: String,
}

impl Cluster {
    /// The live processes of all hosts, which share one PID namespace.
    pub fn processes(&self) -> Vec<Process> {
        let describe = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let status = fs::read_to_string(entry.path().join("status")).ok()?;
            let field = |name| status.split_once(name)?.1.split_whitespace().next();
            let command = fs::read(entry.path().join("cmdline")).ok()?;
            let command = String::from_utf8_lossy(&command)
                .replace('\0', " ")
                .trim_end()
                .to_owned();
            let uid = field("\nUid:")?.parse().ok()?;
            (field("\nState:")? != "Z").then_some(Process { pid, uid, command })
        };
        fs::read_dir(self.login().path("/proc"))
            .unwrap()
            .flatten()
            .filter_map(describe)
            .collect()
    }

    /// The cgroups that Slurm has made for jobs, on all nodes, each with its job's id.
    pub fn job_cgroups(&self) -> Vec<(u32, PathBuf)> {
        let (mut found, mut pending) = (Vec::new(), self.sandbox.groups.clone());
        while let Some(cgroup) = pending.pop() {
            let job = |name: &std::ffi::OsStr| name.to_str()?.strip_prefix("job_")?.parse().ok();
            let children = fs::read_dir(&cgroup).into_iter().flatten().flatten();
            pending.extend(
                children
                    .map(|child| child.path())
                    .filter(|path| path.is_dir()),
            );
            found.extend(cgroup.iter().find_map(job).map(|job| (job, cgroup.clone())));
        }
        found
    }

    /// Asserts that no node is drained or down.
    #[track_caller]
    pub fn assert_no_drained_node(&self) {
        let reasons = self
            .login()
            .run("sinfo --noheader --list-reasons --format='%N: %E'")
            .success();
        assert!(reasons.is_empty(), "a node is out of service: {reasons}");
    }

    /// Asserts that `user` soon has no process left and that no node is drained. Others may be at work.
    #[track_caller]
    pub fn assert_nothing_left_of(&self, user: &Shell) {
        assert_soon_empty("processes", || {
            self.processes()
                .into_iter()
                .filter(|process| process.uid == user.uid())
                .collect()
        });
        self.assert_no_drained_node();
    }

    /// Asserts that soon no job, process or mount is left that the cluster did not start with, and
    /// that no node is drained.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert_soon_empty("jobs", || self.login().run("squeue --noheader").lines());
        assert_soon_empty("processes", || {
            let is_new = |process: &Process| {
                !self.first_processes.contains(&process.pid) && !process.command.starts_with(SLURMD)
            };
            self.processes().into_iter().filter(is_new).collect()
        });
        for (host, first) in self.hosts.iter().zip(&self.first_mounts) {
            assert_soon_empty("mounts", || {
                host.mounts()
                    .into_iter()
                    .filter(|mount| !first.contains(mount))
                    .collect()
            });
        }
        self.assert_no_drained_node();
    }
}

#[track_caller]
fn assert_soon_empty<T: std::fmt::Debug>(what: &str, list: impl Fn() -> Vec<T>) {
    let emptied = poll_for(Duration::from_secs(30), || list().is_empty().then_some(()));
    assert!(emptied.is_some(), "{what} are left: {:#?}", list());
}
