//! The name of an image in a registry, in Enroot's spelling or Docker's.

use std::fmt;
use std::net::Ipv4Addr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Digest;
use crate::config::denied::DenyList;
use crate::config::registries::{Host, RegistrySettings, is_repository_part};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reference {
    user: Option<UserInfo>,
    registry: Host,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

/// The `USER[:PASSWORD]` before a reference's `@`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct UserInfo(String);

impl UserInfo {
    pub fn new(name: &str, password: &str) -> Self {
        Self(format!("{name}:{password}"))
    }

    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(name, _)| name)
    }

    pub fn password(&self) -> Option<&str> {
        Some(self.0.split_once(':')?.1).filter(|password| !password.is_empty())
    }
}

impl fmt::Debug for UserInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

impl Reference {
    /// Reads `[USER[:PASSWORD]@][REGISTRY#|REGISTRY/]IMAGE[:TAG][@DIGEST]`.
    pub fn parse(text: &str, default_registry: &Host) -> Result<Self> {
        let (rest, digest) = split_digest(text);
        let (user, name) = rest.rsplit_once('@').unwrap_or(("", rest));
        // This check comes before any error that would quote the text.
        ensure!(
            !user.contains(':') || name.contains(['/', '#']),
            "an image reference has a bad digest after its '@', or a password for a public image"
        );
        let user = (!user.is_empty()).then(|| UserInfo(user.into()));
        Self::from_parts(user, name, digest, default_registry)
            .with_context(|| format!("invalid image reference {:?}", without_password(text)))
    }

    fn from_parts(
        user: Option<UserInfo>,
        name: &str,
        digest: Option<&str>,
        default: &Host,
    ) -> Result<Self> {
        // Oracle's user names have slashes, but `team/app@v1` is a mistake.
        let is_user = |user: &str| {
            !user.contains(['#', ' ']) && (!user.contains('/') || name.contains(['/', '#']))
        };
        ensure!(
            user.as_ref().map(UserInfo::name).is_none_or(is_user),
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
        // Registries drop the empty parts of a path, so Enroot takes `REGISTRY#/IMAGE`.
        let parts = repository.split('/').filter(|part| !part.is_empty());
        let repository = Vec::from_iter(parts).join("/");
        check_repository(&repository)?;
        tag.map(check_tag).transpose()?;
        let is_official = registry.is_docker_hub() && !repository.contains('/');
        let namespace = if is_official { "library/" } else { "" };
        Ok(Self {
            user,
            registry,
            repository: format!("{namespace}{repository}"),
            tag: tag.map(Into::into),
            digest: digest.map(str::parse).transpose()?,
        })
    }

    /// The login to choose where a credentials file has several.
    pub fn user(&self) -> Option<&str> {
        self.user.as_ref().map(UserInfo::name)
    }

    pub(super) fn user_info(&self) -> Option<&UserInfo> {
        self.user.as_ref()
    }

    pub(super) fn has_password(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.0.contains(':'))
    }

    pub(super) fn set_password(&mut self, password: &str) {
        self.user = (self.user()).map(|name| UserInfo::new(name, password));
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

    /// Fails if the site has denied the name, or the digest in it.
    pub(super) fn check_not_denied(&self, denied: &DenyList) -> Result<()> {
        let tag = self.has_tag().then(|| self.tag());
        denied.check_name(&self.registry, &self.repository, tag)?;
        (self.digest.iter()).try_for_each(|digest| denied.check_digest(digest))
    }

    /// A reference with neither a tag nor a digest has the tag `latest`.
    fn has_tag(&self) -> bool {
        self.tag.is_some() || self.digest.is_none()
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

/// An image's name as it was written, but with `***` for a password in it.
pub(super) fn without_password(text: &str) -> String {
    let reference = text.strip_prefix("docker://").unwrap_or(text);
    let user = split_digest(reference).0.rsplit_once('@');
    let Some((name, password)) = user.and_then(|(user, _)| user.split_once(':')) else {
        return text.into();
    };
    let start = text.len() - reference.len() + name.len() + 1;
    format!("{}***{}", &text[..start], &text[start + password.len()..])
}

/// Enroot also takes a digest in the tag's place: `IMAGE:sha256:HEX`. Of several digests the last
/// counts, since Pyxis's caching importer appends a manifest's to an index's.
fn split_digest(text: &str) -> (&str, Option<&str>) {
    let markers = ["@sha256:", "@sha512:", ":sha256:", ":sha512:"];
    let found = || markers.iter().flat_map(|marker| text.match_indices(marker));
    let positions = || found().map(|(at, _)| at);
    match positions().min().zip(positions().max()) {
        Some((first, last)) => (&text[..first], Some(&text[last + 1..])),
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
        if self.has_tag() {
            write!(f, ":{}", self.tag())?;
        }
        self.digest
            .iter()
            .try_for_each(|digest| write!(f, "@{digest}"))
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        let user = reference.user.as_ref();
        let mut text = user.map_or_else(String::new, |user| format!("{}@", user.0));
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
