//! Checks the site's prologs and epilogs that deal with Enroot. It only reads their text.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::cli::doctor::report::{Finding, Topic::Enroot};
use crate::cli::doctor::slurm::Slurm;
use crate::config::enroot::{lines, read};

const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// Those that mention Enroot.
#[derive(Default)]
pub struct SlurmScripts(Vec<Script>);

struct Script {
    path: PathBuf,
    text: String,
    is_prolog: bool,
}

impl SlurmScripts {
    pub fn read(slurm: &Slurm) -> Self {
        let mut scripts = Vec::new();
        for kind in ["prolog", "epilog"] {
            for path in paths(slurm, kind) {
                let is_small = path
                    .metadata()
                    .is_ok_and(|f| f.is_file() && f.len() < MAX_SCRIPT_BYTES);
                let text = is_small.then(|| read(&path).ok()).flatten();
                let text = text.filter(|text| text.to_lowercase().contains("enroot"));
                scripts.extend(text.map(|text| Script {
                    path,
                    text,
                    is_prolog: kind == "prolog",
                }));
            }
        }
        Self(scripts)
    }

    /// Whether a prolog seems to make the users' directories.
    pub fn make_directories(&self) -> bool {
        let makes = |script: &Script| {
            ["mkdir", "install"]
                .iter()
                .any(|word| script.text.contains(word))
        };
        (self.0.iter())
            .any(|script| script.is_prolog && makes(script) && script.problem().is_none())
    }

    pub fn check(&self) -> Vec<Finding> {
        self.0.iter().filter_map(Script::problem).collect()
    }
}

/// The scripts that slurm.conf names, and those in a `prolog.d` or `epilog.d` beside them or beside it.
fn paths(slurm: &Slurm, kind: &str) -> BTreeSet<PathBuf> {
    let patterns = slurm
        .all_settings(kind)
        .map(|name| slurm.directory().join(name));
    let matches = patterns.flat_map(|pattern| glob::glob(&pattern.to_string_lossy()));
    let named: Vec<_> = matches.flatten().flatten().collect();
    let directories = named
        .iter()
        .flat_map(|script| [script.parent(), Some(slurm.directory())]);
    let folders = directories
        .flatten()
        .map(|directory| directory.join(format!("{kind}.d")));
    let parts = folders.flat_map(fs::read_dir).flatten().flatten();
    parts
        .map(|entry| entry.path())
        .chain(named.clone())
        .collect()
}

impl Script {
    fn problem(&self) -> Option<Finding> {
        lines(&self.text).find_map(|(number, line)| {
            let (state, fix) = problem_in(line)?;
            Some(Enroot.warning(format!("{}:{number} {state}", self.path.display()), fix))
        })
    }
}

fn problem_in(line: &str) -> Option<(&'static str, &'static str)> {
    let words: Vec<_> = line
        .split(|c: char| c.is_whitespace() || "();|&`".contains(c))
        .collect();
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    let is_installed = || {
        ["/usr/bin/enroot", "/usr/local/bin/enroot"]
            .iter()
            .any(|path| Path::new(path).exists())
    };
    if has(&["enroot", "/usr/bin/enroot"]) && !has(&["echo", "logger"]) && !is_installed() {
        Some((
            "calls or looks for `enroot`, which is not installed",
            "install pyxis-rs-enroot, or run `make install-enroot`",
        ))
    } else if has(&["enroot"]) && has(&["bundle"]) {
        Some((
            "calls `enroot bundle`, which does not exist",
            "use a .sqsh file",
        ))
    } else if has(&["chmod", "chown"]) && has(&["-R", "--recursive", "-exec"]) {
        Some((
            "changes files all through a directory, which spoils a store in it",
            "remove that, since each user's images are private; `pyxis pull --site` shares one",
        ))
    } else if has(&["rm", "find"]) && line.contains("pyxis_") {
        Some((
            "deletes containers by their directories, which are now inside each user's store",
            "set container_scope=job in plugstack.conf, or delete all of the user's ENROOT_DATA_PATH",
        ))
    } else {
        None
    }
}
