//! Makes the variables that select GPUs agree with what a task can reach.
//!
//! A GPU library numbers the GPUs that it can open from 0. In a container those are fewer than on
//! the host, so Slurm's node-wide numbers would select the wrong GPU, or none.

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::allocation::Holder;
use super::binding::Binding;
use super::gpu::{Gpu, StepGpu, Vendor};
use super::host::Host;
use super::variables::{CUDA, CUDA_ORDER, OPENCL, ROCR, RUNTIME_VARIABLES};
use super::{drm, nvidia};
use crate::environment::{Change, Environment};

/// The step's GPUs, and which of them the container has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Visible {
    pub(super) members: Vec<StepGpu>,
    pub(super) holder: Holder,
    /// Whether a task's list of GPUs counts among the step's, and not among the node's.
    #[serde(default)]
    pub(super) counts_within_step: bool,
}

impl Visible {
    /// Slurm's numbers on this node for the GPUs that the container has.
    pub(crate) fn indexes(&self) -> impl Iterator<Item = usize> {
        let present = self.members.iter().filter(|member| member.in_container);
        present.map(|member| member.index)
    }

    /// The changes for one task, given its variables as Slurm left them. Call it in that task,
    /// while the host's `/dev` is still in sight.
    pub(crate) fn task_changes(&self, task: &Environment, binding: &Binding) -> Vec<Change> {
        let host = Host::this_machine();
        self.changes(&host, task, binding, |gpu| gpu.is_denied(&host))
    }

    pub(super) fn changes(
        &self,
        host: &Host,
        task: &Environment,
        binding: &Binding,
        is_denied: impl Fn(&Gpu) -> bool,
    ) -> Vec<Change> {
        if self.holder == Holder::Anyone {
            return Vec::new();
        }
        if self.members.is_empty() {
            return RUNTIME_VARIABLES
                .map(|(name, _)| Change::unset(name))
                .into();
        }
        let mut reachable: Vec<&StepGpu> = self.members.iter().collect();
        reachable.retain(|member| !is_denied(&member.gpu));
        if reachable.is_empty()
            && let Some(warning) = binding.all_denied_warning
        {
            warn!("{warning}");
        }
        // Where each task has a cgroup of its own, Slurm gives all of them the first task's list.
        let list_is_right = self.holder == Holder::Step && reachable.len() == self.members.len();
        let list = binding.indexes.clone().filter(|_| list_is_right);
        let bound = list
            .and_then(|list| self.bound_by(list))
            .unwrap_or_else(|| reachable.iter().map(|member| member.index).collect());
        reachable.retain(|member| member.in_container);
        let leaves_some_out = reachable.iter().any(|m| !bound.contains(&m.index));
        if leaves_some_out {
            sort_as_libraries_do(host, &mut reachable);
        }

        let has = |vendor| reachable.iter().any(|member| member.vendor == vendor);
        let mut changes = Vec::new();
        for (name, vendor) in RUNTIME_VARIABLES {
            if !task.contains(name) {
                continue;
            }
            let counted = reachable
                .iter()
                .filter(|m| m.vendor == vendor || !has(vendor));
            let chosen: Vec<_> = counted
                .enumerate()
                .filter(|(_, member)| bound.contains(&member.index))
                .collect();
            // HIP and OpenCL count among the GPUs that ROCr's variable has left them.
            let follows_rocr = (name == OPENCL || name == CUDA && !has(Vendor::Nvidia))
                && has(Vendor::Amd)
                && task.contains(ROCR);
            let by_uuid = name == CUDA
                && has(Vendor::Nvidia)
                && chosen.iter().all(|(_, member)| member.gpu.uuid.is_some());
            let entries = chosen
                .iter()
                .enumerate()
                .map(|(rank, (ordinal, member))| match &member.gpu.uuid {
                    Some(uuid) if by_uuid => uuid.clone(),
                    _ if follows_rocr => rank.to_string(),
                    _ => ordinal.to_string(),
                });
            changes.push(Change::set(name, entries.collect::<Vec<_>>().join(",")));
        }
        if leaves_some_out && has(Vendor::Nvidia) && !task.contains(CUDA_ORDER) {
            // CUDA's own order is fastest first, which nothing outside it can tell.
            changes.push(Change::set(CUDA_ORDER, "PCI_BUS_ID"));
        }
        changes
    }

    /// The node's numbers for the GPUs in a task's list. None if it names no part of the step's.
    fn bound_by(&self, list: Vec<usize>) -> Option<Vec<usize>> {
        let own: Vec<usize> = self.members.iter().map(|member| member.index).collect();
        let within_step: Option<Vec<usize>> = list.iter().map(|&n| own.get(n).copied()).collect();
        let within_node = Some(list).filter(|list| list.iter().all(|n| own.contains(n)));
        match self.counts_within_step {
            true => within_step.or(within_node),
            false => within_node.or(within_step),
        }
    }
}

/// Sorts the GPUs as their vendor's library numbers them. Slurm's order breaks ties.
fn sort_as_libraries_do(host: &Host, members: &mut [&StepGpu]) {
    let has = |vendor| members.iter().any(|member| member.vendor == vendor);
    let cards = has(Vendor::Nvidia).then(|| nvidia::Card::all(host));
    let topology = has(Vendor::Amd).then(|| drm::Topology::read(host));
    members.sort_by_cached_key(
        |StepGpu { gpu, vendor, .. }| match (vendor, &cards, &topology) {
            (Vendor::Nvidia, Some(cards), _) => {
                (None, nvidia::Card::of(cards, gpu).map(|c| c.address))
            }
            (Vendor::Amd, _, Some(topology)) => (topology.position(host, gpu), None),
            _ => (None, drm::pci_address(host, gpu)),
        },
    );
}
