//! The mounts that every container gets: `/proc`, `/sys`, `/dev`, `/tmp` and the host's name files.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use rustix::mount::MountFlags;

use pyxis_base::cgroup::{self, Membership};

use super::namespaces::Isolation;
use super::plan::{FileSystem, Mount, Operation, STEP_DIRECTORY};
use super::root::Root;
use super::tree_copy::{Files, copy_tree};
use crate::config::fstab::FstabEntry;
#[allow(deprecated)]
pub use crate::deprecated::runtime::step;

const NOSUID_NODEV: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const DATA_ONLY: MountFlags = NOSUID_NODEV.union(MountFlags::NOEXEC);

const LOCALTIME: &str = "/etc/localtime";
const RUN: &str = "/var/run";
const LOCK: &str = "/var/lock";

/// The mounts under `/dev` that belong to the container rather than to one step in it.
pub const SHARED_IN_DEV: [&str; 3] = ["/dev/pts", "/dev/shm", "/dev/mqueue"];

fn tmpfs(target: &str, mode: &str) -> Mount {
    Mount::file_system(FileSystem::Tmpfs, target, &format!("mode={mode}")).with(NOSUID_NODEV)
}

/// `tmp` is the directory for `/tmp`, if that is not to be in memory.
pub fn system(isolated: &[Isolation], tmp: Option<&Path>) -> Vec<Operation> {
    let proc = Mount::mirror("/proc").into();
    let tmp = tmp.map_or_else(|| tmp_in_memory(None), |tmp| Mount::bind(tmp, "/tmp"));
    [vec![proc], system_but_proc(isolated, tmp)].concat()
}

/// Without a size, `df` would show half of the node's memory, whatever the job's `limit`.
pub(crate) fn tmp_in_memory(limit: Option<u64>) -> Mount {
    let size = limit.map(|bytes| format!(",size={bytes}"));
    tmpfs("/tmp", &format!("1777{}", size.unwrap_or_default()))
}

/// The `/proc` of the caller's PID namespace.
pub(crate) fn new_proc() -> FstabEntry {
    FstabEntry::parse("proc /proc proc nosuid,nodev,noexec").expect("the line is valid")
}

pub(crate) fn system_but_proc(isolated: &[Isolation], tmp: Mount) -> Vec<Operation> {
    let mut mounts = Vec::new();
    if isolated.contains(&Isolation::Network) {
        mounts.push(
            Mount::file_system(FileSystem::Sysfs, "/sys", "")
                .with(DATA_ONLY)
                .read_only(),
        );
        mounts.push(Mount::mirror(cgroup::MOUNT_POINT).read_only().optional());
    } else {
        mounts.push(Mount::mirror("/sys").read_only());
    }
    mounts.extend([tmp, tmpfs(RUN, "755"), tmpfs(LOCK, "1777")]);
    for name in ["hosts", "hostname", "resolv.conf", "machine-id"] {
        mounts.push(
            Mount::mirror(Path::new("/etc").join(name))
                .read_only()
                .optional(),
        );
    }
    mounts.into_iter().map(Operation::from).collect()
}

/// Makes the image's directories and links again on the mounts that [`system`] covers them with, since
/// daemons expect theirs. Its files stay hidden: a pid file from the build would name a process of the host.
pub(crate) fn run_directories(root: &Root) -> Vec<Operation> {
    let (run, lock) = (root.canonicalize(RUN), root.canonicalize(LOCK));
    let lock = lock.filter(|lock| !run.as_ref().is_some_and(|run| lock.starts_with(run)));
    let copy = |top: PathBuf| copy_tree(root, &top, &top, Files::Skip);
    run.into_iter().chain(lock).flat_map(copy).collect()
}

/// The `/proc` of a step that joins from another PID namespace, and so is not in the container's.
pub(crate) fn own_proc(root: &Root) -> Option<Mount> {
    let is_listed = rustix::fs::statat(root, "proc/self", AtFlags::empty()).is_ok();
    (!is_listed).then(|| Mount::mirror("/proc"))
}

/// The host's path of the terminal on standard input.
pub fn terminal() -> Option<PathBuf> {
    let is_terminal = std::io::stdin().is_terminal();
    is_terminal.then(|| std::fs::read_link("/proc/self/fd/0").ok())?
}

/// A step's own directory, and a `/dev` without GPUs.
pub fn per_step(terminal: Option<&Path>) -> Vec<Operation> {
    let mut mounts = vec![tmpfs(STEP_DIRECTORY, "755"), tmpfs("/dev", "755")];
    let device = |name| Mount::mirror(Path::new("/dev").join(name));
    mounts.extend(["null", "zero", "urandom"].map(device));
    let optional = ["full", "random", "tty", "fuse", "log", "hugepages"];
    mounts.extend(optional.map(|name| device(name).optional()));
    // The terminal is on the host's devpts. Under this name `ttyname` still finds it.
    if let Some(terminal) = terminal {
        mounts.push(Mount::bind(terminal, "/dev/console").optional());
    }
    let links = [
        ("/dev/fd", "/proc/self/fd"),
        ("/dev/stdin", "/proc/self/fd/0"),
        ("/dev/stdout", "/proc/self/fd/1"),
        ("/dev/stderr", "/proc/self/fd/2"),
        ("/dev/ptmx", "pts/ptmx"),
    ];
    let links = links.map(|(path, target)| Operation::Symlink {
        path: path.into(),
        target: target.into(),
    });
    mounts
        .into_iter()
        .map(Operation::from)
        .chain(links)
        .collect()
}

/// The mounts of [`SHARED_IN_DEV`].
pub fn shared_in_dev(isolated: &[Isolation]) -> Vec<Operation> {
    let [terminals, memory, queues] = SHARED_IN_DEV;
    let options = "newinstance,ptmxmode=0666,mode=0620";
    let terminals = Mount::file_system(FileSystem::Devpts, terminals, options);
    let (memory, queues) = match isolated.contains(&Isolation::Ipc) {
        true => (
            tmpfs(memory, "1777"),
            Mount::file_system(FileSystem::Mqueue, queues, "").with(DATA_ONLY),
        ),
        false => (Mount::mirror(memory), Mount::mirror(queues)),
    };
    vec![
        terminals.into(),
        memory.optional().into(),
        queues.optional().into(),
    ]
}

/// Puts the step's cgroups where programs look for their limits. A process's own cgroup namespace makes
/// the paths in `/proc/self/cgroup` agree.
pub fn cgroups() -> Vec<Mount> {
    let steps = Membership::of_self().into_iter().filter_map(step_cgroup);
    let bind = |(step, top)| Mount::bind(step, top).read_only().optional();
    steps.map(bind).collect()
}

/// The directory of a task's step, and the top one of that hierarchy.
fn step_cgroup(task: Membership) -> Option<(PathBuf, PathBuf)> {
    let path = task.path.to_str()?;
    let step = path.rsplit_once("/task_").map_or(path, |(step, _)| step);
    (!step.is_empty()).then(|| (task.hierarchy.join(step), task.hierarchy.clone()))
}

/// Gives the container the host's time zone. A bind on `/etc/localtime` would follow the image's
/// link, and so cover the file of the image's zone.
pub fn time_zone(root: &Root) -> Option<Operation> {
    let path = PathBuf::from(LOCALTIME);
    let zone = std::fs::canonicalize(&path).ok()?;
    match root.canonicalize(&zone).filter(|_| zone != path) {
        Some(target) if root.canonicalize(&path).as_ref() == Some(&target) => None,
        Some(target) => Some(Operation::Symlink { path, target }),
        None => Some(Operation::File {
            path,
            content: std::fs::read(zone).ok()?,
            mode: 0o644,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_cgroup_is_the_one_above_the_tasks() {
        for (table, expected) in [
            (
                "0::/job_7/step_0/user/task_3\n",
                vec![("job_7/step_0/user", "")],
            ),
            ("0::/\n", vec![]),
            (
                "3:cpu,cpuacct:/slurm/step_0/task_0\n2:pids:/\n1:name=systemd:/a\n0::/a\n",
                vec![("cpu,cpuacct/slurm/step_0", "cpu,cpuacct")],
            ),
        ] {
            let under = |path| Path::new(cgroup::MOUNT_POINT).join(path);
            let expected: Vec<_> = expected.iter().map(|(a, b)| (under(a), under(b))).collect();
            let found: Vec<_> = Membership::parse(table)
                .into_iter()
                .filter_map(step_cgroup)
                .collect();
            assert_eq!(found, expected);
        }
    }
}
