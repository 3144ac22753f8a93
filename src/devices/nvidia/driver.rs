//! Finds the files of the driver that the host's kernel has loaded.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::capabilities::Capabilities;
use super::procfs;
use super::version::Version;
use crate::devices::host::Host;
use crate::devices::loader::{self, Cache, Elf, Machine};

/// A driver has at least one of these.
pub const MAIN_LIBRARIES: [&str; 2] = ["libcuda", "libnvidia-ml"];
/// Libraries whose versions are not the driver's.
const OWN_VERSIONS: [&str; 3] = ["libnvidia-egl-", "libnvidia-nvvm70.", "libnvidia-api."];
/// Where cloud machines and Kubernetes put the driver, often without telling the loader's cache.
const CLOUD_DIRECTORY: &str = "/usr/local/nvidia/lib64";
const SYSFS_VERSION: &str = "/sys/module/nvidia/version";

pub struct Driver {
    pub version: Version,
    /// The tree that it is installed in.
    pub tree: Host,
    pub libraries: Vec<DriverLibrary>,
}

pub struct DriverLibrary {
    /// Where this process finds it.
    pub source: PathBuf,
    pub file_name: String,
    pub soname: String,
    pub machine: Machine,
}

/// The version of the kernel module.
pub fn loaded_version(host: &Host) -> Result<Version> {
    let in_procfs = format!("{}/version", procfs::DIRECTORY);
    let version = [&in_procfs, SYSFS_VERSION].into_iter().find_map(|path| {
        let text = host.read(path).ok()?;
        let words = text.lines().next()?.split_whitespace();
        words.filter(|w| w.contains('.')).find_map(Version::parse)
    });
    version.with_context(|| {
        format!(
            "neither {in_procfs} nor {SYSFS_VERSION} gives the version of NVIDIA's kernel module: \
             load it with `modprobe nvidia`"
        )
    })
}

impl Driver {
    /// The driver under `root`, with those of its libraries that `capabilities` need.
    pub fn find(host: &Host, root: &Path, capabilities: Capabilities) -> Result<Self> {
        let mut driver = Self {
            version: loaded_version(host)?,
            tree: Host::at(host.path(root)),
            libraries: Vec::new(),
        };
        let directories = driver.library_directories(capabilities);
        let files = driver.library_files(&directories);
        let wanted = MAIN_LIBRARIES.map(|stem| format!("{stem}.so.{}", driver.version));
        ensure!(
            files.iter().any(|(name, _)| wanted.contains(name)),
            "the kernel module is version {}, but there is no {} in {} or in {}: install that \
             version's libraries, or set `driver_root` under [devices] in pyxis.toml",
            driver.version,
            wanted.join(" or "),
            (directories.iter())
                .map(|directory| Host::at(root).path(directory).display().to_string())
                .collect::<Vec<_>>()
                .join(", "),
            Host::at(root).path(loader::CACHE).display(),
        );
        for (file_name, source) in files {
            let stem = file_name.split(".so").next().unwrap_or_default();
            if capabilities.intersects(Capabilities::of_library(stem)) {
                driver.add(file_name, source, capabilities);
            }
        }
        Ok(driver)
    }

    fn library_directories(&self, capabilities: Capabilities) -> Vec<PathBuf> {
        let mut directories = loader::usual_directories(Machine::NATIVE);
        if capabilities.contains(Capabilities::COMPAT32) {
            let more = loader::usual_directories(Machine::X86).into_iter();
            directories.extend(Vec::from_iter(more.filter(|d| !directories.contains(d))));
        }
        directories.push(CLOUD_DIRECTORY.into());

        let cache = std::fs::read(self.tree.path(loader::CACHE)).ok();
        let cache = cache.and_then(|f| Cache::parse(&f)).unwrap_or_default();
        for stem in MAIN_LIBRARIES {
            let link = cache.find(&format!("{stem}.so.1"), Machine::NATIVE.cache_flags());
            let file = link.map(|link| self.tree.resolve(OsStr::from_bytes(link).as_ref()));
            let directory = file.as_deref().and_then(Path::parent).map(Path::to_owned);
            directories.extend(directory.filter(|directory| !directories.contains(directory)));
        }
        directories
    }

    /// The names and paths of the driver's libraries. A list of names would age with each release.
    fn library_files(&self, directories: &[PathBuf]) -> Vec<(String, PathBuf)> {
        let suffix = format!(".so.{}", self.version);
        let mut visited = Vec::new();
        let mut files = Vec::new();
        for directory in directories
            .iter()
            .flat_map(|d| [d.clone(), d.join("vdpau")])
        {
            let path = self.tree.path(&directory);
            match path.metadata().map(|found| (found.dev(), found.ino())) {
                Ok(identity) if !visited.contains(&identity) => visited.push(identity),
                _ => continue,
            }
            let is_drivers = |name: &String| {
                let has_own_version = OWN_VERSIONS.iter().any(|start| name.starts_with(start));
                name.ends_with(&suffix) || has_own_version && !path.join(name).is_symlink()
            };
            let mut names: Vec<String> = self.tree.names(&directory).filter(is_drivers).collect();
            // Of two versions with one soname, the later is kept.
            names.sort_by(|a, b| b.cmp(a));
            files.extend(names.iter().map(|name| (name.clone(), path.join(name))));
        }
        files
    }

    fn add(&mut self, file_name: String, source: PathBuf, capabilities: Capabilities) {
        let Some(elf) = File::open(&source).ok().and_then(Elf::open) else {
            return;
        };
        let machine = elf.machine;
        let soname = elf.soname().unwrap_or_else(|| file_name.clone());
        let is_wanted = machine == Machine::NATIVE
            || machine == Machine::X86 && capabilities.contains(Capabilities::COMPAT32);
        let mut known = self.libraries.iter();
        if is_wanted && !known.any(|other| other.soname == soname && other.machine == machine) {
            self.libraries.push(DriverLibrary {
                source,
                file_name,
                soname,
                machine,
            });
        }
    }
}
