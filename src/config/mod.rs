//! Site settings.

pub(crate) mod background;
pub mod container;
pub mod devices;
pub mod enroot;
mod enroot_value;
pub mod expand;
pub(crate) mod fstab;
pub mod mount;
pub mod registries;
pub mod save;
pub mod site;
pub(crate) mod squash_options;
pub mod store;
pub(crate) mod template;
pub(crate) mod warnings;

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

pub use pyxis_base::site::SETTINGS_PATH;

/// The content of `pyxis.toml`. Every key is optional, and so is the file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub container: container::ContainerSettings,
    pub devices: devices::DeviceSettings,
    pub registries: registries::RegistrySettings,
    pub save: save::SaveSettings,
    pub store: store::StoreSettings,
}

/// [`Settings`], with the tables that are not part of the library's interface.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AllSettings {
    background: background::BackgroundSettings,
    container: container::ContainerSettings,
    devices: devices::DeviceSettings,
    registries: registries::RegistrySettings,
    save: save::SaveSettings,
    store: store::StoreSettings,
    warnings: warnings::WarningSettings,
}

impl Settings {
    pub fn load(path: &Path) -> Result<Self> {
        AllSettings::load(path).map(AllSettings::into_public)
    }

    /// Parses the text of the file at `path`. An error names the file and the line.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        AllSettings::parse(text, path).map(AllSettings::into_public)
    }

    pub(crate) fn load_background(path: &Path) -> Result<background::BackgroundSettings> {
        Ok(AllSettings::load(path)?.background)
    }

    pub(crate) fn load_warnings(path: &Path) -> Result<warnings::WarningSettings> {
        Ok(AllSettings::load(path)?.warnings)
    }
}

/// The line of `text` that has the byte at `offset`, counted from 1.
pub(crate) fn line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&b| b == b'\n').count()
}

impl AllSettings {
    fn load(path: &Path) -> Result<Self> {
        match std::fs::read(path) {
            Ok(content) => Self::parse(&String::from_utf8_lossy(&content), path),
            Err(e) if e.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(e) => Err(e).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        toml::from_str(text).map_err(|error| {
            let line = line_number(text, error.span().map_or(0, |span| span.start));
            anyhow!("{}:{line}: {}", path.display(), error.message())
        })
    }

    fn into_public(self) -> Settings {
        Settings {
            container: self.container,
            devices: self.devices,
            registries: self.registries,
            save: self.save,
            store: self.store,
        }
    }
}
