//! The variables that select devices.

use std::ffi::OsStr;

use super::gpu::Vendor;
use crate::environment::Environment;

pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const OPENCL: &str = "GPU_DEVICE_ORDINAL";
pub const LEVEL_ZERO: &str = "ZE_AFFINITY_MASK";
pub const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
pub const NVIDIA_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
pub const NVIDIA_CAPABILITIES: &str = "NVIDIA_DRIVER_CAPABILITIES";
pub const MELLANOX_DEVICES: &str = "MELLANOX_VISIBLE_DEVICES";

/// The GPU runtimes' variables, which the scheduler sets. When a step has GPUs of several vendors,
/// each variable selects among one vendor's.
pub const RUNTIME_VARIABLES: [(&str, Vendor); 4] = [
    (CUDA, Vendor::Nvidia),
    (ROCR, Vendor::Amd),
    (OPENCL, Vendor::Amd),
    (LEVEL_ZERO, Vendor::Intel),
];

/// Whether a variable selects devices. The job's value of one outranks the image's.
pub fn is_selection_variable(name: &OsStr) -> bool {
    let others = [NVIDIA_DEVICES, NVIDIA_CAPABILITIES, MELLANOX_DEVICES];
    let runtimes = RUNTIME_VARIABLES.map(|(variable, _)| variable);
    runtimes.iter().chain(&others).any(|known| name == *known)
}

/// The part of `granted` that the selection variables leave, if one of them narrows it.
pub(crate) fn selected_numbers(task: &Environment, granted: &[usize]) -> Option<Vec<usize>> {
    let lists = RUNTIME_VARIABLES
        .iter()
        .filter_map(|(name, _)| match task.text(name)? {
            "" => Some(Vec::new()),
            list => parse_indexes(list),
        });
    let parts = lists.filter(|list| list.iter().all(|number| granted.contains(number)));
    parts.min_by_key(Vec::len)
}

/// Reads a list such as Slurm's `0,2`.
pub fn parse_indexes(list: &str) -> Option<Vec<usize>> {
    list.split(',').map(|entry| entry.parse().ok()).collect()
}
