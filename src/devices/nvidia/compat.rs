//! CUDA forward compatibility: an image's own, newer `libcuda` on the host's older kernel module.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::FileType;
use serde::Deserialize;

use super::paths::directory;
use super::version::Version;
use crate::devices::injection::Injection;
use crate::devices::loader::{Elf, Library, Machine};
use crate::runtime::root::{Last, Root};

/// Where NVIDIA's package installs the libraries.
const PACKAGE_DIRECTORY: &str = "/usr/local/cuda/compat";
/// Where NGC's images keep them. If they suit the node, a script that bash runs at its start makes
/// [`NGC_LINK`], which is in `LD_LIBRARY_PATH`.
const NGC_DIRECTORY: &str = "/usr/local/cuda/compat/lib.real";
const NGC_LINK: &str = "/usr/local/cuda/compat/lib";

const NOTE_SECTION: &str = ".note.cuda.fwd_compatibility";
/// On these GPUs the libraries fail with CUDA's error 804.
const CONSUMER_BRANDS: [&str; 2] = ["GeForce", "TITAN"];
/// NVIDIA's package has about ten.
const MAX_LIBRARIES: usize = 64;

/// NVIDIA's own reader ignores the case of the keys, and spells them as the aliases do.
#[derive(Deserialize)]
struct Note {
    /// The branches of the kernel module that the library works with.
    #[serde(rename = "driver", alias = "Driver")]
    branches: Vec<u32>,
    #[serde(rename = "CUDA version", alias = "CUDA Version")]
    cuda: Option<String>,
}

/// The libraries that an image has for forward compatibility.
pub struct Compat {
    directory: PathBuf,
    libcuda: String,
    version: Version,
    /// Older libraries have no such ELF note.
    note: Option<serde_json::Result<Note>>,
}

impl Compat {
    /// The image's libraries, if they are newer than `driver`. Those in the package's directory
    /// count only `with_package`, since a CDI spec decides about them.
    pub fn find(root: &Root, driver: &Version, with_package: bool) -> Option<Self> {
        let package = with_package.then_some(PACKAGE_DIRECTORY);
        let directories = [NGC_DIRECTORY].into_iter().chain(package);
        let mut found = directories.filter_map(|directory| Self::read(root, directory.as_ref()));
        found.find(|compat| match compat.note {
            Some(_) => compat.version.compare(driver).is_gt(),
            None => compat.version.branch() > driver.branch(),
        })
    }

    fn read(root: &Root, directory: &Path) -> Option<Self> {
        let versioned = |name: String| Some((Version::of_file(&name, "libcuda")?, name));
        let candidates: Vec<_> = names(root, directory).filter_map(versioned).collect();
        let [(version, libcuda)] = <[_; 1]>::try_from(candidates).ok()?;
        let note = open(root, &directory.join(&libcuda))?.note(NOTE_SECTION);
        let parse = |bytes: Vec<u8>| {
            serde_json::from_slice(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
        };
        Some(Self {
            directory: directory.to_owned(),
            libcuda,
            version,
            note: note.map(parse),
        })
    }

    /// The newest CUDA that the libraries support, if that is known.
    pub fn cuda(&self) -> Option<Version> {
        let noted = self.note.iter().flatten().find_map(|n| n.cuda.as_deref());
        (noted.and_then(Version::parse)).or_else(|| self.version.cuda())
    }

    /// Fails if the libraries would not work with the kernel module `driver`, or with GPUs of `models`.
    pub fn check(&self, driver: &Version, models: &[&str]) -> Result<()> {
        let subject = match self.cuda() {
            Some(cuda) => format!("the image's libcuda for CUDA {cuda}"),
            None => format!("the image's {}", self.libcuda),
        };
        let is_consumer = |model: &&&str| CONSUMER_BRANDS.iter().any(|b| model.contains(b));
        if let Some(model) = models.iter().find(is_consumer) {
            bail!("{subject} does not work on an {model}");
        }
        if let Some(note) = &self.note {
            let note = note.as_ref().ok();
            let Note { branches, .. } =
                note.with_context(|| format!("{subject} does not say which drivers it suits"))?;
            ensure!(
                branches.contains(&driver.branch()),
                "{subject} does not work with driver {driver}, only with the branches {branches:?}"
            );
        }
        Ok(())
    }

    /// Ranks the libraries above the host's. Nothing is mounted from the image.
    pub fn prefer(&self, injection: &mut Injection) {
        let root = injection.root;
        let mut libraries: Vec<Library> = Vec::new();
        let others = names(root, &self.directory).filter(|name| name.contains(".so."));
        let files = [self.libcuda.clone()].into_iter().chain(others);
        for path in files.take(MAX_LIBRARIES).map(|f| self.directory.join(f)) {
            let Some(name) = open(root, &path).and_then(|elf| elf.soname()) else {
                continue;
            };
            let library = Library {
                name,
                directory: directory("compat"),
                machine: Machine::NATIVE,
            };
            if !libraries.contains(&library) {
                injection.link(library.path(), path);
                libraries.push(library);
            }
        }
        injection.libraries.splice(..0, libraries);
    }
}

/// An NGC image that was saved on another node may have its link. This makes the link lead to the
/// libraries only in a step that uses them.
pub fn correct_ngc_link(injection: &mut Injection) {
    let link = injection.root.locate(NGC_LINK.as_ref(), Last::Keep);
    if link.is_ok_and(|place| place.kind() == Some(FileType::Symlink))
        && injection.root.kind(NGC_DIRECTORY).is_some()
    {
        injection.link(NGC_LINK, directory("compat"));
    }
}

fn names(root: &Root, directory: &Path) -> impl Iterator<Item = String> {
    let names = root.list(directory).unwrap_or_default().into_iter();
    names.filter_map(|name| name.into_string().ok())
}

fn open(root: &Root, path: &Path) -> Option<Elf> {
    Elf::open(root.open_file(path).ok()??).filter(|elf| elf.machine == Machine::NATIVE)
}
