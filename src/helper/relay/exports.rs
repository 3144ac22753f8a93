//! Carries what a containerised script has exported through the host's srun to that one's tasks.
//!
//! The host's command must not run with the image's `PATH`, `LD_*` and `HOME`, so those travel under
//! other names.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::environment::{Change, Environment};

/// The names that the script has set, joined by colons.
const NAMES: &str = "PYXIS_EXPORTED";
/// Its name gets it past any `--export`.
const DIRECTORY: &str = "SLURM_PYXIS_PWD";
/// Before a name, for the value that the script started with.
const BASE: &str = "PYXIS_EXPORTED_BASE_";
const SEARCH_PATHS: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];

/// Whether a shell sets this variable by itself.
pub fn is_shell_state(name: &OsStr) -> bool {
    ["_", "SHLVL", "PWD", "OLDPWD"]
        .iter()
        .any(|known| name == *known)
}

fn is_withheld(name: &OsStr) -> bool {
    name == "PATH" || name == "HOME" || name.as_bytes().starts_with(b"LD_")
}

fn escaped_name(name: &OsStr) -> OsString {
    [NAMES.as_ref(), name].join("_".as_ref())
}

fn names(variables: &Environment) -> BTreeSet<OsString> {
    let list = variables.get(NAMES).unwrap_or_default().as_bytes();
    let names = list.split(|&b| b == b':').filter(|name| !name.is_empty());
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}

/// The variables of a host command: the job's, with the script's changes since `inside`.
pub(super) fn for_host(
    outside: &Environment,
    inside: &Environment,
    caller: &Environment,
    directory: &Path,
) -> Environment {
    let (mut host, mut exported) = (outside.clone(), names(outside));
    for change in inside.changes_to(caller) {
        match change {
            Change::Set(name, _) | Change::Unset(name) if is_shell_state(&name) => {}
            Change::Set(name, value) => {
                if SEARCH_PATHS.iter().any(|known| name == *known) {
                    let base = inside.get(&name).unwrap_or_default();
                    host.set([BASE.as_ref(), &*name].join("".as_ref()), base);
                }
                host.set(
                    if is_withheld(&name) {
                        escaped_name(&name)
                    } else {
                        name.clone()
                    },
                    value,
                );
                exported.insert(name);
            }
            Change::Unset(name) => {
                exported.remove(&name);
                // Under `env -i` too, a step inherits its container.
                if !is_withheld(&name) && !name.as_bytes().starts_with(b"SLURM_PYXIS_") {
                    host.remove(name);
                }
            }
        }
    }
    host.set(NAMES, Vec::from_iter(exported).join(":".as_ref()));
    host.set(DIRECTORY, directory);
    host
}

/// What a script has passed to the step that it starts.
#[derive(Debug, Default)]
pub struct Exports {
    pub variables: Environment,
    pub search_paths: Vec<SearchPath>,
    pub directory: Option<PathBuf>,
}

/// A list of directories that a script has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchPath {
    pub name: &'static str,
    before: String,
    after: String,
}

impl SearchPath {
    /// The same change, made to the list that another image has.
    pub fn applied_to(&self, other: Option<&str>) -> String {
        match other {
            Some(other) if !self.before.is_empty() => self.after.replacen(&self.before, other, 1),
            Some(other) => format!("{}:{other}", self.after.trim_end_matches(':')),
            None => self.after.clone(),
        }
    }
}

impl Exports {
    pub fn of(job: &Environment) -> Self {
        let value = |name: OsString| {
            let value = job.get(if is_withheld(&name) {
                escaped_name(&name)
            } else {
                name.clone()
            })?;
            Some((name, value.to_owned()))
        };
        let mut variables: Environment = names(job).into_iter().filter_map(value).collect();
        let search_path = |name: &'static str| {
            let before = job.text(&format!("{BASE}{name}"))?.to_owned();
            let after = variables.text(name)?.to_owned();
            variables.remove(name);
            Some(SearchPath {
                name,
                before,
                after,
            })
        };
        Self {
            search_paths: SEARCH_PATHS.into_iter().filter_map(search_path).collect(),
            variables,
            directory: job.path(DIRECTORY).map(Path::to_owned),
        }
    }

    pub fn is_internal(name: &OsStr) -> bool {
        name.as_bytes().starts_with(NAMES.as_bytes()) || name == DIRECTORY
    }
}

/// A prolog runs with the host's `PATH`. Where it exports that with additions, they go to the
/// container's.
pub(super) fn with_container_path(
    printed: &[u8],
    host: &Environment,
    inner: &Environment,
) -> Vec<u8> {
    let line = |line: &[u8]| {
        let value = str::from_utf8(line.strip_prefix(b"export PATH=")?).ok()?;
        let value = value.replacen(host.text("PATH")?, inner.text("PATH")?, 1);
        Some(format!("export PATH={value}").into_bytes())
    };
    let lines = printed.split_inclusive(|&b| b == b'\n');
    lines
        .flat_map(|text| line(text).unwrap_or_else(|| text.to_vec()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> Environment {
        Environment::from_entries(text.split(' ').map(str::as_bytes))
    }

    #[test]
    fn the_host_gets_the_scripts_changes_but_not_its_search_paths() {
        let outside = variables("PATH=/host GONE=1");
        let inside = variables("PATH=/image GONE=1 RANK=0 LD_PRELOAD=image.so");
        let caller = variables("PATH=/venv:/image RANK=0 LD_PRELOAD=image.so NEW=2 SHLVL=1");
        let host = for_host(&outside, &inside, &caller, Path::new("/work"));
        let expected = "PATH=/host NEW=2 PYXIS_EXPORTED=NEW:PATH PYXIS_EXPORTED_PATH=/venv:/image \
                        PYXIS_EXPORTED_BASE_PATH=/image SLURM_PYXIS_PWD=/work";
        assert_eq!(host, variables(expected));
        let exports = Exports::of(&host);
        assert_eq!(exports.variables, variables("NEW=2"));
        assert_eq!(
            exports.search_paths[0].applied_to(Some("/other")),
            "/venv:/other"
        );
    }
}
