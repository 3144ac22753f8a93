//! `cuda-check`, which the acceptance run on real GPUs starts inside its containers.

use anyhow::{Context, Result, bail};
use tracing::info;

use super::output::print;
use crate::sys::cuda::Cuda;

/// Prints the UUID of each GPU once a kernel has given the right results on it.
pub(super) fn run() -> Result<()> {
    let cuda = Cuda::load()?;
    let (major, minor) = cuda.version()?;
    info!("libcuda supports CUDA {major}.{minor}");
    for gpu in cuda.gpus()? {
        // What an earlier run has left in the GPU's memory must not pass.
        let offset = fastrand::u32(1..1 << 30);
        let results = cuda
            .squares(&gpu, offset)
            .with_context(|| gpu.to_string())?;
        let mut numbered = (0..).zip(results);
        if let Some((index, _)) = numbered.find(|&(i, result)| result != i * i + offset) {
            bail!("{gpu}: the kernel's result {index} is wrong");
        }
        print(gpu)?;
    }
    Ok(())
}
