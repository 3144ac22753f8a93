//! The GPUs that a step may use.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::gpu::{Gpu, detect_all};
use super::host::Host;
use super::{cdi, drm, nvidia};
use crate::config::devices::DeviceSettings;

/// The default is no GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// The node's GPUs, in the order of Slurm's indexes.
    pub(super) listed: Vec<Gpu>,
    /// Indexes into `listed`, ascending.
    pub(super) granted: Vec<usize>,
    pub(super) holder: Holder,
    /// Listed here because a user namespace hides whether root owns a file.
    pub(super) cdi_specs: Vec<PathBuf>,
}

/// Whom the GPUs were given to.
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
        let granted: Vec<usize> = (0..listed.len()).collect();
        Self::new(listed, &granted, Holder::Anyone, settings)
    }

    pub fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.granted.iter().filter_map(|&i| self.listed.get(i))
    }

    /// Whether a node gives access to one particular GPU, be it the step's or not.
    pub(super) fn is_gpu_node(&self, node: &Path) -> bool {
        let mut listed = self.listed.iter().flat_map(|gpu| &gpu.nodes);
        nvidia::is_gpu_node(node) || node.starts_with(drm::NODES) || listed.any(|n| n == node)
    }

    /// The indexes of the step's GPUs, checked against the device cgroup.
    ///
    /// Our numbering can differ from slurmd's: it may have detected the GPUs in another order, or
    /// have read an older gres.conf. The cgroup then denies a GPU that we took for the step's and
    /// allows one that we did not, and it is the cgroup that is right.
    pub(super) fn confirmed(&self, is_denied: impl Fn(&Gpu) -> bool) -> Vec<usize> {
        if !self.gpus().any(&is_denied) {
            return self.granted.clone();
        }
        let all = 0..self.listed.len();
        let allowed: Vec<usize> = all
            .clone()
            .filter(|&i| !is_denied(&self.listed[i]))
            .collect();
        let agrees = allowed.iter().all(|i| self.granted.contains(i));
        if agrees || allowed.len() > self.granted.len() {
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
    }
}
