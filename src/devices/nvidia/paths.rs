//! NVIDIA's device nodes, and the driver's directories in a container.

use std::path::{Path, PathBuf};

use crate::devices::gpu::Gpu;
use crate::devices::host::number_after;
use crate::runtime::plan::STEP_DIRECTORY;

pub const GPU_NODE: &str = "/dev/nvidia";
pub const CAPABILITY_NODE: &str = "/dev/nvidia-caps/nvidia-cap";
pub const IMEX_CHANNELS: &str = "/dev/nvidia-caps-imex-channels";
pub const UVM_NODE: &str = "/dev/nvidia-uvm";

/// The N of a GPU's `/dev/nvidiaN`.
pub fn minor(gpu: &Gpu) -> Option<u32> {
    gpu.node_numbers(GPU_NODE).next()
}

/// Whether a node gives access to one particular GPU or MIG instance.
pub fn is_gpu_node(node: &Path) -> bool {
    let is_numbered = |prefix| node.to_str().and_then(|n| number_after(n, prefix));
    is_numbered(GPU_NODE)
        .or(is_numbered(CAPABILITY_NODE))
        .is_some()
}

/// One of the step's own directories of libraries.
pub fn directory(name: &str) -> PathBuf {
    Path::new(STEP_DIRECTORY).join("nvidia").join(name)
}
