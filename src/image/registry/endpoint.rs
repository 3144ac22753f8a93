//! One server's copy of a repository: the registry's own, or a mirror's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::Context as _;
use reqwest::Url;

use super::context::Context;
use super::failure::Failure;
use super::transport::Transport;
use crate::config::registries::{Host, Mirror};
use crate::image::Reference;

pub struct Endpoint {
    pub host: Host,
    pub repository: String,
    pub user: Option<String>,
    pub context: Arc<Context>,
    plain_http: AtomicBool,
    transport: OnceLock<Transport>,
}

impl Endpoint {
    pub fn new(reference: &Reference, mirror: Option<&Mirror>, context: &Arc<Context>) -> Self {
        let host = mirror.map_or(reference.registry(), |mirror| &mirror.host);
        let prefix = mirror.map_or("", |mirror| &mirror.prefix);
        let plain_http = mirror.is_some_and(|mirror| mirror.plain_http)
            || (context.settings.hosts.get(host)).is_some_and(|host| host.plain_http);
        Self {
            host: host.clone(),
            repository: format!("{prefix}{}", reference.repository()),
            user: (reference.user().filter(|_| mirror.is_none())).map(Into::into),
            context: context.clone(),
            plain_http: plain_http.into(),
            transport: OnceLock::new(),
        }
    }

    pub fn is_plain_http(&self) -> bool {
        self.plain_http.load(Relaxed)
    }

    pub fn transport(&self) -> Result<&Transport, Failure> {
        if let Some(transport) = self.transport.get() {
            return Ok(transport);
        }
        let transport = Transport::new(&self.host, &self.context)?;
        Ok(self.transport.get_or_init(|| transport))
    }

    /// Turns to plain HTTP if Enroot's setting allows it and `failed` did not use it already.
    pub fn fall_back(&self, failed: &Url) -> bool {
        let is_allowed = self.context.allow_http && failed.scheme() == "https";
        self.plain_http.fetch_or(is_allowed, Relaxed);
        is_allowed
    }

    pub fn url(&self, path: &str) -> Result<Url, Failure> {
        let scheme = if self.is_plain_http() {
            "http"
        } else {
            "https"
        };
        let (address, repository) = (self.host.address(), &self.repository);
        let url = Url::parse(&format!("{scheme}://{address}/v2/{repository}/{path}"));
        Ok(url.with_context(|| format!("{address} is not a valid address"))?)
    }
}
