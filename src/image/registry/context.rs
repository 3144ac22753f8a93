//! The settings and logins that all servers of one pull have in common.

use anyhow::Result;

use crate::config::registries::RegistrySettings;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::credentials::Keyring;

pub struct Context {
    pub settings: RegistrySettings,
    pub environment: Environment,
    pub keyring: Keyring,
    /// `ENROOT_ALLOW_HTTP` permits plain HTTP with any registry that speaks no TLS.
    pub allow_http: bool,
}

impl Context {
    pub fn new(site: &Site, environment: &Environment) -> Result<Self> {
        let allow_http = site.enroot.switch("ENROOT_ALLOW_HTTP", environment, None)?;
        Ok(Self {
            settings: site.settings.registries.clone(),
            environment: environment.clone(),
            keyring: Keyring::new(site, environment)?,
            allow_http: allow_http == Some(true),
        })
    }
}
