//! The `[registries]` table of `pyxis.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use serde::Deserialize;

use super::denied::DenyRule;
use super::registry_name::split_prefix;
pub use super::registry_name::{Host, is_repository_part};
use super::table::table_with_further_keys;

pub(crate) const PROXY_SCHEMES: [&str; 6] =
    ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

table_with_further_keys! {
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

    pub(super) struct RegistryTable {
        pub denied: Vec<DenyRule>,
    }
}

impl Default for RegistrySettings {
    fn default() -> Self {
        Self {
            default: Host::docker_hub(),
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
        self.host.covers(host, self.subdomains)
            && format!("{repository}/").starts_with(&self.prefix)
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
