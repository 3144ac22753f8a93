//! NVIDIA's kernel module and driver files.

use super::{Tree, elf, multiarch};

/// The driver's version. Each of its libraries has the identity `STEM VERSION`.
pub const DRIVER_VERSION: &str = "550.127.05";
/// An earlier driver, whose files were left behind.
const STALE_VERSION: &str = "535.104.05";

/// The PCI addresses by device minor. In PCI order the minors are 2, 3, 0, 1.
pub(super) const ADDRESSES: [&str; 4] = [
    "0000:86:00.0",
    "0001:05:00.0",
    "0000:07:00.0",
    "0000:3b:00.0",
];

/// Each library's stem and the end of its soname. None means the driver's version.
const LIBRARIES: [(&str, Option<&str>); 29] = [
    ("libcuda", Some("1")),
    ("libcudadebugger", Some("1")),
    ("libnvidia-allocator", Some("1")),
    ("libnvidia-gpucomp", None),
    ("libnvidia-nvvm", Some("4")),
    ("libnvidia-opencl", Some("1")),
    ("libnvidia-pkcs11", None),
    ("libnvidia-pkcs11-openssl3", None),
    ("libnvidia-ptxjitcompiler", Some("1")),
    // One that no list of NVIDIA's libraries has.
    ("libnvidia-novelty", Some("7")),
    ("libnvidia-ml", Some("1")),
    ("libnvidia-cfg", Some("1")),
    ("libnvcuvid", Some("1")),
    ("libnvidia-encode", Some("1")),
    ("libnvidia-opticalflow", Some("1")),
    ("libEGL_nvidia", Some("0")),
    ("libGLX_nvidia", Some("0")),
    ("libGLESv1_CM_nvidia", Some("1")),
    ("libGLESv2_nvidia", Some("2")),
    ("libnvidia-fbc", Some("1")),
    ("libnvidia-glvkspirv", None),
    ("libnvidia-rtcore", None),
    ("libnvidia-eglcore", None),
    ("libnvidia-glcore", None),
    ("libnvidia-glsi", None),
    ("libnvidia-tls", None),
    ("libnvoptix", Some("1")),
    ("libnvidia-ngx", Some("1")),
    ("libnvidia-gtk3", None),
];

/// Where a host has the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Ubuntu,
    /// Most of it in `nvidia/current` under the library directory.
    Debian,
    Rhel,
    /// All of it under this directory.
    Prefix(&'static str),
}

impl Layout {
    pub fn library_directory(self) -> String {
        match self {
            Self::Ubuntu => format!("/usr/lib/{}", multiarch()),
            Self::Debian => format!("/usr/lib/{}/nvidia/current", multiarch()),
            Self::Rhel => "/usr/lib64".to_owned(),
            Self::Prefix(prefix) => format!("{prefix}/lib64"),
        }
    }

    pub(super) fn program_directory(self) -> String {
        match self {
            Self::Debian => "/usr/lib/nvidia/current".to_owned(),
            Self::Prefix(prefix) => format!("{prefix}/bin"),
            _ => "/usr/bin".to_owned(),
        }
    }

    /// Debian keeps the libraries whose sonames have the driver's version with the system's own.
    fn directory_of(self, soname_end: Option<&str>) -> String {
        match (self, soname_end) {
            (Self::Debian, None) => Self::Ubuntu.library_directory(),
            _ => self.library_directory(),
        }
    }
}

fn information(address: &str, minor: usize, uuid: &str, excluded: &str) -> String {
    format!(
        "Model: \t\t NVIDIA A100-SXM4-80GB\nIRQ:   \t\t 91\nGPU UUID: \t {uuid}\n\
         Video BIOS: \t 92.00.45.00.05\nBus Type: \t PCIe\nDMA Size: \t 47 bits\n\
         DMA Mask: \t 0x7fffffffffff\nBus Location: \t {address}\nDevice Minor: \t {minor}\n\
         GPU Excluded:\t {excluded}\n"
    )
}

impl Tree {
    /// The UUID of the GPU `/dev/nvidiaMINOR`.
    pub fn nvidia_uuid(minor: usize) -> String {
        format!("GPU-{minor}aaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee")
    }

    /// The loaded module with `/dev/nvidia0` to `3`. Minor 3 has not told its UUID yet, and a
    /// fifth GPU is excluded. Minor N has the DRM nodes `card{N+1}` and `renderD{128+N}`.
    pub fn nvidia_gpus(mut self) -> Self {
        let gpus = "/proc/driver/nvidia/gpus";
        for (minor, address) in ADDRESSES.into_iter().enumerate() {
            let uuid = match minor {
                3 => "GPU-????????-????-????-????-????????????".to_owned(),
                _ => Self::nvidia_uuid(minor),
            };
            let text = information(address, minor, &uuid, "No");
            let number = minor as u32;
            self = self
                .file(&format!("{gpus}/{address}/information"), text)
                .node(&format!("/dev/nvidia{minor}"), 195, number)
                .pci_gpu(address, "0x10de", number + 1, 128 + number);
        }
        let excluded = information("0000:01:00.0", 4, &Self::nvidia_uuid(4), "Yes");
        let params = "ResmanDebugLevel: 4294967295\nModifyDeviceFiles: 1\nDeviceFileUID: 0\n\
            DeviceFileMode: 438\nRegistryDwords: \"\"\n";
        self.file(&format!("{gpus}/0000:01:00.0/information"), excluded)
            .nvidia_module(DRIVER_VERSION)
            .file("/proc/driver/nvidia/params", params)
            .file("/proc/driver/nvidia/registry", "Binary: \"\"\n")
            .node("/dev/nvidia4", 195, 4)
            .node("/dev/nvidiactl", 195, 255)
            .node("/dev/nvidia-modeset", 195, 254)
            .node("/dev/nvidia-uvm", 510, 0)
            .node("/dev/nvidia-uvm-tools", 510, 1)
    }

    /// The version that the kernel module reports.
    pub fn nvidia_module(self, version: &str) -> Self {
        let text = format!(
            "NVRM version: NVIDIA UNIX {} Kernel Module  {version}  Tue Oct  8 03:22:07 UTC 2024\n\
             GCC version:  gcc version 12.2.0 (Debian 12.2.0-14)\n",
            std::env::consts::ARCH
        );
        self.file("/proc/driver/nvidia/version", text)
    }

    /// Divides minor 1 into two instances, with the capability nodes 147 and 148, and 156 and 157.
    pub fn mig(mut self) -> Self {
        let mig = "/proc/driver/nvidia/capabilities/gpu1/mig";
        for (directory, minor) in [
            ("gi1", 147),
            ("gi1/ci0", 148),
            ("gi2", 156),
            ("gi2/ci0", 157),
        ] {
            let text =
                format!("DeviceFileMinor: {minor}\nDeviceFileMode: 292\nDeviceFileModify: 1\n");
            self = self.file(&format!("{mig}/{directory}/access"), text).node(
                &format!("/dev/nvidia-caps/nvidia-cap{minor}"),
                509,
                minor,
            );
        }
        // These configure and monitor all instances.
        for (name, minor, mode) in [("config", 1, 0o400), ("monitor", 2, 0o444)] {
            let text =
                format!("DeviceFileMinor: {minor}\nDeviceFileMode: {mode}\nDeviceFileModify: 1\n");
            self = self.file(
                &format!("/proc/driver/nvidia/capabilities/mig/{name}"),
                text,
            );
        }
        self.node("/dev/nvidia-caps/nvidia-cap1", 509, 1).node(
            "/dev/nvidia-caps/nvidia-cap2",
            509,
            2,
        )
    }

    pub fn imex_channels(self, count: u32) -> Self {
        (0..count).fold(self, |tree, number| {
            let path = format!("/dev/nvidia-caps-imex-channels/channel{number}");
            tree.node(&path, 508, number)
        })
    }

    /// The libraries, programs, firmware and ICD files.
    pub fn nvidia_driver(mut self, layout: Layout) -> Self {
        let lib = layout.library_directory();
        for (stem, end) in LIBRARIES {
            let lib = layout.directory_of(end);
            let file = format!("{stem}.so.{DRIVER_VERSION}");
            let soname = format!("{stem}.so.{}", end.unwrap_or(DRIVER_VERSION));
            let library = elf::library(&soname, &format!("{stem} {DRIVER_VERSION}"));
            self = self
                .link(&format!("{lib}/{soname}"), &file)
                .file(&format!("{lib}/{file}"), library);
        }
        let (usr, etc) = match layout {
            Layout::Prefix(prefix) => (prefix, format!("{prefix}/etc")),
            _ => ("/usr", "/etc".to_owned()),
        };
        #[cfg(target_arch = "x86_64")]
        {
            let lib32 = match layout {
                Layout::Ubuntu | Layout::Debian => "/usr/lib/i386-linux-gnu".to_owned(),
                _ => format!("{usr}/lib"),
            };
            let library = elf::library_32("libcuda.so.1", "32 bits");
            self = self.file(&format!("{lib32}/libcuda.so.{DRIVER_VERSION}"), library);
        }
        let (mut vdpau, program) = (format!("{lib}/vdpau"), layout.program_directory());
        if layout == Layout::Debian {
            (self, vdpau) = (self.debian_alternatives(), lib.clone());
        }
        let vulkan = format!(r#"{{"ICD": {{"library_path": "{lib}/libGLX_nvidia.so.0"}}}}"#);
        let egl = r#"{"ICD": {"library_path": "libEGL_nvidia.so.0"}}"#;
        self.file(
            &format!("{lib}/libcuda.so.{STALE_VERSION}"),
            elf::library("libcuda.so.1", "stale"),
        )
        .file(
            &format!("{vdpau}/libvdpau_nvidia.so.{DRIVER_VERSION}"),
            elf::library("libvdpau_nvidia.so.1", "vdpau"),
        )
        .file(
            &format!("{lib}/libnvidia-egl-gbm.so.1.1.1"),
            elf::library("libnvidia-egl-gbm.so.1", "egl-gbm 1.1.1"),
        )
        .file(
            &format!("{lib}/libnvidia-api.so.1"),
            elf::library("libnvidia-api.so.1", "api"),
        )
        .executable(&format!("{program}/nvidia-smi"), elf::load_program())
        .executable(&format!("{usr}/bin/nvidia-cuda-mps-control"), "#!/bin/sh\n")
        .file(
            &format!("{usr}/lib/firmware/nvidia/{DRIVER_VERSION}/gsp_ga10x.bin"),
            "firmware\n",
        )
        .file(
            &format!("{etc}/OpenCL/vendors/nvidia.icd"),
            "libnvidia-opencl.so.1\n",
        )
        .file(&format!("{usr}/share/vulkan/icd.d/nvidia_icd.json"), vulkan)
        .file(
            &format!("{usr}/share/glvnd/egl_vendor.d/10_nvidia.json"),
            egl,
        )
        .file(&format!("{usr}/share/nvidia/nvoptix.bin"), "weights\n")
    }

    /// The links by which Debian's packages put the driver where programs look for it.
    pub(super) fn debian_alternatives(self) -> Self {
        let (lib, current) = (Layout::Ubuntu, Layout::Debian);
        let (lib, current) = (lib.library_directory(), current.library_directory());
        let links = [
            ("/usr/bin", "/usr/lib/nvidia/current", "nvidia-smi"),
            (&lib, &current, "libcuda.so.1"),
            (&lib, &current, "libnvidia-ml.so.1"),
        ];
        links.into_iter().fold(self, |tree, (from, to, name)| {
            let alternative = format!("/etc/alternatives/nvidia--{name}");
            tree.link(&format!("{from}/{name}"), &alternative)
                .link(&alternative, &format!("{to}/{name}"))
        })
    }

    /// What NVIDIA's container tools leave in `directory` of an image that is saved on a node with
    /// the driver `version`: empty mount points, and links to them.
    pub fn nvidia_mount_points(self, directory: &str, version: &str) -> Self {
        let tree = self.executable("/usr/bin/nvidia-smi", "");
        LIBRARIES.into_iter().fold(tree, |tree, (stem, end)| {
            let file = format!("{stem}.so.{version}");
            let soname = format!("{stem}.so.{}", end.unwrap_or(version));
            tree.link(&format!("{directory}/{soname}"), &file)
                .file(&format!("{directory}/{file}"), "")
        })
    }

    /// The paths of the libraries that belong to the loaded driver.
    pub(super) fn nvidia_library_paths(layout: Layout) -> Vec<String> {
        let path = |(stem, end)| format!("{}/{stem}.so.{DRIVER_VERSION}", layout.directory_of(end));
        LIBRARIES.map(path).into()
    }
}
