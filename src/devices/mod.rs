//! The GPUs, drivers and fabrics that a container gets.
//!
//! Nothing here changes anything: it reads the host and the image, and yields operations.

mod allocation;
mod cdi;
mod drm;
mod fabrics;
mod gpu;
mod host;
mod nvidia;
mod visible;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use tracing::warn;

pub use self::allocation::{Allocation, Holder};
pub use self::gpu::{Detected, Gpu, Vendor};
pub use self::host::Host;
use self::host::Obstacle;
use self::visible::Member;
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

/// Additions in the making. GPUs share nodes, so those are kept as a set.
#[derive(Default)]
struct Parts {
    nodes: BTreeSet<PathBuf>,
    operations: Vec<Operation>,
    environment: Vec<Change>,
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

fn additions_from(host: &Host, request: &Request) -> Result<Additions> {
    let allocation = request.allocation;
    let member = |index: usize| Member {
        index,
        gpu: allocation.listed[index].clone(),
        vendor: allocation.listed[index].vendor(host),
        in_container: true,
    };
    let indexes = allocation.confirmed(|gpu| gpu.is_denied(host));
    let mut members: Vec<Member> = indexes.into_iter().map(member).collect();

    let mut parts = Parts::default();
    if members.iter().any(|m| m.vendor == Vendor::Nvidia) {
        nvidia::add(host, request, &mut members, &mut parts)?;
    }
    for Member { gpu, vendor, .. } in members.iter().filter(|m| m.in_container) {
        parts.nodes.extend(gpu.nodes.iter().cloned());
        parts.nodes.extend(drm::paired_nodes(host, gpu));
        if *vendor == Vendor::Amd && host.has(drm::KFD) {
            parts.nodes.insert(drm::KFD.into());
        }
    }
    if allocation.holder != Holder::Anyone {
        warn_of_closed_nodes(host, &members);
    }
    let adapters = request.variable(fabrics::SELECTION);
    let fabrics = fabrics::nodes(host, request.settings, adapters);
    parts.nodes.extend(fabrics);

    let mut operations: Vec<_> = parts.nodes.iter().map(|n| host.share_node(n)).collect();
    operations.extend(drm::links_to(host, &parts.nodes));
    operations.append(&mut parts.operations);
    let holder = allocation.holder;
    Ok(Additions {
        operations,
        environment: parts.environment,
        visible: Visible { members, holder },
    })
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
