//! The name of an image in a registry, in Enroot's spelling or Docker's.

use std::fmt;
use std::net::Ipv4Addr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Digest;
use crate::config::registries::{Host, RegistrySettings, is_repository_part};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reference {
    user: Option<String>,
    registry: Host,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

impl Reference {
    /// Reads `[USER@][REGISTRY#|REGISTRY/]IMAGE[:TAG][@DIGEST]`.
    pub fn parse(text: &str, default_registry: &Host) -> Result<Self> {
        let (rest, digest) = split_digest(text);
        let (user, name) = match rest.rsplit_once('@') {
            Some((user, name)) => (Some(user), name),
            None => (None, rest),
        };
        // This check comes before any error that would quote the text.
        ensure!(
            !user.is_some_and(|user| user.contains(':')),
            "an image reference has a password, or a bad digest, around its '@': \
             passwords belong in ~/.config/enroot/.credentials"
        );
        Self::from_parts(user, name, digest, default_registry)
            .with_context(|| format!("invalid image reference {text:?}"))
    }

    fn from_parts(
        user: Option<&str>,
        name: &str,
        digest: Option<&str>,
        default: &Host,
    ) -> Result<Self> {
        let is_user = |user: &str| !user.is_empty() && !user.contains(['/', '#', ' ']);
        ensure!(
            user.is_none_or(is_user),
            "'@' comes after a user name, or before a digest such as sha256:..."
        );
        let (registry, name) = match (name.split_once('#'), name.split_once('/')) {
            (Some((host, rest)), _) => (host.parse()?, rest),
            (None, Some((host, rest))) if is_host(host) => (host.parse()?, rest),
            (None, None) if digest.is_none() => {
                check_bare_name(name)?;
                (default.clone(), name)
            }
            _ => (default.clone(), name),
        };
        ensure!(!name.ends_with('/'), "remove the trailing slash");
        let (repository, tag) = match name.split_once(':') {
            Some((repository, tag)) => (repository, Some(tag)),
            None => (name, None),
        };
        check_repository(repository)?;
        tag.map(check_tag).transpose()?;
        let is_official = registry.is_docker_hub() && !repository.contains('/');
        let namespace = if is_official { "library/" } else { "" };
        Ok(Self {
            user: user.map(Into::into),
            registry,
            repository: format!("{namespace}{repository}"),
            tag: tag.map(Into::into),
            digest: digest.map(str::parse).transpose()?,
        })
    }

    /// The login to choose where a credentials file has several.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub fn registry(&self) -> &Host {
        &self.registry
    }

    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The tag, which counts only without a digest.
    pub fn tag(&self) -> &str {
        self.tag.as_deref().unwrap_or("latest")
    }

    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    /// The repository and the digest or tag as a user would write them.
    pub(super) fn short_name(&self) -> String {
        let official = self.repository.strip_prefix("library/");
        let name = official.filter(|_| self.registry.is_docker_hub());
        let name = name.unwrap_or(&self.repository);
        match (&self.digest, &self.tag) {
            (Some(digest), _) => format!("{name}:{digest}"),
            (None, Some(tag)) => format!("{name}:{tag}"),
            (None, None) => name.into(),
        }
    }

    fn write_repository(&self, f: &mut impl fmt::Write) -> fmt::Result {
        let separator = if is_host(self.registry.as_str()) {
            '/'
        } else {
            '#'
        };
        write!(f, "{}{separator}{}", self.registry, self.repository)
    }
}

/// Enroot also takes a digest in the tag's place: `IMAGE:sha256:HEX`.
fn split_digest(text: &str) -> (&str, Option<&str>) {
    let markers = ["@sha256:", "@sha512:", ":sha256:", ":sha512:"];
    match markers.iter().find_map(|marker| text.rfind(marker)) {
        Some(at) => (&text[..at], Some(&text[at + 1..])),
        None => (text, None),
    }
}

fn is_host(first_part: &str) -> bool {
    first_part.contains(['.', ':']) || first_part == "localhost"
}

/// Refuses a one-part name that is far more likely a file, or a registry cut off from its image.
fn check_bare_name(text: &str) -> Result<()> {
    let (name, port) = text.split_once(':').unwrap_or((text, "1"));
    let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
    match ending {
        "tar" | "tgz" | "gz" | "zst" => {
            bail!("an archive is written docker-archive:{text} or oci-archive:{text}")
        }
        "sif" | "simg" => bail!("this is Apptainer's format: use a .sqsh file or a registry"),
        _ => {}
    }
    let is_domain = ending.len() > 1 && ending.bytes().all(|b| b.is_ascii_alphabetic());
    let is_host = is_domain || name == "localhost" || name.parse::<Ipv4Addr>().is_ok();
    ensure!(
        !(is_host && port.parse::<u16>().is_ok()),
        "this is a registry without an image; in an #SBATCH line '#' starts a comment, \
         so write {text}/IMAGE or {text}\\#IMAGE"
    );
    Ok(())
}

fn check_repository(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "the image's name is missing");
    ensure!(
        name.len() <= 255,
        "a repository name has at most 255 characters"
    );
    let lower = name.to_ascii_lowercase();
    ensure!(
        lower.split('/').all(is_repository_part),
        "a repository name has letters and digits, with '.', '_', '-' or '/' between them; \
         a path starts with / or ./"
    );
    ensure!(
        lower == name,
        "a repository name has no upper case: write {lower}"
    );
    Ok(())
}

fn check_tag(tag: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    ensure!(
        tag.len() <= 128
            && tag.starts_with(is_plain)
            && tag.chars().all(|c| is_plain(c) || ".-".contains(c)),
        "a tag has 1 to 128 letters, digits, '_', '.' or '-', and does not start with the last two"
    );
    Ok(())
}

/// The full reference, without the user.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_repository(f)?;
        if self.tag.is_some() || self.digest.is_none() {
            write!(f, ":{}", self.tag())?;
        }
        self.digest
            .iter()
            .try_for_each(|digest| write!(f, "@{digest}"))
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        let mut text = reference
            .user()
            .map(|user| format!("{user}@"))
            .unwrap_or_default();
        let _ = reference.write_repository(&mut text);
        text.extend(reference.tag.map(|tag| format!(":{tag}")));
        text.extend(reference.digest.map(|digest| format!("@{digest}")));
        text
    }
}

impl TryFrom<String> for Reference {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text, &RegistrySettings::default().default)
    }
}
