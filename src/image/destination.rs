//! Where an image can be pushed to.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{LocalFormat, Reference, Source};
use crate::config::registries::RegistrySettings;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    Registry(Reference),
    /// An OCI layout, and the image's name in it.
    Layout(PathBuf, Option<String>),
    /// The same as one tar file.
    Archive(PathBuf, Option<String>),
}

impl Destination {
    /// Reads a text that names an image unless it says otherwise.
    pub fn parse(text: &str, settings: &RegistrySettings) -> Result<Self> {
        Ok(match Source::parse(text, settings)? {
            Source::Registry(reference) => {
                ensure!(
                    reference.digest().is_none(),
                    "{reference} has a digest, which only the content can decide: name a tag"
                );
                Self::Registry(reference)
            }
            Source::Local {
                format: LocalFormat::OciLayout,
                path,
                name,
            } => Self::Layout(path, name),
            Source::Local {
                format: LocalFormat::OciArchive,
                path,
                name,
            } => Self::Archive(path, name),
            other => bail!(
                "cannot push to {other}: name REGISTRY/IMAGE:TAG, oci:DIRECTORY or oci-archive:FILE"
            ),
        })
    }

    /// Reads a text that names a `.sqsh` unless it says otherwise. Returns `None` for such a file.
    pub fn of_output(text: &Path, settings: &RegistrySettings) -> Result<Option<Self>> {
        let lossy = text.to_string_lossy();
        let schemes = ["docker://", "dockerd://", "podman://"].into_iter();
        let mut prefixes = schemes.chain(LocalFormat::ALL.map(LocalFormat::prefix));
        if !prefixes.any(|prefix| lossy.starts_with(prefix)) {
            return Ok(None);
        }
        ensure!(text.to_str().is_some(), "{text:?} is not UTF-8");
        Self::parse(&lossy, settings).map(Some)
    }

    /// Makes a relative path start at `directory`, and one under `~` at `home`.
    pub fn relative_to(mut self, directory: &Path, home: Option<&Path>) -> Self {
        if let Self::Layout(path, _) | Self::Archive(path, _) = &mut self {
            let in_home = home.zip(path.strip_prefix("~").ok());
            let full =
                in_home.map_or_else(|| directory.join(&path), |(home, rest)| home.join(rest));
            *path = full.components().collect();
        }
        self
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (format, path, name) = match self.clone() {
            Self::Registry(reference) => return write!(f, "docker://{reference}"),
            Self::Layout(path, name) => (LocalFormat::OciLayout, path, name),
            Self::Archive(path, name) => (LocalFormat::OciArchive, path, name),
        };
        Source::Local { format, path, name }.fmt(f)
    }
}
