//! The `[container]` table of `pyxis.toml`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::mount::MountSpec;

/// A switch left unset falls to `enroot.conf`, and then to the built-in default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContainerSettings {
    pub remap_root: Option<bool>,
    pub mount_home: Option<bool>,
    pub mount_cwd: Option<bool>,
    pub writable: Option<bool>,
    pub entrypoint: Option<bool>,
    /// Whether batch scripts and interactive steps can call the host's Slurm commands.
    pub slurm_commands: Option<bool>,
    pub root: RootForm,
    pub tmp: TmpPlace,
    /// How long a step runs from a `.sqsh` before the file is copied into the store.
    pub copy_after_seconds: Option<u32>,
    /// Mounts for every container, written as in `--container-mounts`.
    pub mounts: Vec<MountSpec>,
    /// Variables for every container. They rank above the image's.
    pub environment: BTreeMap<String, String>,
}

/// How a container holds its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RootForm {
    /// Its own changes, over an image that it shares.
    #[default]
    Overlay,
    /// A private copy of the whole image.
    Copy,
}

/// Where a container's `/tmp` is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TmpPlace {
    #[default]
    Memory,
    Disk,
}
