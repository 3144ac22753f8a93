//! One server's copy of a repository: the registry's own, or a mirror's.

use std::sync::{Arc, OnceLock};

use anyhow::Context as _;
use reqwest::Url;
use reqwest::blocking::Response;

use super::context::Context;
use super::failure::{Failure, Kind};
use super::response;
use super::transport::Transport;
use crate::config::registries::{Host, Mirror};
use crate::image::Reference;
use crate::image::reference::UserInfo;

pub struct Endpoint {
    pub host: Host,
    pub repository: String,
    pub user: Option<UserInfo>,
    /// What a token is asked for, if that is not a pull from the repository.
    pub scopes: Option<Vec<String>>,
    pub context: Arc<Context>,
    /// Under `ENROOT_ALLOW_HTTP` it is unknown until the registry has answered.
    scheme: OnceLock<Scheme>,
    transport: OnceLock<Transport>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Https,
    Http,
}

impl Endpoint {
    pub fn new(reference: &Reference, mirror: Option<&Mirror>, context: &Arc<Context>) -> Self {
        let host = mirror.map_or(reference.registry(), |mirror| &mirror.host);
        let prefix = mirror.map_or("", |mirror| &mirror.prefix);
        Self {
            repository: format!("{prefix}{}", reference.repository()),
            user: reference.user_info().filter(|_| mirror.is_none()).cloned(),
            ..Self::of_host(host, mirror.is_some_and(|m| m.plain_http), context)
        }
    }

    /// The top of a server's API, above its repositories.
    pub fn of_host(host: &Host, is_plain: bool, context: &Arc<Context>) -> Self {
        Self {
            host: host.clone(),
            repository: String::new(),
            user: None,
            scopes: None,
            context: context.clone(),
            scheme: match (is_plain || context.is_plain_http(host), context.allow_http) {
                (true, _) => Scheme::Http.into(),
                (false, false) => Scheme::Https.into(),
                (false, true) => OnceLock::new(),
            },
            transport: OnceLock::new(),
        }
    }

    pub fn with_scopes(self, scopes: Vec<String>) -> Self {
        let scopes = Some(scopes);
        Self { scopes, ..self }
    }

    pub fn with_user(self, user: UserInfo) -> Self {
        let user = Some(user);
        Self { user, ..self }
    }

    pub fn is_plain_http(&self) -> bool {
        self.scheme.get() == Some(&Scheme::Http)
    }

    pub fn transport(&self) -> Result<&Transport, Failure> {
        if let Some(transport) = self.transport.get() {
            return Ok(transport);
        }
        let transport = Transport::new(&self.host, &self.context)?;
        Ok(self.transport.get_or_init(|| transport))
    }

    /// Whether `url` names this server, and not one that it has redirected to.
    pub fn serves(&self, url: &Url) -> bool {
        let is_under = |scheme| {
            self.url(scheme, "")
                .is_ok_and(|u| u.origin() == url.origin())
        };
        is_under(Scheme::Https) || is_under(Scheme::Http)
    }

    /// Calls `send` with the URL of `path` under the repository. While the scheme is unknown, plain
    /// HTTP is tried if no registry answers over HTTPS. Without a port, those are 443 and 80.
    pub fn ask(
        &self,
        path: &str,
        send: impl Fn(Url) -> Result<Response, Failure>,
    ) -> Result<Response, Failure> {
        if let Some(&scheme) = self.scheme.get() {
            return send(self.url(scheme, path)?);
        }
        let probe = |scheme| {
            let answer = send(self.url(scheme, path)?)?;
            if response::is_from_registry(&answer) {
                let _ = self.scheme.set(scheme);
            }
            Ok::<_, Failure>(answer)
        };
        let secure = probe(Scheme::Https);
        if self.scheme.get().is_some() {
            return secure;
        }
        let plain = probe(Scheme::Http);
        match secure {
            _ if self.is_plain_http() => plain,
            Ok(answer) => Ok(answer),
            Err(secure) if secure.kind == Kind::PlainHttp => plain,
            Err(secure) => {
                let plain = plain.map_or_else(|f| f, |answer| response::status_failure(&answer));
                let kind = match plain.kind {
                    Kind::Silent => Kind::Silent,
                    _ => secure.kind,
                };
                Err(kind.because(format!("{secure}; over plain HTTP: {plain}")))
            }
        }
    }

    fn url(&self, scheme: Scheme, path: &str) -> Result<Url, Failure> {
        let scheme = match scheme {
            Scheme::Https => "https",
            Scheme::Http => "http",
        };
        let (address, repository) = (self.host.address(), &self.repository);
        let slash = if repository.is_empty() { "" } else { "/" };
        let url = Url::parse(&format!(
            "{scheme}://{address}/v2/{repository}{slash}{path}"
        ));
        Ok(url.with_context(|| format!("{address} is not a valid address"))?)
    }
}
