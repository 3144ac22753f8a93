//! The `[warnings]` table of `pyxis.toml`.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WarningSettings {
    /// The default of `--container-warn-unsaved`.
    pub unsaved: bool,
}

impl Default for WarningSettings {
    fn default() -> Self {
        Self { unsaved: true }
    }
}
