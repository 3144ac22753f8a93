//! The site's settings, as far as root needs them: where the users' stores are.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::enroot_conf;

pub const SETTINGS_PATH: &str = "/etc/pyxis/pyxis.toml";
pub const DEFAULT_STORES: &str = "/var/lib/pyxis";
/// The setting of enroot.conf that moves the stores, unless `pyxis.toml` names their place.
pub const ENROOT_DATA_PATH: &str = "ENROOT_DATA_PATH";

/// The directories that have a directory for each user.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct StorePaths {
    path: Option<PathBuf>,
    pub shared_cache: Option<PathBuf>,
    #[serde(skip)]
    is_enroots: bool,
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
        store.is_enroots = store.path.is_none()
            && enroot_conf::values(enroot_conf::SITE_DIRECTORY.as_ref())?
                .contains(ENROOT_DATA_PATH);
        Ok(store)
    }

    pub fn stores(&self) -> &Path {
        self.path.as_deref().unwrap_or(DEFAULT_STORES.as_ref())
    }

    /// Whether the stores are not in [`Self::stores`], but where enroot.conf puts each user's data.
    pub fn is_enroots(&self) -> bool {
        self.is_enroots
    }
}
