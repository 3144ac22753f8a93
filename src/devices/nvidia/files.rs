//! Puts the driver's files where a container's programs look for them.

use std::path::{Path, PathBuf};

use super::capabilities::Capabilities;
use super::directory;
use super::driver::Driver;
use crate::devices::host::Host;
use crate::devices::injection::{DATA_ONLY, Injection, READ_ONLY};
use crate::devices::loader::{self, Library, Machine};

const PROGRAM_DIRECTORIES: [&str; 5] = [
    "/usr/bin",
    "/bin",
    "/usr/sbin",
    "/usr/local/bin",
    "/usr/lib/nvidia/current",
];
const PROGRAMS: [(&str, Capabilities); 8] = [
    ("nvidia-smi", Capabilities::UTILITY),
    ("nvidia-debugdump", Capabilities::UTILITY),
    ("nvidia-persistenced", Capabilities::UTILITY),
    ("nv-fabricmanager", Capabilities::UTILITY),
    ("nvidia-imex", Capabilities::UTILITY),
    ("nvidia-imex-ctl", Capabilities::UTILITY),
    ("nvidia-cuda-mps-control", Capabilities::COMPUTE),
    ("nvidia-cuda-mps-server", Capabilities::COMPUTE),
];
const SOCKETS: [&str; 2] = ["nvidia-persistenced/socket", "nvidia-fabricmanager/socket"];

const DATA_DIRECTORIES: [&str; 4] = ["/etc", "/usr/local/share", "/usr/share", "/share"];
/// The folders in which loaders look for vendors' drivers, and where each is in the container.
const ICD_FOLDERS: [(&str, &str, Capabilities); 5] = [
    ("/etc", "OpenCL/vendors", Capabilities::COMPUTE),
    ("/etc", "vulkan/icd.d", Capabilities::RENDERING),
    ("/etc", "vulkan/implicit_layer.d", Capabilities::RENDERING),
    ("/usr/share", "glvnd/egl_vendor.d", Capabilities::RENDERING),
    (
        "/usr/share",
        "egl/egl_external_platform.d",
        Capabilities::RENDERING,
    ),
];
const OPTIX_DATA: &str = "nvidia/nvoptix.bin";

/// Libraries that programs are linked against, or open by a fixed path. They are also given their
/// name without a version, and both names in the image's library directory.
const PUBLIC_LIBRARIES: [&str; 5] = [
    "libcuda.so.1",
    "libnvidia-ml.so.1",
    "libnvcuvid.so.1",
    "libnvidia-encode.so.1",
    "libnvidia-opticalflow.so.1",
];
/// Libraries that other libraries open by a name in the image's library directory.
const PLUGINS: [(&str, &str); 3] = [
    ("libGLX_nvidia.so.0", "libGLX_indirect.so.0"),
    ("libnvidia-allocator.so.1", "gbm/nvidia-drm_gbm.so"),
    ("libvdpau_nvidia.so.1", "vdpau/libvdpau_nvidia.so.1"),
];

impl Driver {
    pub fn add_to(&self, injection: &mut Injection, host: &Host, capabilities: Capabilities) {
        self.add_libraries(injection);
        self.add_library_aliases(injection, capabilities);
        self.add_firmware(injection, host);
        for (name, _) in PROGRAMS.iter().filter(|p| capabilities.intersects(p.1)) {
            if let Some(source) = first_found(&self.tree, &PROGRAM_DIRECTORIES, name) {
                injection.share(&source, &Path::new("/usr/bin").join(name), READ_ONLY);
            }
        }
        if capabilities.contains(Capabilities::UTILITY) {
            for name in SOCKETS {
                let find = |tree| first_found(tree, &["/run", "/var/run"], name);
                if let Some(source) = find(&self.tree).or_else(|| find(host)) {
                    injection.share(&source, &Path::new("/var/run").join(name), DATA_ONLY);
                }
            }
        }
        for (parent, folder, _) in ICD_FOLDERS.iter().filter(|f| capabilities.intersects(f.2)) {
            self.add_icd_files(injection, parent, folder);
        }
        if capabilities.intersects(Capabilities::RENDERING)
            && let Some(source) = first_found(&self.tree, &DATA_DIRECTORIES, OPTIX_DATA)
        {
            let path = Path::new("/usr/share").join(OPTIX_DATA);
            injection.share(&source, &path, READ_ONLY);
        }
    }

    fn add_libraries(&self, injection: &mut Injection) {
        for found in &self.libraries {
            let is_native = found.machine == Machine::NATIVE;
            let library = Library {
                name: found.soname.clone(),
                directory: directory(if is_native { "lib" } else { "lib32" }),
                machine: found.machine,
            };
            let file = library.directory.join(&found.file_name);
            injection.bind(&found.source, &file, READ_ONLY);
            if found.soname != found.file_name {
                injection.link(library.path(), &found.file_name);
            }
            injection.libraries.push(library);
        }
    }

    /// An alias leads to the library that ranks first, which may be the image's own.
    fn add_library_aliases(&self, injection: &mut Injection, capabilities: Capabilities) {
        let system = loader::system_directory(injection.root);
        let path_of = |injection: &Injection, name: &str| {
            let mut libraries = injection.libraries.iter();
            let library = libraries.find(|l| l.name == name && l.machine == Machine::NATIVE);
            library.map(Library::path)
        };
        for name in PUBLIC_LIBRARIES {
            let Some(target) = path_of(injection, name) else {
                continue;
            };
            let alias = Library {
                name: name.trim_end_matches(".1").to_owned(),
                directory: directory("lib"),
                machine: Machine::NATIVE,
            };
            for path in [alias.path(), system.join(&alias.name), system.join(name)] {
                injection.link(path, &target);
            }
            injection.libraries.push(alias);
        }
        if capabilities.intersects(Capabilities::RENDERING | Capabilities::VIDEO) {
            for (name, alias) in PLUGINS {
                if let Some(target) = path_of(injection, name) {
                    injection.link(system.join(alias), target);
                }
            }
        }
    }

    fn add_firmware(&self, injection: &mut Injection, host: &Host) {
        let folder = format!("nvidia/{}", self.version);
        let custom = host.read("/sys/module/firmware_class/parameters/path");
        let custom = custom.unwrap_or_default();
        let mut places = vec!["/lib/firmware/updates", "/lib/firmware", "/firmware"];
        places.splice(..0, Some(custom.trim()).filter(|path| !path.is_empty()));
        let find = |tree| first_found(tree, &places, &folder);
        let Some(source) = find(&self.tree).or_else(|| find(host)) else {
            return;
        };
        let target = Path::new("/lib/firmware").join(&folder);
        for name in Host::at(&source)
            .names("/")
            .filter(|n| n.starts_with("gsp"))
        {
            injection.share(&source.join(&name), &target.join(&name), READ_ONLY);
        }
    }

    fn add_icd_files(&self, injection: &mut Injection, parent: &str, folder: &str) {
        let mut added = Vec::new();
        for source in DATA_DIRECTORIES.map(|data| Path::new(data).join(folder)) {
            for name in self.tree.names(&source).filter(|n| n.contains("nvidia")) {
                // The file for 32-bit programs would say the same as the other without its paths.
                if added.contains(&name) || name.contains(".i686.") {
                    continue;
                }
                if let Ok(text) = self.tree.read(source.join(&name)) {
                    let path = Path::new(parent).join(folder).join(&name);
                    injection.provide(&path, without_library_directories(&text));
                    added.push(name);
                }
            }
        }
    }
}

fn first_found(tree: &Host, directories: &[&str], name: &str) -> Option<PathBuf> {
    let mut paths = directories.iter().map(|d| tree.path(d).join(name));
    paths.find(|path| path.exists())
}

/// Some packages name a library by its path on the host. The loader finds it by its name alone.
fn without_library_directories(text: &str) -> String {
    let pieces = text.split('"').map(|piece| match piece.rsplit_once('/') {
        Some((_, name)) if piece.starts_with('/') && name.contains(".so") => name,
        _ => piece,
    });
    pieces.collect::<Vec<_>>().join("\"")
}
