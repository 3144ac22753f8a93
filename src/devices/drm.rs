//! GPUs that are reached through `/dev/dri`: AMD's and Intel's. Their libraries come with the image.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::gpu::{Detected, Gpu, Vendor};
use super::host::{Host, PciAddress, number_after};
use crate::runtime::plan::Operation;

/// The node that all of AMD's GPUs share.
pub const KFD: &str = "/dev/kfd";
pub const NODES: &str = "/dev/dri";
const RENDER_NODE: &str = "/dev/dri/renderD";
const CLASS: &str = "/sys/class/drm";
const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";

/// The sysfs directory of the device behind a GPU's first node in `/dev/dri`.
fn device_directory(gpu: &Gpu) -> Option<PathBuf> {
    let name = gpu.nodes.iter().find_map(|n| n.strip_prefix(NODES).ok())?;
    Some(Path::new(CLASS).join(name).join("device"))
}

pub fn vendor(host: &Host, gpu: &Gpu) -> Vendor {
    let Some(device) = device_directory(gpu) else {
        return Vendor::Other;
    };
    match host.read(device.join("vendor")).as_deref().map(str::trim) {
        Ok("0x8086") => Vendor::Intel,
        // AMD's partitions are platform devices, which name no vendor.
        Ok("0x1002") | Err(_) => Vendor::Amd,
        Ok(_) => Vendor::Other,
    }
}

/// The card and render nodes of a device in sysfs. Their numbers need not correspond.
pub fn nodes_of(host: &Host, device: &Path) -> Vec<PathBuf> {
    let is_node = |name: &String| {
        let mut kinds = ["card", "renderD"].into_iter();
        kinds.any(|kind| number_after(name, kind).is_some())
    };
    let directory = device.join("drm");
    let names = host.names(&directory).filter(is_node);
    let nodes = names.map(|name| Path::new(NODES).join(name));
    nodes.filter(|node| host.has(node)).collect()
}

/// Both of a GPU's nodes, of which gres.conf usually names one.
pub fn paired_nodes(host: &Host, gpu: &Gpu) -> Vec<PathBuf> {
    device_directory(gpu).map_or_else(Vec::new, |device| nodes_of(host, &device))
}

/// The host's links in `/dev/dri/by-path` that lead to one of `nodes`.
pub fn links_to(host: &Host, nodes: &BTreeSet<PathBuf>) -> Vec<Operation> {
    if !nodes.iter().any(|node| node.starts_with(NODES)) {
        return Vec::new();
    }
    let directory = Path::new(NODES).join("by-path");
    let link = |name: String| {
        let path = directory.join(name);
        let target = std::fs::read_link(host.path(&path)).ok()?;
        let node = Path::new(NODES).join(target.file_name()?);
        nodes
            .contains(&node)
            .then_some(Operation::Symlink { path, target })
    };
    host.names(&directory).filter_map(link).collect()
}

/// The GPUs in the order in which ROCm counts them.
pub struct Topology {
    render_minors: Vec<u32>,
    /// How many more there are, which this process's device cgroup hides.
    hidden: usize,
}

impl Topology {
    pub fn read(host: &Host) -> Self {
        let mut topology = Self {
            render_minors: Vec::new(),
            hidden: 0,
        };
        for node in host.numbered(TOPOLOGY, "") {
            let Ok(properties) = host.read(format!("{TOPOLOGY}/{node}/properties")) else {
                topology.hidden += 1;
                continue;
            };
            let mut lines = properties.lines();
            let minor = lines.find_map(|line| number_after(line, "drm_render_minor "));
            // A processor has the minor 0.
            topology.render_minors.extend(minor.filter(|&m| m != 0));
        }
        topology
    }

    pub fn position(&self, host: &Host, gpu: &Gpu) -> Option<usize> {
        let minor = (gpu.node_numbers(RENDER_NODE).next()).or_else(|| {
            Gpu::new(paired_nodes(host, gpu))
                .node_numbers(RENDER_NODE)
                .next()
        })?;
        self.render_minors.iter().position(|&m| m == minor)
    }
}

pub fn pci_address(host: &Host, gpu: &Gpu) -> Option<PciAddress> {
    PciAddress::of_link(host, device_directory(gpu)?)
}

pub fn detect(host: &Host, wanted: Vendor) -> Vec<Detected> {
    let gpu_at = |minor: u32| Gpu::new([format!("{RENDER_NODE}{minor}")]);
    // The driver registers the nodes for a card's possible partitions right after its own.
    let mut cards: Vec<(PciAddress, Vec<u32>)> = Vec::new();
    for minor in host.numbered(CLASS, "renderD") {
        let gpu = gpu_at(minor);
        if vendor(host, &gpu) != wanted {
            continue;
        }
        match (pci_address(host, &gpu), cards.last_mut()) {
            (Some(address), _) => cards.push((address, vec![minor])),
            (None, Some((_, minors))) => minors.push(minor),
            (None, None) => {}
        }
    }
    cards.sort();
    if wanted == Vendor::Amd && !cards.is_empty() {
        let topology = Topology::read(host);
        let in_use = topology.render_minors.len() + topology.hidden;
        let each = (in_use / cards.len()).max(1);
        for (_, minors) in &mut cards {
            match topology.hidden {
                0 if in_use > 0 => minors.retain(|m| topology.render_minors.contains(m)),
                _ => minors.truncate(each),
            }
        }
    }
    let mut found = Vec::new();
    for (address, minors) in cards {
        let name = host.read(format!("/sys/bus/pci/devices/{address}/product_name"));
        let model = name.ok().map(|name| name.trim().to_owned());
        found.extend(minors.into_iter().map(|minor| Detected {
            gpu: gpu_at(minor),
            vendor: wanted,
            model: model.clone(),
        }));
    }
    found.retain(|found| found.gpu.nodes.iter().all(|node| host.has(node)));
    found
}
