//! The GPUs that gres.conf's `AutoDetect` makes slurmd find, in its order.

use std::path::PathBuf;

use pyxis_spank::conf::Line;

use super::share::Share;
use crate::devices::{Detected, Gpu, Host, Vendor};

const NEURON_DEVICES: &str = "/sys/devices/virtual/neuron_device";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Off,
    Nvml,
    Nvidia,
    Rsmi,
    OneApi,
    /// AWS's Trainium and Inferentia.
    Nrt,
    /// The first of the others that finds something.
    Full,
}

impl Method {
    /// A node's own setting outranks the file's. One that a later Slurm adds is taken for `full`.
    pub fn chosen_in(gres: &[Line]) -> Option<Self> {
        let settings = gres.iter().filter(|line| line.get("AutoDetect").is_some());
        let setting = settings.max_by_key(|line| line.get("NodeName").is_some())?;
        Some(match &*setting.get("AutoDetect")?.to_lowercase() {
            "off" => Self::Off,
            "nvml" => Self::Nvml,
            "nvidia" => Self::Nvidia,
            "rsmi" => Self::Rsmi,
            "oneapi" => Self::OneApi,
            "nrt" => Self::Nrt,
            _ => Self::Full,
        })
    }

    fn detect(self, host: &Host) -> Vec<Detected> {
        match self {
            Self::Off => Vec::new(),
            Self::Nvml => Vendor::Nvidia.detect(host),
            Self::Rsmi => Vendor::Amd.detect(host),
            Self::OneApi => Vendor::Intel.detect(host),
            // This one knows of no MIG instances, and of no links to sort by.
            Self::Nvidia => {
                let mut cards = Vendor::Nvidia.detect(host);
                cards.iter_mut().for_each(|card| card.gpu.nodes.truncate(1));
                cards.dedup();
                cards.sort_by_key(|card| file_order(&card.gpu));
                cards
            }
            Self::Nrt => {
                let device = |number| Detected {
                    gpu: Gpu::new([format!("/dev/neuron{number}")]),
                    vendor: Vendor::Other,
                    model: None,
                };
                let numbers = host.numbered(NEURON_DEVICES, "neuron");
                numbers.into_iter().map(device).collect()
            }
            Self::Full => {
                let methods = [Self::Nvml, Self::Rsmi, Self::OneApi, Self::Nrt];
                let mut outcomes = methods.into_iter().map(|method| method.detect(host));
                outcomes.find(|found| !found.is_empty()).unwrap_or_default()
            }
        }
    }

    /// Makes up slurm.conf's count from the detected GPUs, and puts all in their order.
    pub fn complete(self, host: &Host, gpus: &mut Vec<Gpu>, shares: Option<&[Share]>) {
        let detected = self.detect(host);
        let count = shares.map_or(usize::MAX, |s| s.iter().map(|share| share.count).sum());
        let has_wanted_type = |found: &Detected| {
            let model = found.model.as_deref().unwrap_or_default();
            let model = model.to_lowercase().replace(' ', "_");
            let mut kinds = shares.into_iter().flatten().filter_map(|s| s.kind.as_ref());
            kinds.any(|kind| model.contains(kind))
        };
        let mut spare: Vec<_> = detected.iter().filter(|d| !gpus.contains(&d.gpu)).collect();
        spare.sort_by_cached_key(|found| (!has_wanted_type(found), file_order(&found.gpu)));
        spare.truncate(count.saturating_sub(gpus.len()));
        gpus.extend(spare.into_iter().map(|found| found.gpu.clone()));
        gpus.sort_by_key(|gpu| detected.iter().position(|found| found.gpu == *gpu));
    }
}

/// Sorts names that differ only in a final number by that number.
fn file_order(gpu: &Gpu) -> Vec<(usize, PathBuf)> {
    let nodes = gpu.nodes.iter();
    nodes.map(|n| (n.as_os_str().len(), n.clone())).collect()
}
