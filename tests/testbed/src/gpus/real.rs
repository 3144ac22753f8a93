//! NVIDIA's real files. They are downloaded and unpacked, never installed, and run only in a cluster.

use std::fs;
use std::path::PathBuf;

use super::{Layout, Tree};
use crate::downloads;

/// All of the driver's libraries but OptiX, whose package is larger than the rest together.
const PACKAGES: &str = "libcuda1 libcudadebugger1 libegl-nvidia0 libgles-nvidia1 libgles-nvidia2 \
    libglx-nvidia0 libnvcuvid1 libnvidia-allocator1 libnvidia-api1 libnvidia-cfg1 libnvidia-eglcore \
    libnvidia-encode1 libnvidia-fbc1 libnvidia-glcore libnvidia-glvkspirv libnvidia-ml1 libnvidia-ngx1 \
    libnvidia-nvvm4 libnvidia-opticalflow1 libnvidia-pkcs11-openssl3 libnvidia-ptxjitcompiler1 \
    libnvidia-rtcore nvidia-cuda-mps nvidia-egl-common nvidia-opencl-common nvidia-opencl-icd nvidia-smi \
    nvidia-vdpau-driver nvidia-vulkan-common";

/// A driver from Debian's non-free packages.
pub struct RealDriver {
    pub directory: PathBuf,
    pub version: String,
}

impl RealDriver {
    /// The branch 535, from Debian 12.
    pub fn r535() -> Self {
        Self::download("535", "bookworm", PACKAGES)
    }

    /// The branch 550, from Debian 13.
    pub fn r550() -> Self {
        Self::download("550", "trixie", &format!("{PACKAGES} libnvidia-gpucomp"))
    }

    fn download(branch: &str, release: &str, packages: &str) -> Self {
        let directory = downloads::debian(&format!("nvidia-{branch}"), release, packages);
        let libraries = directory.join(&Layout::Debian.library_directory()[1..]);
        let libcuda = fs::read_link(libraries.join("libcuda.so.1")).unwrap();
        let version = libcuda.to_str().unwrap().replace("libcuda.so.", "");
        assert!(version.starts_with(branch), "{release} now has {version}");
        Self { directory, version }
    }

    /// A machine with these files and fake GPUs, whose kernel module reports their version.
    pub fn machine(&self) -> Tree {
        let gpus = Tree::new().nvidia_gpus().nvidia_module(&self.version);
        gpus.copy_of(&self.directory, "").debian_alternatives()
    }
}

impl Tree {
    /// The forward-compatibility libraries of the driver `version` from conda-forge, in `directory`.
    pub fn real_compat(self, version: &str, directory: &str) -> Self {
        let package = downloads::conda_forge("cuda-compat-impl", version);
        self.copy_of(&package.join("cuda-compat"), directory)
    }
}
