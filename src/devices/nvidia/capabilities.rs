//! `NVIDIA_DRIVER_CAPABILITIES`: which parts of the driver a container wants.

use anyhow::{Result, bail};

use crate::devices::variables::NVIDIA_CAPABILITIES;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u8 {
        const COMPUTE = 1;
        const UTILITY = 1 << 1;
        const VIDEO = 1 << 2;
        const GRAPHICS = 1 << 3;
        const DISPLAY = 1 << 4;
        const NGX = 1 << 5;
        const COMPAT32 = 1 << 6;
    }
}

impl Capabilities {
    /// The capabilities that need CUDA's libraries and nodes.
    pub const CUDA: Self = Self::COMPUTE.union(Self::VIDEO);
    /// The capabilities that need the libraries and nodes of OpenGL and Vulkan.
    pub const RENDERING: Self = Self::GRAPHICS.union(Self::DISPLAY);

    pub fn parse(list: Option<&str>) -> Result<Self> {
        let mut chosen = Self::empty();
        let words = list.unwrap_or_default().split(',').map(str::trim);
        for word in words.filter(|word| !word.is_empty()) {
            chosen |= match Self::from_name(&word.to_ascii_uppercase()) {
                Some(capability) => capability,
                None if word == "all" => Self::all(),
                None => bail!(
                    "{NVIDIA_CAPABILITIES} has the unknown capability {word:?}: use compute, utility, \
                     video, graphics, display, ngx, compat32 or all"
                ),
            };
        }
        if chosen.is_empty() {
            chosen = Self::COMPUTE | Self::UTILITY;
        }
        Ok(chosen)
    }

    /// The capabilities that need a library, by its name up to `.so`.
    pub fn of_library(stem: &str) -> Self {
        match stem.strip_prefix("libnvidia-").unwrap_or(stem) {
            "ml" | "cfg" | "nscq" => Self::UTILITY,
            "libvdpau_nvidia" | "libnvcuvid" | "encode" | "opticalflow" => Self::VIDEO,
            "gpucomp" | "allocator" => Self::CUDA | Self::RENDERING,
            "eglcore"
            | "glcore"
            | "tls"
            | "glsi"
            | "fbc"
            | "ifr"
            | "rtcore"
            | "glvkspirv"
            | "cbl"
            | "vksc-core"
            | "present"
            | "vulkan-producer"
            | "api"
            | "libnvoptix"
            | "libGLX_nvidia"
            | "libEGL_nvidia"
            | "libGLESv2_nvidia"
            | "libGLESv1_CM_nvidia" => Self::RENDERING,
            name if name.starts_with("egl-") => Self::RENDERING,
            "ngx" => Self::NGX,
            // Parts of the X server and of the settings program.
            "gtk2" | "gtk3" | "wayland-client" | "libglxserver_nvidia" => Self::empty(),
            // New drivers bring new parts of CUDA, so a list of those would age.
            _ => Self::CUDA,
        }
    }
}
