//! The namespaces, cgroups and directory that keep a cluster apart from the machine.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::process::{Guard, script};
use crate::wait_for;

/// On a disk, as a node's store is, even where `/tmp` is in memory.
const PARENT: &str = "/var/tmp";
const PREFIX: &str = "pyxis-testbed-";
const REMOVE: &str = include_str!("../scripts/remove.sh");

#[derive(Clone, Copy)]
pub(super) enum Cgroups {
    V1,
    V2,
}

impl Cgroups {
    fn detect() -> Self {
        if Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            Self::V2
        } else {
            Self::V1
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::V2 => "v2",
        }
    }

    fn hierarchies(self) -> Vec<&'static str> {
        match self {
            Self::V1 => vec!["/sys/fs/cgroup/devices", "/sys/fs/cgroup/freezer"],
            Self::V2 => vec!["/sys/fs/cgroup"],
        }
    }
}

pub(super) struct Sandbox {
    pub directory: PathBuf,
    pub cgroups: Cgroups,
    /// The cluster's own cgroup in each hierarchy.
    pub groups: Vec<PathBuf>,
    /// The first process. Its mounts are the machine's, and those that the hosts share.
    pub init: u32,
    _guard: Guard,
}

impl Sandbox {
    pub fn create() -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "the test cluster needs root"
        );
        sweep();
        let directory = tempfile::Builder::new()
            .prefix(PREFIX)
            .tempdir_in(PARENT)
            .unwrap()
            .keep();
        for name in ["layers", "home", "shared", "log", "munge"] {
            super::make_directories(&directory.join(name));
        }
        fs::write(
            directory.join("init.sh"),
            include_str!("../scripts/init.sh"),
        )
        .unwrap();
        fs::write(directory.join("remove.sh"), REMOVE).unwrap();

        let cgroups = Cgroups::detect();
        let own = |hierarchy| Path::new(hierarchy).join(directory.file_name().unwrap());
        let groups: Vec<_> = cgroups.hierarchies().into_iter().map(own).collect();
        let log = directory.join("log/sandbox.log");
        let output = File::create(&log).unwrap();
        let guard = Guard::start(
            script(include_str!("../scripts/guard.sh"))
                .arg(&directory)
                .args(&groups)
                .stdout(output.try_clone().unwrap())
                .stderr(output),
        );
        let init = wait_for("the cluster's namespaces", || {
            let errors = fs::read_to_string(&log).unwrap();
            assert!(
                errors.is_empty(),
                "cannot make the cluster's namespaces: {errors}"
            );
            fs::read_to_string(directory.join("pid"))
                .ok()?
                .strip_suffix('\n')?
                .parse()
                .ok()
        });
        Self {
            directory,
            cgroups,
            groups,
            init,
            _guard: guard,
        }
    }

    /// The command that runs another in the cluster, but on none of its hosts.
    pub fn enter(&self) -> Vec<String> {
        let target = format!("--target={}", self.init);
        ["nsenter", &target, "--mount", "--net", "--pid", "--cgroup"]
            .map(String::from)
            .into()
    }

    /// The layer that all hosts share, as this process reaches it.
    pub fn common_layer(&self) -> PathBuf {
        format!(
            "/proc/{}/root{}/layers/common",
            self.init,
            self.directory.display()
        )
        .into()
    }
}

/// Removes what is left of clusters whose guard was killed along with the test.
fn sweep() {
    for entry in fs::read_dir(PARENT).unwrap().flatten() {
        let path = entry.path();
        // The pid file is written after the guard has taken its lock.
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && path.join("pid").exists()
            && let Ok(directory) = File::open(&path)
            && directory.try_lock().is_ok()
        {
            let _ = script(REMOVE).arg(path).output();
        }
    }
}
