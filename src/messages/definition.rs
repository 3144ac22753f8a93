//! What an environment file says that no option can, as it waits in a queued job.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::key::Key;
use crate::config::mount::MountSpec;
use crate::config::template::Template;

/// An environment file, merged with its bases.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    /// What its relative paths start from.
    #[serde(with = "crate::bytes_as_text")]
    pub directory: PathBuf,
    pub mounts: Vec<MountFields>,
    pub libraries: Vec<String>,
    pub variables: BTreeMap<String, Template>,
    pub annotations: BTreeMap<String, String>,
    /// The options whose values come from the file, each with its place there.
    pub origins: BTreeMap<Key, String>,
}

impl Definition {
    /// Makes a path that starts with `.` or `..` absolute.
    pub fn anchored(&self, path: &Path) -> PathBuf {
        match path.starts_with(".") || path.starts_with("..") {
            true => self.directory.join(path).components().collect(),
            false => path.to_owned(),
        }
    }

    pub fn mount_specs(&self) -> Result<Vec<MountSpec>> {
        let spec = |fields: &MountFields| {
            let mut spec = fields.parse()?.relative_to(&self.directory);
            spec.target = spec.target.map(|target| self.anchored(&target));
            Ok(spec)
        };
        self.mounts.iter().map(spec).collect()
    }
}

/// `SRC`, `DST` and `FLAGS`, kept apart because a variable may have put a colon in a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MountFields(Vec<String>);

impl MountFields {
    pub fn new(fields: Vec<String>) -> Result<Self> {
        let mount = Self(fields);
        ensure!(
            mount.0.len() <= 3,
            "{:?} has more than SRC:DST:FLAGS: give each mount a string of its own",
            mount.to_string()
        );
        mount.parse().map(|_| mount)
    }

    fn parse(&self) -> Result<MountSpec> {
        MountSpec::from_fields(self.0.iter().map(OsStr::new))
    }
}

impl fmt::Display for MountFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(":"))
    }
}
