//! Fake GPUs and fabrics: what their drivers put in `/dev`, `/proc` and `/sys`, and NVIDIA's files.
//!
//! The libraries are real ELF objects, and on a cluster the nodes are real character devices, which
//! the device cgroup allows or denies. No driver is behind them.

pub mod cdi;
pub mod elf;
mod hardware;
mod images;
mod model;
mod nvidia;
mod real;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

pub use self::images::{Distribution, ldconfig};
pub use self::model::DriverFault;
pub use self::nvidia::{DRIVER_VERSION, Layout};
pub use self::real::RealDriver;
use crate::{ClusterBuilder, Tar};

/// What `make test-gpu` runs.
pub const ACCEPTANCE_SCRIPT: &str = include_str!("../../../gpu/accept");

/// The C library's directory under `lib` on Debian.
pub fn multiarch() -> String {
    format!("{}-linux-gnu", std::env::consts::ARCH)
}

#[derive(Clone)]
enum TreeNode {
    File { content: Vec<u8>, mode: u32 },
    Link(String),
    Node { major: u32, minor: u32 },
}

/// Files to put on a machine or in an image, by absolute path. A later one replaces an earlier one.
#[derive(Clone, Default)]
pub struct Tree(BTreeMap<String, TreeNode>);

impl Tree {
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, path: &str, entry: TreeNode) -> Self {
        self.0.insert(path.to_owned(), entry);
        self
    }

    pub fn file(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        let (content, mode) = (content.into(), 0o644);
        self.with(path, TreeNode::File { content, mode })
    }

    pub fn executable(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        let (content, mode) = (content.into(), 0o755);
        self.with(path, TreeNode::File { content, mode })
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        self.with(path, TreeNode::Link(target.to_owned()))
    }

    pub fn node(self, path: &str, major: u32, minor: u32) -> Self {
        self.with(path, TreeNode::Node { major, minor })
    }

    /// Adds the files and links under this machine's `source`, in `directory`.
    pub fn copy_of(self, source: &Path, directory: &str) -> Self {
        fs::read_dir(source).unwrap().fold(self, |tree, entry| {
            let entry = entry.unwrap();
            let (source, metadata) = (entry.path(), entry.metadata().unwrap());
            let path = format!("{directory}/{}", entry.file_name().display());
            if metadata.is_dir() {
                tree.copy_of(&source, &path)
            } else if let Ok(target) = fs::read_link(&source) {
                tree.link(&path, target.to_str().unwrap())
            } else {
                let (content, mode) = (fs::read(source).unwrap(), metadata.permissions().mode());
                tree.with(
                    &path,
                    TreeNode::File {
                        content,
                        mode: mode & 0o777,
                    },
                )
            }
        })
    }

    /// Without the paths that start with `prefix`.
    pub fn without(mut self, prefix: &str) -> Self {
        self.0.retain(|path, _| !path.starts_with(prefix));
        self
    }

    /// Writes it under `top`, with empty files for nodes.
    pub fn write_to(&self, top: &Path) {
        for (path, entry) in &self.0 {
            let path = top.join(&path[1..]);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match entry {
                TreeNode::File { content, mode } => {
                    fs::write(&path, content).unwrap();
                    fs::set_permissions(path, PermissionsExt::from_mode(*mode)).unwrap();
                }
                TreeNode::Link(target) => symlink(target, path).unwrap(),
                TreeNode::Node { .. } => fs::write(path, "").unwrap(),
            }
        }
    }

    /// Its files and links.
    pub fn tar(&self) -> Tar {
        let add = |tar: Tar, (path, entry): (&String, &TreeNode)| match entry {
            TreeNode::File { content, mode } => tar.file_with_mode(&path[1..], *mode, content),
            TreeNode::Link(target) => tar.symlink(&path[1..], target),
            TreeNode::Node { .. } => tar,
        };
        self.0.iter().fold(Tar::new(), add)
    }

    /// Puts it on every node of a cluster, in place of what the real machine has of the kind.
    pub fn install(&self, cluster: ClusterBuilder) -> ClusterBuilder {
        let mut script = String::from(
            "for hidden in /proc/driver /sys/bus /sys/class /sys/module; do\n\
             mount -t tmpfs -o mode=755 fake $hidden; done\n\
             tar -xf /run/fake.tar -C / --keep-directory-symlink\n\
             mkdir -p /dev/dri /dev/infiniband /dev/nvidia-caps /dev/nvidia-caps-imex-channels\n",
        );
        for (path, entry) in &self.0 {
            if let TreeNode::Node { major, minor } = entry {
                script += &format!("mknod -m 666 {path} c {major} {minor}\n");
            }
        }
        script += "find /dev/dri /dev/infiniband /dev/nvidia-caps* -maxdepth 0 -empty -delete";
        let archive = self.tar().into_bytes();
        cluster.file("/run/fake.tar", archive).node_setup(&script)
    }
}
