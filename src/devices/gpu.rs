//! A GPU as the scheduler counts it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::host::{Host, Obstacle, number_after};

/// A whole GPU, a MIG instance or an AMD partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// The device nodes that Slurm allows or denies for it.
    pub nodes: Vec<PathBuf>,
    /// Its `GPU-…` or `MIG-…` name, where Slurm selects it by that.
    pub uuid: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    Other,
}

/// A GPU that the kernel reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detected {
    pub gpu: Gpu,
    pub vendor: Vendor,
    pub model: Option<String>,
}

/// One of the step's GPUs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StepGpu {
    /// Slurm's number for it on this node.
    pub index: usize,
    pub gpu: Gpu,
    pub vendor: Vendor,
    /// This is false if the user's selection variable leaves the GPU out.
    pub in_container: bool,
}

impl Gpu {
    pub fn new(nodes: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let nodes = nodes.into_iter().map(Into::into).collect();
        Self { nodes, uuid: None }
    }

    /// The numbers N of its nodes named `<prefix>N`.
    pub(super) fn node_numbers(&self, prefix: &str) -> impl Iterator<Item = u32> {
        let number = move |node: &Path| number_after(node.to_str()?, prefix);
        self.nodes.iter().filter_map(move |node| number(node))
    }

    pub(crate) fn is_mig_instance(&self) -> bool {
        let mut nodes = self.nodes.iter();
        nodes.any(|node| node.starts_with("/dev/nvidia-caps"))
    }

    pub(super) fn can_be_opened(&self, host: &Host) -> bool {
        self.nodes.iter().all(|node| host.can_open(node))
    }

    /// Whether this process's device cgroup denies it.
    pub(super) fn is_denied(&self, host: &Host) -> bool {
        let mut nodes = self.nodes.iter();
        nodes.any(|node| host.obstacle(node) == Some(Obstacle::Cgroup))
    }
}

impl Vendor {
    pub const KNOWN: [Self; 3] = [Self::Nvidia, Self::Amd, Self::Intel];
}

impl std::fmt::Display for Vendor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Nvidia => "NVIDIA",
            Self::Amd => "AMD",
            Self::Intel => "Intel",
            Self::Other => "other",
        })
    }
}
