//! The settings and logins that all servers of one pull have in common.

use anyhow::Result;

use super::limits::Limits;
use crate::config::registries::{Host, RegistrySettings};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::credentials::Keyring;

pub struct Context {
    pub settings: RegistrySettings,
    pub limits: Limits,
    /// The caller's own variables.
    pub environment: Environment,
    /// Enroot's settings in force, from those variables or from enroot.conf.
    pub enroot: Environment,
    pub keyring: Keyring,
    /// `ENROOT_ALLOW_HTTP` permits plain HTTP with any host.
    pub allow_http: bool,
}

impl Context {
    pub fn new(site: &Site, environment: &Environment) -> Result<Self> {
        let allow_http = site.enroot.switch("ENROOT_ALLOW_HTTP", environment, None)?;
        let enroot = site.enroot.in_force(environment)?;
        Ok(Self {
            settings: site.settings.registries.clone(),
            limits: Limits::new(site, &enroot)?,
            environment: environment.clone(),
            enroot,
            keyring: Keyring::new(site, environment)?,
            allow_http: allow_http == Some(true),
        })
    }

    /// Whether the site has set `plain_http` for `host`.
    pub fn is_plain_http(&self, host: &Host) -> bool {
        (self.settings.hosts.get(host)).is_some_and(|host| host.plain_http)
    }
}
