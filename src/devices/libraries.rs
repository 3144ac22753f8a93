//! Libraries of the host that a job asks for, such as a site's libfabric or NCCL plugin.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::injection::{Injection, READ_ONLY};
use super::loader::{Elf, Library};
use crate::runtime::plan::STEP_DIRECTORY;

/// Each takes a mount, and so many mean a directory such as `/usr/lib`.
const MAX_LIBRARIES: usize = 256;

/// Where the container has them.
pub(crate) fn directory() -> PathBuf {
    Path::new(STEP_DIRECTORY).join("libraries")
}

/// Each path is a library, or a directory of them. Of two with one name, the later wins.
pub(super) fn add(injection: &mut Injection, paths: &[PathBuf]) -> Result<()> {
    let mut taken = BTreeSet::new();
    for path in paths.iter().rev() {
        let found = libraries_at(path);
        for (file, elf) in found.with_context(|| format!("cannot add the library {path:?}"))? {
            // Programs ask for the soname, and for the file's own name if they load it as a plugin.
            let own_name = file.file_name().and_then(|name| name.to_str());
            let names = own_name.map(str::to_owned).into_iter().chain(elf.soname());
            for name in names.filter(|name| taken.insert(name.clone())) {
                let library = Library {
                    name,
                    directory: directory(),
                    machine: elf.machine,
                };
                injection.bind(&file, &library.path(), READ_ONLY);
                injection.libraries.push(library);
            }
        }
    }
    Ok(())
}

fn libraries_at(path: &Path) -> Result<Vec<(PathBuf, Elf)>> {
    if !path.metadata()?.is_dir() {
        let elf = open(path)?.context("it is not a shared library")?;
        return Ok(vec![(path.to_owned(), elf)]);
    }
    let is_library = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".so") || name.contains(".so.")
    };
    let files = path.read_dir()?.flatten().map(|entry| entry.path());
    let files = BTreeSet::from_iter(files.filter(is_library));
    ensure!(
        files.len() <= MAX_LIBRARIES,
        "the directory has more than {MAX_LIBRARIES} libraries: name the files that are needed"
    );
    // A directory may well have dangling links and linker scripts.
    let opened = |file: PathBuf| open(&file).ok()?.map(|elf| (file, elf));
    let found = Vec::from_iter(files.into_iter().filter_map(opened));
    ensure!(!found.is_empty(), "the directory has no shared library");
    Ok(found)
}

fn open(path: &Path) -> io::Result<Option<Elf>> {
    let file = path.is_file().then(|| File::open(path)).transpose()?;
    Ok(file.and_then(Elf::open))
}
