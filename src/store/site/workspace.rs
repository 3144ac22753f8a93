//! The user and the directory with which root has a site image pulled.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Group, User};

use crate::config::site::Site;
use crate::environment::Environment;
use crate::store::lock::Turn;
use crate::sys::process::Credentials;

/// Distributions give these ids to nobody, and a container's range of ids still has them.
const SPARE_IDS: std::ops::Range<u32> = 65_520..65_534;

/// Where logins are: the variable that names a directory, that directory's usual place in a home,
/// and the file in it.
const LOGINS: [(&str, &str, &str); 4] = [
    (ENROOT_CONFIG, ".config/enroot", ".credentials"),
    ("DOCKER_CONFIG", ".docker", "config.json"),
    ("XDG_CONFIG_HOME", ".config", "containers/auth.json"),
    ("XDG_RUNTIME_DIR", ".run", "containers/auth.json"),
];
const ENROOT_CONFIG: &str = "ENROOT_CONFIG_PATH";
const AUTH_FILE: &str = "REGISTRY_AUTH_FILE";

/// The home of a user who has no account. Daemons run as `nobody`, and could change the image.
pub struct Workspace {
    pub home: PathBuf,
    pub user: Credentials,
    _turn: Turn,
}

impl Workspace {
    /// Waits until `home` is free. Only root may be able to write in its parent.
    pub fn create(home: PathBuf) -> Result<Self> {
        let id = SPARE_IDS.rev().find(|&id| is_unused(id));
        let id = id.with_context(|| format!("all of the ids {SPARE_IDS:?} have accounts"))?;
        let create = || -> io::Result<Turn> {
            let turn = Turn::wait(home.with_extension("lock"))?;
            match fs::remove_dir_all(&home) {
                Err(e) if e.kind() == ErrorKind::NotFound => {}
                left_by_a_killed_pull => left_by_a_killed_pull?,
            }
            DirBuilder::new().mode(0o700).create(&home)?;
            chown(&home, Some(id), Some(id))?;
            Ok(turn)
        };
        let _turn = create().with_context(|| format!("cannot create {}", home.display()))?;
        let (uid, gid, groups) = (id, id, Vec::new());
        let user = Credentials { uid, gid, groups };
        Ok(Self { home, user, _turn })
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.home);
    }
}

fn is_unused(id: u32) -> bool {
    !matches!(User::from_uid(id.into()), Ok(Some(_)))
        && !matches!(Group::from_gid(id.into()), Ok(Some(_)))
}

/// Root's files of logins, which the workspace's user cannot open.
pub struct Logins {
    /// With their places in the new home.
    files: Vec<(PathBuf, Vec<u8>)>,
    environment: Environment,
}

impl Logins {
    pub fn read(site: &Site, root_s: &Environment, home: &Path) -> Result<Self> {
        let (mut copies, mut environment) = (Vec::new(), root_s.clone());
        for (variable, usual, file) in LOGINS {
            let directory = match (variable, root_s.path(variable)) {
                (ENROOT_CONFIG, _) => site.enroot.user_directory(root_s)?,
                (_, Some(chosen)) => Some(chosen.to_owned()),
                (_, None) => root_s.path("HOME").map(|home| home.join(usual)),
            };
            copies.extend(directory.map(|from| (from.join(file), home.join(usual).join(file))));
            environment.set(variable, home.join(usual));
        }
        if let Some(chosen) = root_s.get(AUTH_FILE) {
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
