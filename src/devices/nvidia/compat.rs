//! CUDA forward compatibility: an image's own, newer `libcuda` on the host's older kernel module.

use std::path::Path;

use serde::Deserialize;

use super::directory;
use super::version::Version;
use crate::devices::injection::Injection;
use crate::devices::loader::{Elf, Library, Machine};

const IMAGE_DIRECTORY: &str = "/usr/local/cuda/compat";
const NOTE_OWNER: &str = "NVIDIA Corporation";
/// NVIDIA's package has about ten.
const MAX_LIBRARIES: usize = 64;

#[derive(Deserialize)]
struct Note {
    /// The branches of the kernel module that the library works with.
    #[serde(rename = "Driver")]
    branches: Vec<u32>,
}

/// Ranks the image's libraries above the host's if they suit `driver`, and returns their version.
/// Nothing is mounted from the image.
pub fn adopt(injection: &mut Injection, driver: &Version) -> Option<Version> {
    let root = injection.root;
    let path = |name: &str| Path::new(IMAGE_DIRECTORY).join(name);
    let open = |name: &str| {
        let elf = Elf::open(root.open_file(path(name)).ok()??);
        elf.filter(|elf| elf.machine == Machine::NATIVE)
    };
    let names = root.list(IMAGE_DIRECTORY).ok()?;
    let names = names.iter().filter_map(|name| name.to_str());
    let versioned = |name| Some((name, Version::of_file(name, "libcuda")?));
    let candidates: Vec<_> = names.clone().filter_map(versioned).collect();
    let [(libcuda, version)] = <[_; 1]>::try_from(candidates).ok()?;

    let note = open(libcuda)?.note(NOTE_OWNER).and_then(|bytes| {
        let json = bytes.split(|&byte| byte == 0).next()?;
        serde_json::from_slice::<Note>(json).ok()
    });
    let suits = match note {
        Some(note) => note.branches.contains(&driver.branch()) && version.compare(driver).is_gt(),
        None => version.branch() > driver.branch(),
    };
    if !suits {
        return None;
    }

    let mut libraries: Vec<Library> = Vec::new();
    let others = names.filter(|name| name.contains(".so."));
    for file in [libcuda].into_iter().chain(others).take(MAX_LIBRARIES) {
        let Some(name) = open(file).and_then(|elf| elf.soname()) else {
            continue;
        };
        let library = Library {
            name,
            directory: directory("compat"),
            machine: Machine::NATIVE,
        };
        if !libraries.contains(&library) {
            injection.link(library.path(), path(file));
            libraries.push(library);
        }
    }
    injection.libraries.splice(..0, libraries);
    Some(version)
}
