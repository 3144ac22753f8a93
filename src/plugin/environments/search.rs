//! Finds an environment file by its name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::environment::Environment;
use crate::plugin::options::check_text;

const SITE_DIRECTORY: &str = "/etc/pyxis/environments";
const EXTENSION: &str = "toml";

pub(crate) struct Search {
    /// The first that has a name counts.
    pub directories: Vec<PathBuf>,
    /// What relative paths start from.
    start: PathBuf,
    home: Option<PathBuf>,
}

impl Search {
    pub fn new(variables: &Environment, start: &Path) -> Self {
        let home = variables.path("HOME").map(Path::to_owned);
        let mut directories = match variables.get("EDF_PATH").filter(|list| !list.is_empty()) {
            Some(list) => std::env::split_paths(list)
                .filter(|directory| !directory.as_os_str().is_empty())
                .map(|directory| start.join(directory))
                .collect(),
            None => Vec::from_iter(home.iter().map(|home| home.join(".edf"))),
        };
        directories.push(SITE_DIRECTORY.into());
        Self {
            directories,
            start: start.to_owned(),
            home,
        }
    }

    pub fn find(&self, name: &OsStr) -> Result<PathBuf> {
        check_text(name)?;
        let candidates = self.candidates(Path::new(name));
        // A file that cannot be reached must not give way to another of its name.
        let is_there = |path: &&PathBuf| {
            let absent = [ErrorKind::NotFound, ErrorKind::NotADirectory];
            !path.metadata().is_err_and(|e| absent.contains(&e.kind()))
        };
        candidates.iter().find(is_there).cloned().with_context(|| {
            let sought = Vec::from_iter(candidates.iter().map(|path| format!("{path:?}")));
            format!(
                "there is no environment {name:?}: it was sought at {}; `pyxis environment` lists the names",
                sought.join(", ")
            )
        })
    }

    fn candidates(&self, name: &Path) -> Vec<PathBuf> {
        // No shell expands `~` after `=`, or in an `#SBATCH` line.
        let as_path = match self.home.as_ref().zip(name.strip_prefix("~").ok()) {
            Some((home, rest)) => home.join(rest),
            None => self.start.join(name).components().collect(),
        };
        let under = |file: PathBuf| self.directories.iter().map(move |one| one.join(&file));
        if name.as_os_str().as_bytes().contains(&b'/') {
            vec![as_path]
        } else if name.extension().is_some_and(|given| given == EXTENSION) {
            [as_path].into_iter().chain(under(name.into())).collect()
        } else {
            let file = [name.as_os_str(), EXTENSION.as_ref()].join(".".as_ref());
            under(file.into()).collect()
        }
    }

    /// Each name, with the file that it stands for.
    pub fn list(&self) -> BTreeMap<OsString, PathBuf> {
        let entries = self.directories.iter().rev().flat_map(std::fs::read_dir);
        let paths = entries.flatten().flatten().map(|entry| entry.path());
        let named = |path: PathBuf| {
            (path.extension()? == EXTENSION && path.is_file()).then_some(())?;
            Some((path.file_stem()?.to_owned(), path))
        };
        paths.filter_map(named).collect()
    }
}
