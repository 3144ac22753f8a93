//! What a test can choose about its cluster.

use std::path::PathBuf;

use super::Cluster;
use crate::{Auth, RegistryBuilder, fixtures};

/// The cluster's line in plugstack.conf. The text is the plugin's arguments.
#[derive(Clone, Debug)]
pub enum Plugin {
    Required(String),
    Optional(String),
    /// The whole of plugstack.conf. Our plugin is at [`Cluster::PLUGIN`].
    Plugstack(String),
    /// Nothing of ours is installed.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proctrack {
    Cgroup,
    Linuxproc,
}

#[derive(Clone, Debug)]
pub struct ClusterBuilder {
    pub(super) nodes: usize,
    pub(super) plugin: Plugin,
    pub(super) proctrack: Proctrack,
    pub(super) constrain_devices: bool,
    pub(super) private_tmp: bool,
    pub(super) gres: Option<String>,
    pub(super) slurm_conf: Vec<String>,
    pub(super) files: Vec<(PathBuf, Vec<u8>, u32)>,
    pub(super) host_setup: Vec<String>,
    pub(super) node_setup: Vec<String>,
    pub(super) shared_disks: Vec<(String, u32)>,
    pub(super) root: PathBuf,
    pub(super) registry: RegistryBuilder,
}

impl Default for ClusterBuilder {
    fn default() -> Self {
        Self {
            nodes: 2,
            plugin: Plugin::Required(String::new()),
            proctrack: Proctrack::Cgroup,
            constrain_devices: true,
            private_tmp: false,
            gres: None,
            slurm_conf: Vec::new(),
            files: Vec::new(),
            host_setup: Vec::new(),
            node_setup: Vec::new(),
            shared_disks: Vec::new(),
            root: default_root(),
            registry: RegistryBuilder::default(),
        }
    }
}

/// This machine's, unless `make test-releases` asks for another Slurm.
fn default_root() -> PathBuf {
    match std::env::var("PYXIS_TEST_SLURM").as_deref() {
        Err(_) => "/".into(),
        Ok("22.05") => fixtures::debian_12_root(),
        Ok("24.11") => fixtures::debian_13_root(),
        Ok("26.05") => fixtures::debian_testing_root(),
        Ok(root) if root.starts_with('/') => root.into(),
        Ok(other) => {
            panic!("PYXIS_TEST_SLURM is 22.05, 24.11, 26.05 or a root's path, not {other}")
        }
    }
}

impl ClusterBuilder {
    /// `node1` to `nodeN`, of 64 CPUs each. The default is two.
    pub fn nodes(mut self, count: usize) -> Self {
        self.nodes = count;
        self
    }

    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.plugin = plugin;
        self
    }

    /// Short for a `required` plugin with these arguments.
    pub fn plugin_arguments(self, arguments: &str) -> Self {
        self.plugin(Plugin::Required(arguments.to_owned()))
    }

    pub fn proctrack(mut self, proctrack: Proctrack) -> Self {
        self.proctrack = proctrack;
        self
    }

    /// On by default.
    pub fn constrain_devices(mut self, constrain: bool) -> Self {
        self.constrain_devices = constrain;
        self
    }

    /// Turns on `job_container/tmpfs`.
    pub fn private_tmp(mut self) -> Self {
        self.private_tmp = true;
        self
    }

    /// Each node's `Gres=`, such as `gpu:4`, and the text of gres.conf.
    pub fn gres(mut self, gres: &str, gres_conf: &str) -> Self {
        self.gres = Some(gres.to_owned());
        self.file("/etc/slurm/gres.conf", format!("{gres_conf}\n"))
    }

    /// A character device on every node, open to all. With no driver behind it, opening it gives ENXIO.
    pub fn device(self, path: &str, major: u32, minor: u32) -> Self {
        self.node_setup(&format!(
            "mkdir -p \"$(dirname '{path}')\"; mknod -m 666 '{path}' c {major} {minor}"
        ))
    }

    /// `count` fake GPUs a node as gres, with NVIDIA's shared devices and no driver files.
    pub fn nvidia_gpus(self, count: u32) -> Self {
        let gres_conf = format!("Name=gpu File=/dev/nvidia[0-{}]", count - 1);
        (0..count)
            .fold(self, |cluster, gpu| {
                cluster.device(&format!("/dev/nvidia{gpu}"), 195, gpu)
            })
            .device("/dev/nvidiactl", 195, 255)
            .device("/dev/nvidia-uvm", 510, 0)
            .device("/dev/nvidia-uvm-tools", 510, 1)
            .gres(&format!("gpu:{count}"), &gres_conf)
    }

    /// `count` fake GPUs a node as gres, with `/dev/kfd`.
    pub fn amd_gpus(self, count: u32) -> Self {
        let gres_conf = format!("Name=gpu File=/dev/dri/renderD[128-{}]", 127 + count);
        (128..128 + count)
            .fold(self, |cluster, minor| {
                cluster.device(&format!("/dev/dri/renderD{minor}"), 226, minor)
            })
            .device("/dev/kfd", 511, 0)
            .gres(&format!("gpu:{count}"), &gres_conf)
    }

    /// A line for slurm.conf. It replaces the default line with the same key.
    pub fn slurm_conf(mut self, line: &str) -> Self {
        self.slurm_conf.push(line.to_owned());
        self
    }

    /// A file on every host.
    pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), content.into(), 0o644));
        self
    }

    pub fn executable(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), content.into(), 0o755));
        self
    }

    /// The text of `/etc/pyxis/pyxis.toml`.
    pub fn settings(self, toml: &str) -> Self {
        self.file("/etc/pyxis/pyxis.toml", toml)
    }

    /// A script that root runs on every host before Slurm starts, the login host included.
    pub fn host_setup(mut self, script: &str) -> Self {
        self.host_setup.push(script.to_owned());
        self
    }

    /// A script that root runs on every node before Slurm starts.
    ///
    /// It may write and mount anywhere, since each host has a root file system of its own.
    pub fn node_setup(mut self, script: &str) -> Self {
        self.node_setup.push(script.to_owned());
        self
    }

    /// A small file system at `/shared/NAME`, the same on every host and open to all.
    pub fn shared_disk(mut self, name: &str, megabytes: u32) -> Self {
        self.shared_disks.push((name.to_owned(), megabytes));
        self
    }

    /// Takes Slurm and all other programs from the tree at `root`, which stays as it is.
    pub fn root(mut self, root: impl Into<PathBuf>) -> Self {
        self.root = root.into();
        self
    }

    pub fn registry_auth(mut self, auth: Auth) -> Self {
        self.registry = self.registry.auth(auth);
        self
    }

    /// Returns once every node takes jobs.
    pub fn start(self) -> Cluster {
        Cluster::start(&self)
    }
}
