//! Finds the spec files that a user cannot have changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The specs that only root can have written, those that rank lowest first.
pub fn trusted_specs(directories: &[PathBuf]) -> Vec<PathBuf> {
    let is_roots = |path: &Path| {
        let metadata = path.metadata();
        metadata.is_ok_and(|m| m.uid() == 0 && m.mode() & 0o022 == 0)
    };
    let is_spec = |path: &Path| path.extension().is_some_and(|e| e == "json" || e == "yaml");
    let mut specs = Vec::new();
    for directory in directories.iter().filter(|directory| is_roots(directory)) {
        let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| is_spec(path) && is_roots(path));
        paths.sort();
        specs.append(&mut paths);
    }
    specs
}
