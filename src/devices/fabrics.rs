//! The nodes of network fabrics, and those that the site adds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::host::{Host, PciAddress, number_after};
use super::variables::MELLANOX_DEVICES;
use crate::config::devices::DeviceSettings;

/// InfiniBand, RoCE and EFA.
const RDMA: &str = "/dev/infiniband";
const VERBS: &str = "/sys/class/infiniband_verbs";

const SINGLE: [&str; 7] = [
    // GDRCopy, and the modules that MPI libraries copy and register memory through.
    "gdrdrv",
    "knem",
    "xpmem",
    "kdreg",
    "kdreg2",
    // Google's GPUDirect-TCPXO. The first is a directory with a mount for each adapter.
    "aperture_devices",
    "dmabuf_import_helper",
];
/// Slingshot and Omni-Path adapters.
const NUMBERED: [&str; 2] = ["cxi", "hfi1_"];

/// `selection` is the value of [`MELLANOX_DEVICES`].
pub fn nodes(host: &Host, settings: &DeviceSettings, selection: Option<&str>) -> BTreeSet<PathBuf> {
    let mut nodes = BTreeSet::new();
    if settings.fabrics {
        for name in host.names("/dev") {
            let path = Path::new("/dev").join(&name);
            if path == Path::new(RDMA) {
                nodes.extend(rdma_nodes(host, selection));
            } else if SINGLE.contains(&name.as_str())
                || NUMBERED.iter().any(|p| number_after(&name, p).is_some())
            {
                nodes.insert(path);
            }
        }
    }
    for pattern in &settings.nodes {
        nodes.extend(matching(host, pattern));
    }
    nodes
}

fn matching(host: &Host, pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().and_then(|name| name.to_str());
    match (pattern.parent(), name.and_then(|n| n.strip_suffix('*'))) {
        (Some(directory), Some(prefix)) => host
            .names(directory)
            .filter(|name| name.starts_with(prefix))
            .map(|name| directory.join(name))
            .collect(),
        _ => Vec::from_iter(host.has(pattern).then(|| pattern.to_owned())),
    }
}

/// libibverbs skips an adapter whose node is missing, so leaving the node out hides it.
fn rdma_nodes(host: &Host, selection: Option<&str>) -> Vec<PathBuf> {
    // Under Enroot `none` and `void` only turn the choosing off, and leave every adapter in `/dev`.
    let chooses = |text: &&str| !matches!(*text, "" | "all" | "none" | "void");
    let Some(selection) = selection.filter(chooses) else {
        return vec![RDMA.into()];
    };
    let mut mellanox = Vec::new();
    let mut kept = Vec::new();
    for number in host.numbered(RDMA, "uverbs") {
        let class = format!("{VERBS}/uverbs{number}");
        let name = host.read(format!("{class}/ibdev")).unwrap_or_default();
        let vendor = host.read(format!("{class}/device/vendor"));
        if vendor.is_ok_and(|vendor| vendor.trim() == "0x15b3") {
            let address = PciAddress::of_link(host, format!("{class}/device"));
            mellanox.push((address, number, name.trim().to_owned()));
        } else {
            kept.push(number);
        }
    }
    mellanox.sort();
    for entry in selection.split(',').map(str::trim) {
        let adapter = match entry.parse::<usize>() {
            Ok(index) => mellanox.get(index),
            Err(_) => mellanox.iter().find(|(_, _, name)| name == entry),
        };
        match adapter {
            Some((_, number, _)) => kept.push(*number),
            None => warn!(
                "ignoring {entry:?} in {MELLANOX_DEVICES}: this node has {} Mellanox adapters, \
                 numbered from 0",
                mellanox.len()
            ),
        }
    }
    let mut names: Vec<String> = kept.iter().map(|n| format!("uverbs{n}")).collect();
    if !names.is_empty() {
        names.push("rdma_cm".into());
    }
    let nodes = names.iter().map(|name| Path::new(RDMA).join(name));
    nodes.filter(|node| host.has(node)).collect()
}
