//! The GPUs that a step may use.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cdi;
use super::detection::{detect_all, is_gpu_node};
use super::gpu::Gpu;
use super::host::Host;
use super::nvidia::Card;
use crate::config::devices::DeviceSettings;

/// A step's share of the node's devices. The default has no GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// The node's GPUs, in the order of Slurm's indexes.
    pub(super) listed: Vec<Gpu>,
    /// Indexes into `listed`, ascending.
    pub(super) granted: Vec<usize>,
    pub(super) holder: Holder,
    /// The trusted CDI specs. They are listed early, as a user namespace hides whether root owns a
    /// file.
    pub(super) cdi_specs: Vec<PathBuf>,
    #[serde(default)]
    pub(crate) grant: Grant,
}

/// How Slurm has handed the devices out, as far as the indexes do not say it all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// Whether Slurm's device cgroup denies whatever is not the task's.
    pub is_constrained: bool,
    /// Whether slurmd may well have listed the GPUs in another order.
    pub order_is_guessed: bool,
    pub uses_uuids: bool,
    /// For each gres whose GPUs Slurm has not named for this step, their indexes in the list.
    pub unnumbered: Vec<Vec<usize>>,
    /// For each gres of other devices than GPUs, its nodes.
    pub other_nodes: Vec<Vec<PathBuf>>,
    /// Whether other tasks on this node, each with a cgroup of its own, share the container.
    pub has_several_tasks: bool,
    /// Whether a task's list of GPUs counts among the step's, and not among the node's.
    pub counts_within_step: bool,
    /// A warning that a task is to print, since only a task's output reaches the user.
    pub warning: Option<String>,
}

impl Grant {
    /// The devices of one gres that the container needs, given those that this task can open.
    /// Other tasks may be bound to any of the rest, and the cgroup keeps each to its own.
    fn needed<'a, T>(&self, gres: &'a [T], is_open: impl Fn(&T) -> bool) -> Vec<&'a T> {
        let open: Vec<&T> = gres.iter().filter(|device| is_open(device)).collect();
        match self.has_several_tasks && !open.is_empty() {
            true => gres.iter().collect(),
            false => open,
        }
    }
}

/// The kind of job or step that was given the GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    /// A step, whose tasks may each be bound to some of them.
    Step,
    /// A batch script or an interactive step, which is never bound.
    #[default]
    Job,
    /// Slurm did not hand them out, so the selection variables are the user's own.
    Anyone,
}

impl Allocation {
    /// The GPUs at the indexes `granted` in `listed`. Other indexes are dropped.
    pub fn new(
        listed: Vec<Gpu>,
        granted: &[usize],
        holder: Holder,
        settings: &DeviceSettings,
    ) -> Self {
        Self {
            granted: (0..listed.len()).filter(|i| granted.contains(i)).collect(),
            listed,
            holder,
            cdi_specs: cdi::trusted_specs(&settings.cdi_directories),
            grant: Grant::default(),
        }
    }

    /// All of this machine's GPUs.
    pub fn everything(settings: &DeviceSettings) -> Self {
        Self::everything_on(&Host::this_machine(), settings)
    }

    pub(super) fn everything_on(host: &Host, settings: &DeviceSettings) -> Self {
        let mut listed: Vec<Gpu> = detect_all(host).into_iter().map(|d| d.gpu).collect();
        // The kernel also tells of GPUs whose nodes nobody has made, or that are another container's.
        listed.retain(|gpu| gpu.nodes.iter().all(|node| host.has(node)));
        let granted = (0..listed.len()).filter(|&i| !listed[i].is_denied(host));
        let granted: Vec<usize> = granted.collect();
        Self::new(listed, &granted, Holder::Anyone, settings)
    }

    pub fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.granted.iter().filter_map(|&i| self.listed.get(i))
    }

    /// Whether Slurm hands out any GPU on this node.
    pub(crate) fn knows_gpus(&self) -> bool {
        !self.listed.is_empty()
    }

    /// The models of the GPUs that a container would get. Where the kernel names none, the vendor
    /// stands for it. Call it in one of the step's tasks.
    pub(crate) fn models(&self) -> BTreeSet<String> {
        let host = Host::this_machine();
        let cards = Card::all(&host);
        let model = |gpu: &Gpu| {
            Card::of(&cards, gpu).map_or_else(
                || format!("{:?}", gpu.vendor(&host)),
                |card| card.model.clone(),
            )
        };
        self.indexes(&host)
            .into_iter()
            .map(|index| model(&self.listed[index]))
            .collect()
    }

    /// The indexes of the container's GPUs, ascending. Call it in one of the step's tasks.
    pub(super) fn indexes(&self, host: &Host) -> Vec<usize> {
        let numbered = self.confirmed(|gpu| gpu.is_denied(host));
        let is_open = |i: &usize| !numbered.contains(i) && self.listed[*i].can_be_opened(host);
        let mut indexes = BTreeSet::from_iter(numbered.iter().copied());
        if self.grant.is_constrained {
            for gres in &self.grant.unnumbered {
                indexes.extend(self.grant.needed(gres, is_open));
            }
        }
        indexes.into_iter().collect()
    }

    /// The nodes of the gres that are no GPUs. With no cgroup they are all there, as on the host.
    pub(super) fn other_nodes(&self, host: &Host) -> impl Iterator<Item = &PathBuf> {
        let needed = |nodes| {
            self.grant
                .needed(nodes, |node: &PathBuf| host.can_open(node))
        };
        let nodes = self
            .grant
            .other_nodes
            .iter()
            .map(Vec::as_slice)
            .flat_map(needed);
        nodes.filter(|node| host.has(node))
    }

    /// Whether a node gives access to one particular GPU, be it the step's or not.
    pub(super) fn is_gpu_node(&self, node: &Path) -> bool {
        let mut listed = self.listed.iter().flat_map(|gpu| &gpu.nodes);
        is_gpu_node(node) || listed.any(|n| n == node)
    }

    /// The indexes of the step's GPUs, checked against the device cgroup.
    ///
    /// Our numbering can differ from slurmd's: it may have detected the GPUs in another order, or
    /// have read an older gres.conf. The cgroup then denies a GPU that we took for the step's and
    /// allows one that we did not, and it is the cgroup that is right.
    fn confirmed(&self, is_denied: impl Fn(&Gpu) -> bool) -> Vec<usize> {
        if !self.gpus().any(&is_denied) {
            return self.granted.clone();
        }
        let all = 0..self.listed.len();
        let allowed: Vec<usize> = all
            .clone()
            .filter(|&i| !is_denied(&self.listed[i]))
            .collect();
        let agrees = allowed.iter().all(|i| self.granted.contains(i));
        let has_none = self.gpus().all(&is_denied);
        if allowed.len() > self.granted.len() && has_none && self.grant.is_constrained {
            // Some of these are no gres, and open to every job.
            allowed
        } else if agrees && !self.grant.order_is_guessed || allowed.len() > self.granted.len() {
            self.granted.clone()
        } else if allowed.len() == self.granted.len() {
            allowed
        } else {
            // This task has a share of the step's GPUs, and the other tasks' cannot be told.
            all.collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cgroup_corrects_a_wrong_numbering() {
        let listed: Vec<Gpu> = (0..4)
            .map(|n| Gpu::new([format!("/dev/nvidia{n}")]))
            .collect();
        let allocation = Allocation {
            listed: listed.clone(),
            granted: vec![0, 1],
            ..Allocation::default()
        };
        let cases: [(&[usize], &[usize]); 6] = [
            (&[0, 1, 2, 3], &[0, 1]),
            (&[0, 1], &[0, 1]),
            (&[1], &[0, 1]),
            (&[1, 2, 3], &[0, 1]),
            (&[2, 3], &[2, 3]),
            (&[3], &[0, 1, 2, 3]),
        ];
        for (allowed, expected) in cases {
            let is_denied = |gpu: &Gpu| !allowed.iter().any(|&i| listed[i] == *gpu);
            assert_eq!(allocation.confirmed(is_denied), expected, "{allowed:?}");
        }

        let mut allocation = allocation;
        (allocation.grant.is_constrained, allocation.granted) = (true, vec![0]);
        let is_denied = |gpu: &Gpu| listed[..2].contains(gpu);
        assert_eq!(allocation.confirmed(is_denied), [2, 3]);
        // One task's GPU proves nothing of a guess at the other's.
        (allocation.grant.order_is_guessed, allocation.granted) = (true, vec![0, 1]);
        assert_eq!(allocation.confirmed(|gpu| *gpu != listed[0]), [0, 1, 2, 3]);
    }
}
