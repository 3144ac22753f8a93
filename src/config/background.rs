//! The `[background]` table of `pyxis.toml`: what is done with a `.sqsh` while a step runs from it.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BackgroundSettings {
    pub enabled: bool,
    /// How long after a file's first use on the node the steps that run from it begin to unpack it.
    pub unpack_after_seconds: u32,
}

impl Default for BackgroundSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            unpack_after_seconds: 30,
        }
    }
}
