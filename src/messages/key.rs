//! What the container options decide.

use serde::{Deserialize, Serialize};

/// What an option of release 0.1.0, or a pair of opposite ones, decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Setting {
    Image,
    Mounts,
    Workdir,
    Name,
    Save,
    Env,
    Unshare,
    MountHome,
    MountCwd,
    RemapRoot,
    Writable,
    Entrypoint,
    EntrypointLog,
    OnHost,
}

/// The same for any option. [`Setting`] cannot grow, because other programs match all its variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Key {
    Environment,
    SlurmCommands,
    Tmp,
    WarnUnsaved,
    #[serde(untagged)]
    Setting(Setting),
}

impl From<Setting> for Key {
    fn from(setting: Setting) -> Self {
        Self::Setting(setting)
    }
}
