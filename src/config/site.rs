//! All of a site's settings, and where they come from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::enroot::{EnrootSettings, SITE_DIRECTORY};
use super::{FurtherSettings, SETTINGS_PATH, Settings};
use crate::environment::Environment;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SitePaths {
    pub settings: PathBuf,
    pub enroot: PathBuf,
}

impl Default for SitePaths {
    fn default() -> Self {
        Self {
            settings: SETTINGS_PATH.into(),
            enroot: SITE_DIRECTORY.into(),
        }
    }
}

impl SitePaths {
    /// The paths for a run of the `pyxis` command, which its user may replace. The plugin, which
    /// reads them as root, never does this.
    pub fn chosen_by(environment: &Environment) -> Self {
        let choose = |name, default: &str| {
            let chosen = environment.get(name).filter(|path| !path.is_empty());
            chosen.map_or(Path::new(default), Path::new).to_owned()
        };
        Self {
            settings: choose("PYXIS_CONFIG", SETTINGS_PATH),
            enroot: choose("ENROOT_SYSCONF_PATH", SITE_DIRECTORY),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Site {
    pub paths: SitePaths,
    pub settings: Settings,
    pub enroot: EnrootSettings,
}

impl Site {
    pub fn load(paths: SitePaths) -> Result<Self> {
        Ok(Self {
            settings: Settings::load(&paths.settings)?,
            enroot: EnrootSettings::load(&paths.enroot)?,
            paths,
        })
    }

    /// Reads `pyxis.toml` again, for the keys that [`Settings`] lacks.
    pub(crate) fn further_settings(&self) -> Result<FurtherSettings> {
        FurtherSettings::load(&self.paths.settings)
    }
}
