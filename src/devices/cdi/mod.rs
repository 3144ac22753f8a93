//! The site's Container Device Interface specs.
//!
//! A spec's device names are fixed when it is written and need not be Slurm's numbers, so devices
//! are matched to GPUs by their nodes.

mod edits;
mod spec;
mod trusted;

use std::path::{Path, PathBuf};

use tracing::warn;

pub use self::edits::DeviceEdits;
pub use self::spec::Spec;
use self::spec::{Device, Node};
pub use self::trusted::trusted_specs;
use super::allocation::Allocation;
use super::gpu::Gpu;
use super::host::Host;
use super::{drm, nvidia};

/// Specs, those that rank lowest first.
pub struct Specs(Vec<Spec>);

impl Specs {
    /// Reads the specs among `paths`, unless none of them mentions one of `gpus`.
    pub fn load<'a>(paths: &[PathBuf], gpus: impl Iterator<Item = &'a Gpu>) -> Self {
        let nodes = gpus.flat_map(|gpu| &gpu.nodes);
        let names: Vec<&str> = nodes.filter_map(|n| n.file_name()?.to_str()).collect();
        if names.is_empty() {
            return Self(Vec::new());
        }
        let read = |path| Some((path, std::fs::read_to_string(path).ok()?));
        let texts: Vec<(&PathBuf, String)> = paths.iter().filter_map(read).collect();
        let matters = |text: &str| names.iter().any(|name| text.contains(name));
        if !texts.iter().any(|(_, text)| matters(text)) {
            return Self(Vec::new());
        }
        let mut specs = Vec::new();
        for (path, text) in &texts {
            match Spec::parse(path, text) {
                Ok(spec) => specs.push(spec),
                Err(error) if matters(text) => warn!("ignoring a CDI spec: {error:#}"),
                Err(_) => {}
            }
        }
        Self(specs)
    }

    /// What the specs say about `gpus`. None unless they cover all of them and are up to date.
    pub fn edits(
        &self,
        host: &Host,
        gpus: &[&Gpu],
        allocation: &Allocation,
    ) -> Option<DeviceEdits<'_>> {
        let devices = gpus.iter().map(|gpu| self.device(host, gpu, allocation));
        let devices: Vec<(&Spec, &Device)> = devices.collect::<Option<_>>()?;
        let (first, _) = devices.first()?;
        let chosen = DeviceEdits::new(&devices);
        if let Some(fault) = chosen.staleness(host) {
            warn!(
                "ignoring the CDI spec {}, which is out of date: {fault}",
                first.path.display()
            );
            return None;
        }
        Some(chosen)
    }

    /// The device that is `gpu` and no more, from the spec that ranks highest.
    fn device(&self, host: &Host, gpu: &Gpu, allocation: &Allocation) -> Option<(&Spec, &Device)> {
        let paired = drm::paired_nodes(host, gpu);
        let is_foreign = |node: &Path| {
            // An NVIDIA GPU is identified by its nodes outside `/dev/dri`.
            let identifies_gpu = !node.starts_with(drm::NODES) || nvidia::minor(gpu).is_none();
            let is_own = gpu.nodes.iter().chain(&paired).any(|own| own == node);
            identifies_gpu && !is_own && allocation.is_gpu_node(node)
        };
        let fits = |device: &Device| {
            let nodes = || device.container_edits.device_nodes.iter().map(Node::source);
            gpu.nodes.iter().all(|own| nodes().any(|node| node == own)) && !nodes().any(is_foreign)
        };
        let specs = self.0.iter().enumerate().rev();
        let mut devices = specs.flat_map(|(at, spec)| spec.devices.iter().map(move |d| (at, d)));
        let (at, device) = devices.find(|&(at, d)| fits(d) && self.owns_name(at, d))?;
        Some((&self.0[at], device))
    }

    /// A name belongs to the last directory that has it, and to nobody if it is there twice.
    fn owns_name(&self, at: usize, device: &Device) -> bool {
        let spec = &self.0[at];
        let competing = self.0.iter().enumerate().filter(|&(index, other)| {
            other.kind == spec.kind && (index > at || other.path.parent() == spec.path.parent())
        });
        let devices = competing.flat_map(|(_, other)| &other.devices);
        devices.filter(|other| other.name == device.name).count() == 1
    }
}
