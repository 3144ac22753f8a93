//! What NVIDIA's kernel module tells under `/proc/driver`, and the container's view of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::paths::{CAPABILITY_NODE, GPU_NODE, minor};
use crate::devices::gpu::{Detected, Gpu, Vendor};
use crate::devices::host::{Host, PciAddress};
use crate::devices::injection::DATA_ONLY;
use crate::runtime::plan::{FileSystem, Mount, Operation};

pub const DIRECTORY: &str = "/proc/driver/nvidia";

/// A physical GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub address: PciAddress,
    pub minor: u32,
    pub model: String,
    /// The UUID is unknown until the driver has started the GPU.
    pub uuid: Option<String>,
}

impl Card {
    /// All cards by PCI address, without those that the module was told to exclude.
    pub fn all(host: &Host) -> Vec<Self> {
        let read = |name: String| {
            let text = host.read(format!("{DIRECTORY}/gpus/{name}/information"));
            let text = text.ok()?;
            let uuid = field(&text, "GPU UUID").filter(|uuid| !uuid.contains('?'));
            let card = Self {
                address: PciAddress::parse(&name)?,
                minor: field(&text, "Device Minor")?.parse().ok()?,
                model: field(&text, "Model").unwrap_or_default().to_owned(),
                uuid: uuid.map(str::to_owned),
            };
            (field(&text, "GPU Excluded") != Some("Yes")).then_some(card)
        };
        let names = host.names(format!("{DIRECTORY}/gpus"));
        let mut cards: Vec<Self> = names.filter_map(read).collect();
        cards.sort_by_key(|card| card.address);
        cards
    }

    /// The card that `gpu` is, or is a part of.
    pub fn of<'a>(cards: &'a [Self], gpu: &Gpu) -> Option<&'a Self> {
        cards.iter().find(|card| Some(card.minor) == minor(gpu))
    }
}

/// The value in a line `key: value`.
pub(super) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .find(|(k, _)| *k == key)
        .map(|(_, value)| value.trim())
}

/// A MIG compute instance. Its capability nodes are all that tells it from its neighbours.
struct Instance {
    gpu: Gpu,
    access_files: [PathBuf; 2],
}

fn instances(host: &Host, card_minor: u32) -> Vec<Instance> {
    let mig = PathBuf::from(format!("{DIRECTORY}/capabilities/gpu{card_minor}/mig"));
    let capability_node = |access: &Path| {
        let text = host.read(access).ok()?;
        let minor = field(&text, "DeviceFileMinor")?;
        Some(format!("{CAPABILITY_NODE}{minor}"))
    };
    let mut found = Vec::new();
    for gi in host.numbered(&mig, "gi") {
        let directory = mig.join(format!("gi{gi}"));
        for ci in host.numbered(&directory, "ci") {
            let access_files =
                ["access".into(), format!("ci{ci}/access")].map(|f| directory.join(f));
            if let [Some(outer), Some(inner)] = access_files.each_ref().map(|f| capability_node(f))
            {
                let gpu = Gpu::new([format!("{GPU_NODE}{card_minor}"), outer, inner]);
                found.push(Instance { gpu, access_files });
            }
        }
    }
    found
}

pub fn detect(host: &Host) -> Vec<Detected> {
    let mut found = Vec::new();
    for card in Card::all(host) {
        let parts = instances(host, card.minor).into_iter();
        let mut gpus: Vec<Gpu> = parts.map(|instance| instance.gpu).collect();
        if gpus.is_empty() {
            gpus.push(Gpu::new([format!("{GPU_NODE}{}", card.minor)]));
        }
        found.extend(gpus.into_iter().map(|gpu| Detected {
            gpu,
            vendor: Vendor::Nvidia,
            model: Some(card.model.clone()),
        }));
    }
    found
}

/// Covers the driver's directory with one that lists only `gpus`, and whose `params` stop the
/// libraries from trying to make the nodes of the others.
pub fn view(host: &Host, cards: &[Card], gpus: &[&Gpu]) -> Vec<Operation> {
    let directory = Path::new(DIRECTORY);
    let Ok(params) = host.read(directory.join("params")) else {
        return Vec::new();
    };
    let cover = Mount::file_system(FileSystem::Tmpfs, directory, "mode=755");
    let mut operations = vec![cover.with(DATA_ONLY).into()];

    let params = params.replace("ModifyDeviceFiles: 1", "ModifyDeviceFiles: 0");
    let copies = ["version", "registry"]
        .into_iter()
        .filter_map(|name| Some((name, host.read(directory.join(name)).ok()?)));
    for (name, text) in copies.chain([("params", params)]) {
        operations.push(Operation::File {
            path: directory.join(name),
            content: text.into_bytes(),
            mode: 0o444,
        });
    }

    let mut shown = BTreeSet::new();
    for gpu in gpus {
        let Some(card) = Card::of(cards, gpu) else {
            continue;
        };
        shown.insert(directory.join(format!("gpus/{}", card.address)));
        if gpu.node_numbers(CAPABILITY_NODE).next().is_some() {
            let mut own = instances(host, card.minor);
            own.retain(|instance| instance.gpu.nodes.iter().all(|n| gpu.nodes.contains(n)));
            shown.extend(own.into_iter().flat_map(|instance| instance.access_files));
        }
    }
    let bind = |path| Mount::bind(host.path(&path), path).read_only().into();
    operations.extend(shown.into_iter().map(bind));
    operations
}
