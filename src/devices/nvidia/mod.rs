//! NVIDIA's GPUs. Their libraries must match the kernel module, so they come from the host.

mod capabilities;
mod procfs;
mod selection;

use std::path::{Path, PathBuf};

use anyhow::Result;

use self::capabilities::Capabilities;
pub use self::procfs::{Card, detect};
use super::gpu::{Gpu, Vendor};
use super::host::{Host, Obstacle, number_after};
use super::visible::Member;
use super::{Parts, Request, drm};

pub const SELECTION: &str = "NVIDIA_VISIBLE_DEVICES";
pub const CAPABILITIES: &str = "NVIDIA_DRIVER_CAPABILITIES";

const GPU_NODE: &str = "/dev/nvidia";
const CAPABILITY_NODE: &str = "/dev/nvidia-caps/nvidia-cap";
const IMEX_CHANNELS: &str = "/dev/nvidia-caps-imex-channels";

/// The N of a GPU's `/dev/nvidiaN`.
pub fn minor(gpu: &Gpu) -> Option<u32> {
    gpu.node_numbers(GPU_NODE).next()
}

/// Narrows the NVIDIA GPUs among `members`, and adds what they need besides their own nodes.
pub(super) fn add(
    host: &Host,
    request: &Request,
    members: &mut [Member],
    parts: &mut Parts,
) -> Result<()> {
    let cards = Card::all(host);
    let selection = request.variable(SELECTION).unwrap_or("all");
    selection::narrow(members, &cards, selection);
    if matches!(selection, "" | "void") {
        return Ok(());
    }
    let members = members.iter();
    let present = members.filter(|m| m.vendor == Vendor::Nvidia && m.in_container);
    let gpus: Vec<&Gpu> = present.map(|member| &member.gpu).collect();
    let capabilities = Capabilities::parse(request.variable(CAPABILITIES))?;

    parts.nodes.extend(shared_nodes(host, capabilities));
    if capabilities.intersects(Capabilities::CUDA) {
        let channels = request.variable("NVIDIA_IMEX_CHANNELS");
        parts.nodes.extend(imex_channels(host, channels));
    }
    if capabilities.intersects(Capabilities::RENDERING) {
        for card in gpus.iter().filter_map(|gpu| Card::of(&cards, gpu)) {
            let device = format!("/sys/bus/pci/devices/{}", card.address);
            parts.nodes.extend(drm::nodes_of(host, device.as_ref()));
        }
    }
    parts.operations.extend(procfs::view(host, &cards, &gpus));
    Ok(())
}

/// The driver's nodes that belong to no one GPU.
fn shared_nodes(host: &Host, capabilities: Capabilities) -> Vec<PathBuf> {
    let is_wanted = |name: &String| match name.as_str() {
        "nvidiactl" | "nvidia-uvm" | "nvidia-uvm-tools" => true,
        "nvidia-modeset" => capabilities.intersects(Capabilities::RENDERING),
        // GPUDirect Storage.
        name => number_after(name, "nvidia-fs").is_some(),
    };
    let names = host.names("/dev").filter(is_wanted);
    names.map(|name| Path::new("/dev").join(name)).collect()
}

/// The channels for NVLink between nodes. Slurm may keep each to one job by its cgroup.
fn imex_channels(host: &Host, list: Option<&str>) -> Vec<PathBuf> {
    let is_chosen = |number: &u32| match list {
        None | Some("all") => true,
        Some(list) => list.split(',').any(|n| n.trim().parse() == Ok(*number)),
    };
    let numbers = host.numbered(IMEX_CHANNELS, "channel").into_iter();
    numbers
        .filter(is_chosen)
        .map(|number| PathBuf::from(format!("{IMEX_CHANNELS}/channel{number}")))
        .filter(|node| host.obstacle(node) != Some(Obstacle::Cgroup))
        .collect()
}
