//! The `[registries]` table of `pyxis.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv6Addr;
use std::num::{NonZeroU8, NonZeroU16};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use serde::Deserialize;

const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_API: &str = "registry-1.docker.io";
pub(crate) const PROXY_SCHEMES: [&str; 6] =
    ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegistrySettings {
    /// The registry of a reference that names none.
    pub default: Host,
    /// Where images may come from; anywhere if absent.
    pub allowed: Option<Vec<AllowedRegistry>>,
    /// The proxy for jobs that name none in their environment.
    pub proxy: Option<ProxyUrl>,
    /// Hosts, domains and networks to reach without `proxy`.
    pub no_proxy: Vec<String>,
    pub connect_timeout: Seconds,
    /// How long a request may go without a byte before it is made again, with twice the wait.
    pub stall_timeout: Seconds,
    /// How long to wait for a tag's digest when the job can start without the answer.
    pub check_timeout: Seconds,
    /// How often in a row a request is made again before the pull fails.
    pub retries: u8,
    /// The most connections for one layer.
    pub connections: NonZeroU8,
    pub hosts: BTreeMap<Host, HostSettings>,
}

impl Default for RegistrySettings {
    fn default() -> Self {
        Self {
            default: Host(DOCKER_HUB.into()),
            allowed: None,
            proxy: None,
            no_proxy: Vec::new(),
            connect_timeout: Seconds(Duration::from_secs(10)),
            stall_timeout: Seconds(Duration::from_secs(30)),
            check_timeout: Seconds(Duration::from_secs(3)),
            retries: 6,
            connections: const { NonZeroU8::new(4).unwrap() },
            hosts: BTreeMap::new(),
        }
    }
}

impl RegistrySettings {
    pub fn check_allowed(&self, host: &Host, repository: &str) -> Result<()> {
        let Some(allowed) = &self.allowed else {
            return Ok(());
        };
        if allowed.iter().any(|entry| entry.covers(host, repository)) {
            return Ok(());
        }
        ensure!(!allowed.is_empty(), "this site allows no registry");
        let names: Vec<_> = allowed.iter().map(ToString::to_string).collect();
        bail!("this site allows images only from {}", names.join(", "))
    }
}

/// A `[registries.hosts."NAME"]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostSettings {
    /// A PEM file of authorities to trust besides the system's.
    pub ca: Option<AbsolutePath>,
    pub plain_http: bool,
    /// Tried in order before the registry itself.
    pub mirrors: Vec<Mirror>,
}

/// A registry's name or address, with its port if it has one. Docker Hub has one spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Host(String);

impl Host {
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
fn split_prefix(text: &str) -> Result<(Host, String)> {
    let (host, path) = text.split_once('/').unwrap_or((text, ""));
    let mut prefix = String::new();
    for part in path.split_terminator('/') {
        ensure!(
            is_repository_part(part),
            "{path:?} is not the start of a repository name"
        );
        prefix.extend([part, "/"]);
    }
    Ok((host.parse()?, prefix))
}

/// Whether `part` may stand between two slashes of a repository name.
pub fn is_repository_part(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(is_plain)
        && part.ends_with(is_plain)
        && part.chars().all(|c| is_plain(c) || "._-".contains(c))
}

/// `HOST` or `*.DOMAIN`, then perhaps `/NAMESPACE`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct AllowedRegistry {
    subdomains: bool,
    host: Host,
    prefix: String,
}

impl AllowedRegistry {
    fn covers(&self, host: &Host, repository: &str) -> bool {
        let rest = host.0.strip_suffix(&self.host.0);
        let host_fits = match self.subdomains {
            true => rest.is_some_and(|rest| rest.ends_with('.')),
            false => rest == Some(""),
        };
        host_fits && format!("{repository}/").starts_with(&self.prefix)
    }
}

impl TryFrom<String> for AllowedRegistry {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let domain = text.strip_prefix("*.");
        let (host, prefix) = split_prefix(domain.unwrap_or(&text))?;
        Ok(Self {
            subdomains: domain.is_some(),
            host,
            prefix,
        })
    }
}

impl fmt::Display for AllowedRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let star = if self.subdomains { "*." } else { "" };
        let text = format!("{star}{}/{}", self.host, self.prefix);
        f.write_str(text.trim_end_matches('/'))
    }
}

/// `[http://|https://]HOST[/NAMESPACE]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Mirror {
    pub host: Host,
    /// Goes before every repository name: empty, or with a slash at its end.
    pub prefix: String,
    pub plain_http: bool,
}

impl TryFrom<String> for Mirror {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let plain = text.strip_prefix("http://");
        let (host, prefix) =
            split_prefix(plain.or(text.strip_prefix("https://")).unwrap_or(&text))?;
        Ok(Self {
            host,
            prefix,
            plain_http: plain.is_some(),
        })
    }
}

/// A proxy's URL, which may hold a password.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct ProxyUrl(pub String);

impl TryFrom<String> for ProxyUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let parts = text.split_once("://");
        let parts = parts.filter(|(scheme, _)| PROXY_SCHEMES.contains(scheme));
        let host = parts.and_then(|(_, rest)| rest.trim_end_matches('/').rsplit('@').next());
        ensure!(
            host.is_some_and(|host| host.parse::<Host>().is_ok()),
            "write the proxy as http://HOST:PORT, https://HOST:PORT or socks5h://HOST:PORT"
        );
        Ok(Self(text))
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ProxyUrl(..)")
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct AbsolutePath(pub PathBuf);

impl TryFrom<PathBuf> for AbsolutePath {
    type Error = Error;

    fn try_from(path: PathBuf) -> Result<Self> {
        ensure!(path.is_absolute(), "{path:?} is not an absolute path");
        Ok(Self(path))
    }
}

/// A time limit, written as a number of seconds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = Error;

    fn try_from(seconds: f64) -> Result<Self> {
        ensure!(
            (0.001..=86400.0).contains(&seconds),
            "{seconds} is not a number of seconds from 0.001 to 86400"
        );
        Ok(Self(Duration::from_secs_f64(seconds)))
    }
}
