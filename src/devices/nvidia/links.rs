//! Links to the driver's libraries in the image's own library directories.
//!
//! `LD_LIBRARY_PATH` and a program's run path outrank the loader's cache. An image that was saved
//! under NVIDIA's container tools has an empty file for each library there, on which the loader fails.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::capabilities::Capabilities;
use crate::devices::injection::Injection;
use crate::devices::loader::{self, Elf, Library, Machine};
use crate::runtime::root::Root;

/// Libraries that programs are linked against, which also get their name without a version.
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

/// Makes each name lead to the library that ranks first, which may be the image's own.
pub fn add(injection: &mut Injection, capabilities: Capabilities) {
    add_unversioned_names(injection);
    let root = injection.root;
    let system = loader::system_directory(root);
    let directories = loader::usual_directories(Machine::NATIVE).into_iter();
    let directories = directories.chain(loader::usual_directories(Machine::X86));
    let mut others: BTreeSet<PathBuf> = directories.filter_map(|d| root.canonicalize(d)).collect();
    others.remove(&root.canonicalize(&system).unwrap_or_default());

    let mut libraries = injection.libraries.clone();
    let mut seen = BTreeSet::new();
    libraries.retain(|l| l.machine == Machine::NATIVE && seen.insert(l.name.clone()));
    for library in &libraries {
        injection.redirect_links(&library.name, &library.path());
        let found = others.iter().map(|directory| directory.join(&library.name));
        let competing = found.filter(|path| ends_loader_search(root, path));
        for path in competing.chain([system.join(&library.name)]) {
            injection.link_unless_mounted(&path, library.path());
        }
    }
    if capabilities.intersects(Capabilities::RENDERING | Capabilities::VIDEO) {
        for (name, alias) in PLUGINS {
            if let Some(library) = libraries.iter().find(|library| library.name == name) {
                injection.link_unless_mounted(&system.join(alias), library.path());
            }
        }
    }
}

fn add_unversioned_names(injection: &mut Injection) {
    for name in PUBLIC_LIBRARIES {
        let is_it = |library: &Library| library.name == name && library.machine == Machine::NATIVE;
        if let Some(position) = injection.libraries.iter().position(is_it) {
            let alias = Library {
                name: name.trim_end_matches(".1").to_owned(),
                ..injection.libraries[position].clone()
            };
            injection.link(alias.path(), name);
            injection.libraries.insert(position, alias);
        }
    }
}

/// The loader searches on only if `path` is missing or is for another machine.
fn ends_loader_search(root: &Root, path: &Path) -> bool {
    let file = root.open_file(path).ok().flatten();
    file.is_some_and(|file| Elf::open(file).is_none_or(|elf| elf.machine == Machine::NATIVE))
}
