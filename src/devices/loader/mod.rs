//! Makes an image's dynamic loader find added libraries, with no variable and without `ldconfig`.

mod cache;
mod elf;
mod library;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

pub use self::cache::Cache;
pub use self::elf::{Elf, Machine};
pub use self::library::Library;
use super::injection::Injection;
use crate::runtime::plan::Operation;
use crate::runtime::root::{Last, Root};

pub const CACHE: &str = "/etc/ld.so.cache";
const CONFIGURATION: &str = "/etc/ld.so.conf";
const DROP_IN: &str = "/etc/ld.so.conf.d/00-pyxis.conf";
const MUSL_DEFAULT: &str = "/lib\n/usr/local/lib\n/usr/lib\n";

/// A cache of ten thousand libraries takes about one megabyte.
const MAX_CACHE: u64 = 16 << 20;
const MAX_TEXT: u64 = 1 << 20;

/// Ranks the injection's libraries above the image's own. Of two with one name, the first wins.
///
/// What is in the files already stays, since another step may be running in the container.
pub fn register(injection: &mut Injection) {
    let libraries = std::mem::take(&mut injection.libraries);
    if libraries.is_empty() {
        return;
    }
    update_cache(injection, &libraries);

    let mut directories: Vec<String> = Vec::new();
    for library in &libraries {
        let directory = library.directory.to_string_lossy().into_owned();
        if !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    // These two are for the next `ldconfig`, which every package manager runs.
    prepend(injection, DROP_IN, "", &directories);
    let configuration = text(injection.root, CONFIGURATION).unwrap_or_default();
    let mut lines = configuration.lines();
    if !lines.any(|line| line.starts_with("include") && line.contains("ld.so.conf.d/*")) {
        prepend(
            injection,
            CONFIGURATION,
            "",
            &[format!("include {DROP_IN}")],
        );
    }

    let musl = format!("ld-musl-{}", Machine::NATIVE.name());
    if injection.root.kind(format!("/lib/{musl}.so.1")).is_some() {
        let path = format!("/etc/{musl}.path");
        prepend(injection, &path, MUSL_DEFAULT, &directories);
    }
}

/// Takes what `operations` have added out of a cache that `ldconfig` has written since. Call it
/// while they are in force. Returns the cache's new content, if that differs.
pub fn unregister(root: &Root, operations: &[Operation]) -> Option<Vec<u8>> {
    let place = |path: &Path| Some(root.locate(path, Last::Keep).ok()?.path());
    let (mut links, mut directories) = (Vec::new(), Vec::new());
    for operation in operations {
        match operation {
            Operation::Symlink { path, .. } => links.extend(place(path)),
            Operation::File { path, content, .. } if path == Path::new(DROP_IN) => {
                let lines = String::from_utf8_lossy(content).into_owned();
                directories.extend(lines.lines().filter_map(|line| root.canonicalize(line)));
            }
            _ => {}
        }
    }
    let is_added = |path: PathBuf| {
        links.contains(&path)
            || directories
                .iter()
                .any(|directory| path.starts_with(directory))
    };
    let mut cache = Cache::parse(&root.read(CACHE, MAX_CACHE).ok()??)?;
    let has_changed =
        cache.remove(|path| place(OsStr::from_bytes(path).as_ref()).is_some_and(is_added));
    has_changed.then(|| cache.to_bytes())
}

fn update_cache(injection: &mut Injection, libraries: &[Library]) {
    let file = injection.root.read(CACHE, MAX_CACHE).ok().flatten();
    let mut cache = file.and_then(|f| Cache::parse(&f)).unwrap_or_default();
    let mut has_changed = false;
    for (index, library) in libraries.iter().enumerate() {
        let Library { name, machine, .. } = library;
        let mut earlier = libraries[..index].iter();
        if !earlier.any(|other| other.name == *name && other.machine == *machine) {
            let path = library.path();
            has_changed |= cache.prefer(name, machine.cache_flags(), path.as_os_str().as_bytes());
        }
    }
    if has_changed {
        injection.write(CACHE, cache.to_bytes());
    }
}

/// Puts `lines` at the start of a file, unless it has them all. A missing file means `default`.
fn prepend(injection: &mut Injection, path: &str, default: &str, lines: &[String]) {
    let old = text(injection.root, path).unwrap_or_else(|| default.to_owned());
    if !lines.iter().all(|new| old.lines().any(|line| line == new)) {
        injection.write(path, format!("{}\n{old}", lines.join("\n")));
    }
}

fn text(root: &Root, path: &str) -> Option<String> {
    let bytes = root.read(path, MAX_TEXT).ok()??;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The directory in which the image's linker looks for the system's libraries.
pub fn system_directory(root: &Root) -> PathBuf {
    let debian = format!("/usr/lib/{}-linux-gnu", Machine::NATIVE.name());
    let mut candidates = [&debian, "/usr/lib64"].into_iter();
    let found = candidates.find(|path| root.kind(path) == Some(FileType::Directory));
    Path::new(found.unwrap_or("/usr/lib")).to_owned()
}

/// The directories in which the common distributions keep libraries for `machine`, NVIDIA's included.
pub fn usual_directories(machine: Machine) -> Vec<PathBuf> {
    let debian = format!("lib/{}-linux-gnu", machine.name());
    let plain = match machine {
        Machine::X86 => "lib32",
        _ => "lib64",
    };
    let directories = [
        format!("/usr/{debian}"),
        format!("/usr/{debian}/nvidia/current"),
        format!("/{debian}"),
        format!("/usr/{plain}"),
        format!("/{plain}"),
        "/usr/lib".to_owned(),
        "/lib".to_owned(),
    ];
    directories.map(PathBuf::from).into()
}
