//! Computes the mounts, files and variables that give a container its devices.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing::warn;

use super::allocation::{Allocation, Holder};
use super::gpu::{Gpu, StepGpu, Vendor};
use super::host::{Host, Obstacle};
use super::injection::{self, Injection};
use super::nvidia::{self, DriverFiles, Nvidia};
use super::request::Request;
use super::visible::Visible;
use super::{cdi, drm, fabrics, libraries, loader, variables};
use crate::environment::Change;
use crate::runtime::plan::Operation;

#[derive(Debug)]
pub struct Additions {
    pub operations: Vec<Operation>,
    /// Changes for every task.
    pub environment: Vec<Change>,
    pub visible: Visible,
}

/// What to add to a container that has a fresh `/dev`. The host's paths must still be in sight.
pub fn additions(request: &Request) -> Result<Additions> {
    additions_with_libraries(request, &[])
}

/// The same, with these libraries of the host ahead of the driver's and the image's.
pub(crate) fn additions_with_libraries(request: &Request, paths: &[PathBuf]) -> Result<Additions> {
    additions_from(&Host::this_machine(), request, paths)
}

/// The step's own directories that hold all of the driver's files in a container.
pub(crate) fn driver_directories() -> [PathBuf; 2] {
    [nvidia::directory(""), injection::step_path("/".as_ref())]
}

pub(super) fn additions_from(
    host: &Host,
    request: &Request,
    library_paths: &[PathBuf],
) -> Result<Additions> {
    let allocation = request.allocation;
    let member = |index: usize| StepGpu {
        index,
        gpu: allocation.listed[index].clone(),
        vendor: allocation.listed[index].vendor(host),
        in_container: true,
    };
    if let Some(warning) = &allocation.grant.warning {
        warn!("{warning}");
    }
    let mut members: Vec<StepGpu> = allocation.indexes(host).into_iter().map(member).collect();
    let nvidia = Nvidia::select(host, request, &mut members)?;

    let mut injection = Injection::new(request.root);
    libraries::add(&mut injection, library_paths)?;
    add_gpus(&mut injection, host, allocation, &members, nvidia)?;
    loader::register(&mut injection);
    if allocation.holder != Holder::Anyone {
        warn_of_closed_nodes(host, &members);
    }
    let adapters = request.variable(variables::MELLANOX_DEVICES);
    let fabrics = fabrics::nodes(host, request.settings, adapters);
    injection.nodes.extend(fabrics);
    // The user may have narrowed the adapters.
    let is_fabric = |node: &Path| request.settings.fabrics && node.starts_with("/dev/infiniband");
    let others = allocation.other_nodes(host).filter(|node| !is_fabric(node));
    injection.nodes.extend(others.cloned());

    let nodes = &injection.nodes;
    let mut operations: Vec<_> = nodes.iter().map(|node| host.share_node(node)).collect();
    operations.extend(drm::links_to(host, nodes));
    operations.append(&mut injection.operations);
    Ok(Additions {
        operations,
        environment: injection.environment,
        visible: Visible {
            members,
            holder: allocation.holder,
            counts_within_step: allocation.grant.counts_within_step,
        },
    })
}

/// Adds the GPUs' nodes, and each vendor's part: from a CDI spec if one covers all of its GPUs.
fn add_gpus(
    injection: &mut Injection,
    host: &Host,
    allocation: &Allocation,
    members: &[StepGpu],
    nvidia: Option<Nvidia>,
) -> Result<()> {
    let present: Vec<&StepGpu> = members.iter().filter(|m| m.in_container).collect();
    let specs = cdi::Specs::load(&allocation.cdi_specs, present.iter().map(|m| &m.gpu));
    for vendor in Vendor::KNOWN.into_iter().chain([Vendor::Other]) {
        let theirs = present.iter().filter(|member| member.vendor == vendor);
        let gpus: Vec<&Gpu> = theirs.map(|member| &member.gpu).collect();
        let nvidia = nvidia.as_ref().filter(|_| vendor == Vendor::Nvidia);
        let mut own = BTreeSet::new();
        for gpu in &gpus {
            own.extend(gpu.nodes.iter().cloned());
            own.extend(drm::paired_nodes(host, gpu));
        }
        injection.nodes.extend(own.iter().cloned());
        if vendor == Vendor::Amd && !gpus.is_empty() && host.has(drm::KFD) {
            injection.nodes.insert(drm::KFD.into());
        }
        let mut files = DriverFiles::Search;
        if let Some(edits) = specs.edits(host, &gpus, allocation) {
            if let Some(nvidia) = nvidia {
                own.extend(gpus.iter().flat_map(|gpu| nvidia.drm_nodes(gpu)));
            }
            let is_allowed = |node: &Path| own.contains(node) || !allocation.is_gpu_node(node);
            edits.apply(injection, host, is_allowed);
            files = edits.nvidia_files();
        }
        if let Some(nvidia) = nvidia {
            nvidia.add(injection, &gpus, files)?;
        }
    }
    Ok(())
}

/// If a node's mode denies the user even one GPU, ROCm finds no GPU at all and does not say why.
fn warn_of_closed_nodes(host: &Host, members: &[StepGpu]) {
    let mut nodes = members.iter().flat_map(|member| &member.gpu.nodes);
    // NVIDIA's capability nodes are read-only for everyone.
    let closed = nodes.find(|node| {
        !node.starts_with("/dev/nvidia-caps") && host.obstacle(node) == Some(Obstacle::FileMode)
    });
    if let Some(node) = closed {
        warn!(
            "you may not open the GPU {}: ask to be added to its group (usually render or video)",
            node.display()
        );
    }
}
