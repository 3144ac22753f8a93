//! Finds a machine's GPUs, and tells whose they are.

use std::path::Path;

use super::gpu::{Detected, Gpu, Vendor};
use super::host::Host;
use super::{drm, nvidia};

impl Gpu {
    pub(super) fn vendor(&self, host: &Host) -> Vendor {
        match nvidia::minor(self) {
            Some(_) => Vendor::Nvidia,
            None => drm::vendor(host, self),
        }
    }

    /// Whether its nodes are those of a GPU, whatever gres it is counted as.
    pub(crate) fn is_known_kind(&self) -> bool {
        self.nodes.iter().any(|node| is_gpu_node(node))
    }

    /// As many of the machine's GPUs as `listed` has, in the order in which their library counts
    /// them. None unless they are whole GPUs of one model: CUDA counts the fastest first.
    pub(crate) fn as_libraries_count(host: &Host, listed: &[Self]) -> Option<Vec<Self>> {
        let vendor = listed.first()?.vendor(host);
        let mut machine = vendor.detect(host);
        machine.retain(|found| found.gpu.can_be_opened(host));
        if vendor == Vendor::Amd {
            let topology = drm::Topology::read(host);
            machine.sort_by_cached_key(|found| topology.position(host, &found.gpu));
        }
        let find = |gpu: &Self| {
            let nodes = [gpu.nodes.clone(), drm::paired_nodes(host, gpu)].concat();
            let is_it = |found: &&Detected| found.gpu.nodes.iter().all(|n| nodes.contains(n));
            machine.iter().find(is_it)
        };
        let found: Vec<&Detected> = listed.iter().map(find).collect::<Option<_>>()?;
        let is_alike = |other: &Detected| other.model == found[0].model;
        let is_divided = machine.iter().any(|other| other.gpu.is_mig_instance());
        if is_divided || !found.iter().all(|other| is_alike(other)) {
            return None;
        }
        // gres.conf may give a GPU more nodes than the kernel tells of.
        let as_listed = |other: &Detected| match found.iter().position(|&f| f == other) {
            Some(index) => listed[index].clone(),
            None => other.gpu.clone(),
        };
        let counted = machine.iter().filter(|other| is_alike(other));
        let counted: Vec<Self> = counted.take(listed.len()).map(as_listed).collect();
        (counted.len() == listed.len()).then_some(counted)
    }
}

impl Vendor {
    /// This vendor's GPUs by PCI address, with a divided GPU as its parts.
    pub fn detect(self, host: &Host) -> Vec<Detected> {
        match self {
            Self::Nvidia => nvidia::detect(host),
            Self::Amd | Self::Intel => drm::detect(host, self),
            Self::Other => Vec::new(),
        }
    }
}

/// Whether a node gives access to one particular GPU of a vendor that we know.
pub(super) fn is_gpu_node(node: &Path) -> bool {
    nvidia::is_gpu_node(node) || node.starts_with(drm::NODES)
}

pub fn detect_all(host: &Host) -> Vec<Detected> {
    let vendors = Vendor::KNOWN.into_iter();
    vendors.flat_map(|vendor| vendor.detect(host)).collect()
}
