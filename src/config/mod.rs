//! Site settings.

pub(crate) mod background;
pub mod container;
pub(crate) mod denied;
pub mod devices;
pub mod enroot;
mod enroot_value;
pub mod expand;
pub(crate) mod fstab;
pub mod mount;
pub mod registries;
mod registry_name;
pub mod save;
pub mod site;
pub(crate) mod squash_options;
pub mod store;
mod table;
pub(crate) mod template;
pub(crate) mod warnings;

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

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

/// The rest of `pyxis.toml`, which is not part of the library's interface.
pub(crate) struct FurtherSettings {
    pub background: background::BackgroundSettings,
    pub denied: denied::DenyList,
    /// Named containers that nothing has used for this long are removed.
    pub max_container_idle: Option<Duration>,
    pub warnings: warnings::WarningSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AllSettings {
    background: background::BackgroundSettings,
    container: container::ContainerSettings,
    devices: devices::DeviceSettings,
    registries: registries::RegistryTable,
    save: save::SaveSettings,
    store: store::StoreTable,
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
}

impl FurtherSettings {
    pub fn load(path: &Path) -> Result<Self> {
        let mut all = AllSettings::load(path)?;
        let rules = std::mem::take(&mut all.registries.denied);
        let idle_days = all.store.max_container_idle_days;
        Ok(Self {
            background: all.background,
            denied: denied::DenyList::new(rules, all.registries.into_public().default),
            max_container_idle: (idle_days > 0).then(|| store::days(idle_days)),
            warnings: all.warnings,
        })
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
            registries: self.registries.into_public(),
            save: self.save,
            store: self.store.into_public(),
        }
    }
}
