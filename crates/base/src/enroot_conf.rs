//! The syntax of Enroot's files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::environment::Environment;

pub const SITE_DIRECTORY: &str = "/etc/enroot";

/// The values of `enroot.conf` and `enroot.conf.d` in `directory`, unexpanded.
pub fn values(directory: &Path) -> Result<Environment> {
    let mut values = Environment::default();
    let extra = files(&directory.join("enroot.conf.d"), "conf")?;
    for path in [directory.join("enroot.conf")].into_iter().chain(extra) {
        values.extend(lines(&read(&path)?).filter_map(|(_, line)| setting(line)));
    }
    Ok(values)
}

/// The text of a file; empty if there is none.
pub fn read(path: &Path) -> Result<String> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(e) => Err(e).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// The lines that are neither blank nor comments, trimmed, with their numbers.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn setting(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once(|c: char| c == '=' || c.is_whitespace())?;
    let value = value.trim_start().trim_start_matches('=');
    let value = value.split(" #").next()?.split("\t#").next()?;
    Some((name, value.trim().trim_matches(['"', '\''])))
}

/// The files in `directory` with this extension, in name order.
pub fn files(directory: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let entries = match std::fs::read_dir(directory) {
        Err(e) if matches!(e.kind(), NotFound | NotADirectory | PermissionDenied) => {
            return Ok(Vec::new());
        }
        other => other.with_context(|| format!("cannot read {}", directory.display()))?,
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|e| e == extension) && path.is_file());
    paths.sort();
    Ok(paths)
}
