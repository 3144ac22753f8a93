//! Puts the driver's files where a container's programs look for them.

use std::path::{Path, PathBuf};

use super::capabilities::Capabilities;
use super::driver::Driver;
use super::paths::directory;
use crate::devices::host::Host;
use crate::devices::injection::{DATA_ONLY, Injection, READ_ONLY};
use crate::devices::loader::{Library, Machine};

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

impl Driver {
    pub fn add_to(&self, injection: &mut Injection, host: &Host, capabilities: Capabilities) {
        self.add_libraries(injection);
        self.add_firmware(injection, host);
        for (name, _) in PROGRAMS.iter().filter(|p| capabilities.intersects(p.1)) {
            if let Some(source) = self.locate(&PROGRAM_DIRECTORIES, name) {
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
            && let Some(source) = self.locate(&DATA_DIRECTORIES, OPTIX_DATA)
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

    /// Where the programs and data are. A driver that is installed under a prefix of its own has
    /// them beside its library directory.
    fn trees(&self) -> impl Iterator<Item = Host> {
        let library = self.libraries.iter().find(|l| l.machine == Machine::NATIVE);
        let prefix = library.and_then(|library| library.source.ancestors().nth(2));
        [self.tree.clone()].into_iter().chain(prefix.map(Host::at))
    }

    fn locate(&self, directories: &[&str], name: &str) -> Option<PathBuf> {
        (self.trees()).find_map(|tree| first_found(&tree, directories, name))
    }

    fn add_firmware(&self, injection: &mut Injection, host: &Host) {
        let folder = format!("nvidia/{}", self.version);
        let custom = host.read("/sys/module/firmware_class/parameters/path");
        let custom = custom.unwrap_or_default();
        let mut places = vec!["/lib/firmware/updates", "/lib/firmware", "/firmware"];
        places.splice(..0, Some(custom.trim()).filter(|path| !path.is_empty()));
        let found = self.locate(&places, &folder);
        let Some(source) = found.or_else(|| first_found(host, &places, &folder)) else {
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
        let sources = |tree: Host| DATA_DIRECTORIES.map(|data| tree.path(data).join(folder));
        for source in self.trees().flat_map(sources).map(Host::at) {
            for name in source.names("/").filter(|n| n.contains("nvidia")) {
                // The file for 32-bit programs would say the same as the other without its paths.
                if added.contains(&name) || name.contains(".i686.") {
                    continue;
                }
                if let Ok(text) = source.read(&name) {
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
