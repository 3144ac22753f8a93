//! The GPUs, drivers and fabrics that a container gets.
//!
//! Nothing here changes anything: it reads the host and the image, and yields operations.

mod allocation;
mod cdi;
mod drm;
mod fabrics;
mod gpu;
mod host;
mod injection;
mod loader;
mod nvidia;
#[cfg(test)]
mod tests;
mod visible;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing::warn;

pub(crate) use self::allocation::Grant;
pub use self::allocation::{Allocation, Holder};
pub use self::gpu::{Detected, Gpu, Vendor};
pub use self::host::Host;
use self::host::Obstacle;
use self::injection::Injection;
pub use self::nvidia::{Capabilities, Driver, UVM_NODE};
use self::nvidia::{Files, Nvidia};
use self::visible::Member;
pub(crate) use self::visible::selected_numbers;
pub use self::visible::{Visible, is_selection_variable, parse_indexes};
use crate::config::devices::DeviceSettings;
use crate::environment::{Change, Environment};
use crate::runtime::plan::Operation;
use crate::runtime::root::Root;

pub struct Request<'a> {
    pub allocation: &'a Allocation,
    pub job: &'a Environment,
    /// The job's variables merged with the image's.
    pub container: &'a Environment,
    pub root: &'a Root,
    pub settings: &'a DeviceSettings,
}

#[derive(Debug)]
pub struct Additions {
    pub operations: Vec<Operation>,
    /// Changes for every task.
    pub environment: Vec<Change>,
    pub visible: Visible,
}

impl Request<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        self.container.text(name).or_else(|| self.job.text(name))
    }
}

/// What to add to a container that has a fresh `/dev`. The host's paths must still be in sight.
pub fn additions(request: &Request) -> Result<Additions> {
    additions_from(&Host::this_machine(), request)
}

/// The step's own directories that hold all of the driver's files in a container.
pub(crate) fn driver_directories() -> [PathBuf; 2] {
    [nvidia::directory(""), injection::kept_at("/".as_ref())]
}

fn additions_from(host: &Host, request: &Request) -> Result<Additions> {
    let allocation = request.allocation;
    let member = |index: usize| Member {
        index,
        gpu: allocation.listed[index].clone(),
        vendor: allocation.listed[index].vendor(host),
        in_container: true,
    };
    if let Some(warning) = &allocation.grant.warning {
        warn!("{warning}");
    }
    let mut members: Vec<Member> = allocation.indexes(host).into_iter().map(member).collect();
    let nvidia = Nvidia::select(host, request, &mut members)?;

    let mut injection = Injection::new(request.root);
    add_gpus(&mut injection, host, allocation, &members, nvidia)?;
    loader::register(&mut injection);
    if allocation.holder != Holder::Anyone {
        warn_of_closed_nodes(host, &members);
    }
    let adapters = request.variable(fabrics::SELECTION);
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
    members: &[Member],
    nvidia: Option<Nvidia>,
) -> Result<()> {
    let present: Vec<&Member> = members.iter().filter(|m| m.in_container).collect();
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
        let mut files = Files::Search;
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

/// ROCm answers a single such node by finding no GPU at all, and does not say why.
fn warn_of_closed_nodes(host: &Host, members: &[Member]) {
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
