//! One GPU as Slurm counts them, and finding those that a machine has.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::host::{Host, Obstacle, number_after};
use super::{drm, nvidia};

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

    pub(super) fn vendor(&self, host: &Host) -> Vendor {
        match nvidia::minor(self) {
            Some(_) => Vendor::Nvidia,
            None => drm::vendor(host, self),
        }
    }

    /// Whether this process's device cgroup denies it.
    pub(super) fn is_denied(&self, host: &Host) -> bool {
        let mut nodes = self.nodes.iter();
        nodes.any(|node| host.obstacle(node) == Some(Obstacle::Cgroup))
    }
}

impl Vendor {
    pub const KNOWN: [Self; 3] = [Self::Nvidia, Self::Amd, Self::Intel];

    /// This vendor's GPUs by PCI address, with a divided GPU as its parts.
    pub fn detect(self, host: &Host) -> Vec<Detected> {
        match self {
            Self::Nvidia => nvidia::detect(host),
            Self::Amd | Self::Intel => drm::detect(host, self),
            Self::Other => Vec::new(),
        }
    }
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

pub fn detect_all(host: &Host) -> Vec<Detected> {
    let vendors = Vendor::KNOWN.into_iter();
    vendors.flat_map(|vendor| vendor.detect(host)).collect()
}
