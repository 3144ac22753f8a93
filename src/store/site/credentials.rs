//! Copies root's registry credentials for the unprivileged process that pulls a site image.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::config::site::Site;
use crate::environment::Environment;

/// Where credentials are: the variable that names a directory, that directory's default path in a
/// home, and the file in it.
const LOCATIONS: [(&str, &str, &str); 4] = [
    (ENROOT_CONFIG, ".config/enroot", ".credentials"),
    ("DOCKER_CONFIG", ".docker", "config.json"),
    ("XDG_CONFIG_HOME", ".config", "containers/auth.json"),
    ("XDG_RUNTIME_DIR", ".run", "containers/auth.json"),
];
const ENROOT_CONFIG: &str = "ENROOT_CONFIG_PATH";
const AUTH_FILE: &str = "REGISTRY_AUTH_FILE";

/// The contents of root's credential files, which the workspace's user cannot open.
pub struct CredentialFiles {
    /// Each file's path in the new home, and its content.
    files: Vec<(PathBuf, Vec<u8>)>,
    environment: Environment,
}

impl CredentialFiles {
    pub fn read(site: &Site, of_root: &Environment, home: &Path) -> Result<Self> {
        let (mut copies, mut environment) = (Vec::new(), of_root.clone());
        for (variable, usual, file) in LOCATIONS {
            let directory = match (variable, of_root.path(variable)) {
                (ENROOT_CONFIG, _) => site.enroot.user_directory(of_root)?,
                (_, Some(chosen)) => Some(chosen.to_owned()),
                (_, None) => of_root.path("HOME").map(|home| home.join(usual)),
            };
            copies.extend(directory.map(|from| (from.join(file), home.join(usual).join(file))));
            environment.set(variable, home.join(usual));
        }
        if let Some(chosen) = of_root.get(AUTH_FILE) {
            copies.push((chosen.into(), home.join("auth.json")));
            environment.set(AUTH_FILE, home.join("auth.json"));
        }
        environment.set("HOME", home);
        let read = |(from, to)| Some((to, fs::read(from).ok()?));
        let files = copies.into_iter().filter_map(read).collect();
        Ok(Self { files, environment })
    }

    /// Writes the files, and returns the environment in which they are found.
    pub fn install(self) -> Result<Environment> {
        for (path, content) in self.files {
            let written = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(&path, content));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(self.environment)
    }
}
