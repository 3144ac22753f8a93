//! The names of registries and of their repositories.

use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use serde::Deserialize;

const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_API: &str = "registry-1.docker.io";

/// A registry's name or address, with its port if it has one. Docker Hub has one spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Host(String);

impl Host {
    pub(super) fn docker_hub() -> Self {
        Self(DOCKER_HUB.into())
    }

    /// Whether `other` is this host, or with `subdomains` a host under it.
    pub(super) fn covers(&self, other: &Self, subdomains: bool) -> bool {
        let rest = other.0.strip_suffix(&self.0);
        match subdomains {
            true => rest.is_some_and(|rest| rest.ends_with('.')),
            false => rest == Some(""),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn without_port(&self) -> &str {
        split_port(&self.0).0
    }

    pub fn is_docker_hub(&self) -> bool {
        self.0 == DOCKER_HUB
    }

    /// Where the registry answers.
    pub fn address(&self) -> &str {
        match self.is_docker_hub() {
            true => DOCKER_HUB_API,
            false => &self.0,
        }
    }
}

fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((name, port)) if !port.contains(']') => (name, Some(port)),
        _ => (text, None),
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, port) = split_port(text);
        let is_label = |label: &str| {
            let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"-_".contains(&b);
            !label.is_empty() && !label.starts_with('-') && label.bytes().all(is_plain)
        };
        let good_name = match name.strip_prefix('[').and_then(|n| n.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => name.len() <= 253 && name.split('.').all(is_label),
        };
        let good_port = port.is_none_or(|p| !p.starts_with('+') && p.parse::<NonZeroU16>().is_ok());
        ensure!(
            good_name && good_port,
            "{text:?} is not a registry: write HOST or HOST:PORT"
        );
        let host = text.to_ascii_lowercase();
        Ok(Self(match host.as_str() {
            "index.docker.io" | "registry.hub.docker.com" | DOCKER_HUB_API => DOCKER_HUB.into(),
            _ => host,
        }))
    }
}

impl TryFrom<String> for Host {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Splits `HOST[/PATH]`. The path comes back empty or with a slash at its end.
pub(super) fn split_prefix(text: &str) -> Result<(Host, String)> {
    let (host, path) = text.split_once('/').unwrap_or((text, ""));
    let prefix = repository_prefix(path)?;
    Ok((host.parse()?, prefix))
}

/// Checks the start of a repository name, and gives it a slash at its end unless it is empty.
pub(super) fn repository_prefix(path: &str) -> Result<String> {
    let mut prefix = String::new();
    for part in path.split_terminator('/') {
        ensure!(
            is_repository_part(part),
            "{path:?} is not the start of a repository name"
        );
        prefix.extend([part, "/"]);
    }
    Ok(prefix)
}

/// Whether `part` may stand between two slashes of a repository name.
pub fn is_repository_part(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(is_plain)
        && part.ends_with(is_plain)
        && part.chars().all(|c| is_plain(c) || "._-".contains(c))
}
