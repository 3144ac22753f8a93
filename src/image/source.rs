//! What a user may name as an image.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::reference::without_password;
use super::{Digest, Reference};
use crate::config::denied::DenyList;
use crate::config::registries::RegistrySettings;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Squashfs(PathBuf),
    Registry(Reference),
    /// A directory or an archive, and which of its images if it has several.
    Local {
        format: LocalFormat,
        path: PathBuf,
        name: Option<String>,
    },
    /// An image that a container engine on this machine holds.
    Engine {
        engine: Engine,
        name: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LocalFormat {
    OciLayout,
    OciArchive,
    DockerArchive,
}

impl LocalFormat {
    pub(super) const ALL: [Self; 3] = [Self::OciLayout, Self::OciArchive, Self::DockerArchive];

    pub(super) fn prefix(self) -> &'static str {
        match self {
            Self::OciLayout => "oci:",
            Self::OciArchive => "oci-archive:",
            Self::DockerArchive => "docker-archive:",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    fn prefix(self) -> &'static str {
        match self {
            Self::Docker => "dockerd://",
            Self::Podman => "podman://",
        }
    }
}

impl Source {
    pub fn parse(text: &str, settings: &RegistrySettings) -> Result<Self> {
        ensure!(!text.is_empty(), "the image's name is empty");
        ensure!(
            !text.contains('\r'),
            "the image's name has a carriage return: convert the script's DOS line endings"
        );
        let source = Self::recognize(text, settings)?;
        source.check_allowed(settings)?;
        Ok(source)
    }

    fn recognize(text: &str, settings: &RegistrySettings) -> Result<Self> {
        if text.starts_with(['/', '.']) {
            ensure!(
                !text.ends_with('/'),
                "the image {text:?} has a trailing slash: name a .sqsh file, or oci:DIRECTORY"
            );
            return Ok(Self::Squashfs(text.into()));
        }
        for format in LocalFormat::ALL {
            if let Some(rest) = text.strip_prefix(format.prefix()) {
                let (path, name) = rest.split_once(':').unwrap_or((rest, ""));
                ensure!(
                    !path.is_empty(),
                    "{text:?} has no path: write {}PATH[:NAME]",
                    format.prefix()
                );
                let (path, name) = (path.into(), (!name.is_empty()).then(|| name.into()));
                return Ok(Self::Local { format, path, name });
            }
        }
        for engine in [Engine::Docker, Engine::Podman] {
            if let Some(name) = text.strip_prefix(engine.prefix()) {
                let is_plain = |c: char| c.is_ascii_alphanumeric();
                ensure!(
                    name.starts_with(is_plain)
                        && name.chars().all(|c| is_plain(c) || "._-/:@".contains(c)),
                    "invalid image reference {text:?}: write {}IMAGE[:TAG]",
                    engine.prefix()
                );
                let name = name.into();
                return Ok(Self::Engine { engine, name });
            }
        }
        let reference = match text.split_once("://") {
            Some(("docker", reference)) => reference,
            Some((scheme, _)) => bail!(
                "unknown kind of image {scheme}://: write REGISTRY/IMAGE or a path, or start with \
                 docker://, dockerd://, podman://, oci:, oci-archive: or docker-archive:"
            ),
            None if text.ends_with(".sqsh") || text.ends_with(".squashfs") => {
                return Ok(Self::Squashfs(text.into()));
            }
            None => text,
        };
        Reference::parse(reference, &settings.default).map(Self::Registry)
    }

    /// Fails for a registry that the site does not allow.
    pub fn check_allowed(&self, settings: &RegistrySettings) -> Result<()> {
        let Self::Registry(reference) = self else {
            return Ok(());
        };
        settings
            .check_allowed(reference.registry(), reference.repository())
            .with_context(|| format!("cannot use {reference}"))
    }

    /// Fails for a registry's image whose name the site has denied.
    pub(crate) fn check_not_denied(&self, denied: &DenyList) -> Result<()> {
        match self {
            Self::Registry(reference) => reference.check_not_denied(denied),
            _ => Ok(()),
        }
    }

    /// Makes a relative path start at `directory`.
    pub fn relative_to(mut self, directory: &Path) -> Self {
        if let Self::Squashfs(path) | Self::Local { path, .. } = &mut self {
            *path = directory.join(&path).components().collect();
        }
        self
    }

    /// `text`, which it was parsed from, in a form that a message may show.
    pub(crate) fn printable(&self, text: &str) -> String {
        match self {
            Self::Registry(_) => without_password(text),
            _ => text.into(),
        }
    }

    /// The URI for a site's importer, from the [printable](Self::printable) `name`.
    pub(crate) fn uri(&self, name: &str) -> String {
        match self {
            Self::Registry(reference) if reference.has_password() => {
                format!("docker://{}", String::from(reference.clone()))
            }
            Self::Registry(_) if !name.starts_with("docker://") => format!("docker://{name}"),
            _ => name.into(),
        }
    }

    /// Whether it is a registry's tag, which may move.
    pub fn is_tag(&self) -> bool {
        matches!(self, Self::Registry(reference) if reference.digest().is_none())
    }

    /// The digest that the name itself gives.
    pub fn digest(&self) -> Option<&Digest> {
        match self {
            Self::Registry(reference) => reference.digest(),
            _ => None,
        }
    }

    /// The name that `enroot import` gives the image's file.
    pub fn default_file_name(&self) -> String {
        let stem = |path: &Path| {
            path.file_stem()
                .unwrap_or("image".as_ref())
                .display()
                .to_string()
        };
        let name = match self {
            Self::Registry(reference) => reference.short_name(),
            Self::Engine { name, .. } => name.clone(),
            Self::Local {
                path,
                name: Some(name),
                ..
            } => format!("{}:{name}", stem(path)),
            Self::Local { path, .. } | Self::Squashfs(path) => stem(path),
        };
        name.replace(['/', ':', '@'], "+") + ".sqsh"
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Squashfs(path) => write!(f, "{}", path.display()),
            Self::Registry(reference) => write!(f, "{reference}"),
            Self::Engine { engine, name } => write!(f, "{}{name}", engine.prefix()),
            Self::Local { format, path, name } => {
                write!(f, "{}{}", format.prefix(), path.display())?;
                name.iter().try_for_each(|name| write!(f, ":{name}"))
            }
        }
    }
}
