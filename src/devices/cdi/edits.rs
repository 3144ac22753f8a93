//! Turns a spec's edits into operations. NVIDIA's hooks are done here, and no hook is run.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;
use tracing::warn;

use super::spec::{Device, Edits, Hook, Spec, SpecMount};
use crate::devices::host::Host;
use crate::devices::injection::{Injection, step_path};
use crate::devices::loader::{Elf, Library};
use crate::devices::nvidia::{self, DriverFiles, Version};
use crate::devices::variables::is_selection_variable;
use crate::environment::Change;
use crate::runtime::plan::{FileSystem, Mount};

/// Hooks whose work is done with the rest of NVIDIA's driver, or is not needed.
const DONE_ELSEWHERE: [&str; 4] = [
    "enable-cuda-compat",
    "disable-device-node-modification",
    "update-application-profile",
    "chmod",
];

/// The names of the sockets and directories that come and go with NVIDIA's daemons.
const DAEMON_FILES: [&str; 2] = ["socket", "nvidia-mps"];

/// The edits for some devices: those of their specs, then their own.
pub struct DeviceEdits<'a>(Vec<&'a Edits>);

impl<'a> DeviceEdits<'a> {
    pub fn new(devices: &[(&'a Spec, &'a Device)]) -> Self {
        let shared = devices.iter().map(|(spec, _)| &spec.container_edits);
        let own = devices.iter().map(|(_, device)| &device.container_edits);
        let mut all: Vec<&Edits> = Vec::new();
        for edits in shared.chain(own) {
            if !all.iter().any(|known| std::ptr::eq(*known, edits)) {
                all.push(edits);
            }
        }
        Self(all)
    }

    fn mounts(&self) -> impl Iterator<Item = &'a SpecMount> {
        self.0.iter().flat_map(|edits| &edits.mounts)
    }

    fn hooks(&self) -> impl Iterator<Item = &'a Hook> {
        self.0.iter().flat_map(|edits| &edits.hooks)
    }

    /// The version of the NVIDIA driver that the edits mount.
    fn driver_version(&self) -> Option<Version> {
        let mut names = (self.mounts()).filter_map(|mount| mount.host_path.file_name()?.to_str());
        names.find_map(|name| {
            let mut stems = nvidia::MAIN_LIBRARIES.into_iter();
            stems.find_map(|stem| Version::of_file(name, stem))
        })
    }

    /// The reason why the spec is out of date, if the host has changed since it was written.
    pub fn staleness(&self, host: &Host) -> Option<String> {
        if let Some(written) = self.driver_version()
            && let Ok(loaded) = nvidia::loaded_version(host)
            && written.compare(&loaded).is_ne()
        {
            return Some(format!(
                "it is for driver {written}, and {loaded} is loaded"
            ));
        }
        let is_lasting = |m: &&SpecMount| !DAEMON_FILES.iter().any(|f| m.host_path.ends_with(f));
        let mut binds = self.mounts().filter(|m| !m.is_tmpfs()).filter(is_lasting);
        let missing = binds.find(|mount| !host.has(&mount.host_path))?;
        Some(format!("{} does not exist", missing.host_path.display()))
    }

    pub fn nvidia_files(&self) -> DriverFiles {
        let compat = (self.hooks()).any(|hook| hook.nvidia_name() == Some("enable-cuda-compat"));
        match self.driver_version() {
            Some(_) => DriverFiles::Spec { compat },
            None => DriverFiles::Search,
        }
    }

    /// Only nodes that pass `is_allowed` are added, so a spec cannot widen an allocation.
    pub fn apply(
        &self,
        injection: &mut Injection,
        host: &Host,
        is_allowed: impl Fn(&Path) -> bool,
    ) {
        for node in self.0.iter().flat_map(|edits| &edits.device_nodes) {
            let source = node.source();
            if !is_allowed(source) || !host.has(source) {
                continue;
            } else if source == node.path {
                injection.nodes.insert(source.to_owned());
            } else {
                injection.bind(&host.path(source), &node.path, MountFlags::NOSUID);
            }
        }
        let variables = self.0.iter().flat_map(|edits| &edits.env);
        for (name, value) in variables.filter_map(|entry| entry.split_once('=')) {
            if !is_selection_variable(name.as_ref()) {
                injection.environment.push(Change::set(name, value));
            }
        }
        let mut mounted: Vec<&SpecMount> = Vec::new();
        for mount in self.mounts() {
            if !mounted.contains(&mount) {
                add_mount(injection, host, mount);
                mounted.push(mount);
            }
        }
        let mut links = Vec::new();
        for hook in self.hooks() {
            match hook.nvidia_name() {
                Some("create-symlinks") => links.extend(hook.values("--link")),
                Some("update-ldcache") => {
                    let folders: Vec<&Path> = hook.values("--folder").map(Path::new).collect();
                    for mount in &mounted {
                        add_libraries(injection, host, mount, &folders);
                    }
                }
                Some(name) if DONE_ELSEWHERE.contains(&name) => {}
                name => warn!(
                    "not running the CDI hook {}",
                    name.map_or(hook.path.to_string_lossy(), Into::into)
                ),
            }
        }
        for (target, path) in links.iter().filter_map(|link| link.split_once("::")) {
            injection.link(path, target);
            add_alias(injection, target, path.as_ref());
        }
    }
}

/// `ldconfig` also lists a link such as `libcuda.so` that leads to a library beside it.
fn add_alias(injection: &mut Injection, target: &str, path: &Path) {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else {
        return;
    };
    let mut libraries = injection.libraries.iter();
    if let Some(library) = libraries.find(|l| l.name == target && l.directory == step_path(folder))
    {
        let alias = Library {
            name: name.to_string_lossy().into_owned(),
            ..library.clone()
        };
        injection.link(alias.path(), target);
        injection.libraries.push(alias);
    }
}

fn add_mount(injection: &mut Injection, host: &Host, mount: &SpecMount) {
    let flag = |option: &String| match option.as_str() {
        "ro" => MountFlags::RDONLY,
        "nosuid" => MountFlags::NOSUID,
        "nodev" => MountFlags::NODEV,
        "noexec" => MountFlags::NOEXEC,
        _ => MountFlags::empty(),
    };
    let flags: MountFlags = mount.options.iter().map(flag).collect();
    let (source, path) = (host.path(&mount.host_path), &mount.container_path);
    if mount.is_tmpfs() {
        let options = mount.options.iter().filter(|option| option.contains('='));
        let options = Vec::from_iter(options.map(String::as_str)).join(",");
        let tmpfs = Mount::file_system(FileSystem::Tmpfs, path, &options);
        injection.operations.push(tmpfs.with(flags).into());
    } else if let Ok(found) = source.metadata() {
        match found.is_dir() {
            true => injection.bind(&source, path, flags),
            false => injection.share(&source, path, flags),
        }
    }
}

/// Does what `ldconfig` would for the libraries of one mount: a file, or the `folders` in a directory.
fn add_libraries(injection: &mut Injection, host: &Host, mount: &SpecMount, folders: &[&Path]) {
    let path = &mount.container_path;
    if let Some((folder, file)) = path.parent().zip(path.file_name())
        && let Some(library) = library(host, &mount.host_path, step_path(folder))
    {
        if file != library.name.as_str() {
            injection.link(library.path(), file);
            injection.link(folder.join(&library.name), library.path());
        }
        injection.libraries.push(library);
    }
    for folder in folders {
        let Ok(inside) = folder.strip_prefix(path) else {
            continue;
        };
        let source = mount.host_path.join(inside);
        for file in host.names(&source) {
            let library = library(host, &source.join(&file), step_path(folder));
            if let Some(library) = library.filter(|l| !injection.libraries.contains(l)) {
                injection.link(library.path(), folder.join(file));
                injection.libraries.push(library);
            }
        }
    }
}

fn library(host: &Host, source: &Path, directory: PathBuf) -> Option<Library> {
    let name = source.file_name()?.to_str()?;
    if !name.starts_with("lib") || !name.contains(".so") {
        return None;
    }
    let elf = Elf::open(File::open(host.path(source)).ok()?)?;
    Some(Library {
        name: elf.soname()?,
        directory,
        machine: elf.machine,
    })
}
