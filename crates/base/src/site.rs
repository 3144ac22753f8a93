//! The site's settings, as far as root needs them: where the users' stores are.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::enroot_conf;

pub const SETTINGS_PATH: &str = "/etc/pyxis/pyxis.toml";
pub const DEFAULT_STORES: &str = "/var/lib/pyxis";
/// These settings of enroot.conf move containers and images, unless `pyxis.toml` names their place.
pub const ENROOT_DATA_PATH: &str = "ENROOT_DATA_PATH";
pub const ENROOT_CACHE_PATH: &str = "ENROOT_CACHE_PATH";

/// The directories that have a directory for each user.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct StorePaths {
    path: Option<PathBuf>,
    pub shared_cache: Option<PathBuf>,
    /// The settings of enroot.conf, unless `path` outranks them.
    #[serde(skip)]
    enroot: Vec<enroot_conf::Setting>,
}

impl StorePaths {
    /// Skips all other keys. The user's processes read those, and report any mistake.
    pub fn load() -> Result<Self> {
        #[derive(Deserialize)]
        struct Settings {
            #[serde(default)]
            store: StorePaths,
        }
        let Settings { mut store } = toml::from_str(&enroot_conf::read(SETTINGS_PATH.as_ref())?)?;
        let mut paths = store.path.iter().chain(&store.shared_cache);
        ensure!(paths.all(|path| path.is_absolute()), "a path is relative");
        if store.path.is_none() {
            store.enroot = enroot_conf::settings(enroot_conf::SITE_DIRECTORY.as_ref())?;
        }
        Ok(store)
    }

    pub fn stores(&self) -> &Path {
        self.path.as_deref().unwrap_or(DEFAULT_STORES.as_ref())
    }

    /// The part of a path in enroot.conf that is the same for all users. Nothing is evaluated for it.
    pub fn enroot_parent(&self, name: &str) -> Option<&Path> {
        enroot_conf::first(&self.enroot, name)?.literal_directory()
    }
}
