//! The `[devices]` table of `pyxis.toml`.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeviceSettings {
    pub gpus: GpuPolicy,
    /// The directory that NVIDIA's driver is installed under.
    pub driver_root: PathBuf,
    /// Where CDI specs are. A later directory outranks an earlier one.
    pub cdi_directories: Vec<PathBuf>,
    /// Whether containers get the nodes of InfiniBand, Slingshot and their kin.
    pub fabrics: bool,
    /// Further nodes for every container. The last name of a path may end in `*`.
    pub nodes: Vec<PathBuf>,
}

/// Which GPUs a job's container gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuPolicy {
    /// Those that Slurm gave the step.
    Allocated,
    /// All of the node's, for sites that hand out whole nodes and define no gres.
    All,
}

impl Default for DeviceSettings {
    fn default() -> Self {
        Self {
            gpus: GpuPolicy::Allocated,
            driver_root: "/".into(),
            cdi_directories: vec!["/etc/cdi".into(), "/var/run/cdi".into()],
            fabrics: true,
            nodes: Vec::new(),
        }
    }
}
