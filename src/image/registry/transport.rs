//! HTTP to one registry and the hosts that it points to: time limits and redirects.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result};
use reqwest::blocking::{Client, Request, Response};
use reqwest::header::{AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Proxy, Url, redirect};
use rustls::ClientConfig;

use super::address::{host_of, is_same_server};
use super::body::Body;
use super::context::Context;
use super::failure::{Failure, Kind, root_cause};
use super::limits::TimeLimit;
use super::proxies::proxies;
use super::retry::Wait;
use super::{response, tls_failure, trust};
use crate::config::registries::Host;

const MAX_REDIRECTS: usize = 10;

pub struct Transport {
    registry: Host,
    context: Arc<Context>,
    tls: ClientConfig,
    proxies: Vec<Proxy>,
    /// A client has one limit on silence, so a longer wait takes another client.
    clients: Mutex<BTreeMap<Option<Duration>, Client>>,
}

impl Transport {
    pub fn new(registry: &Host, context: &Arc<Context>) -> Result<Self> {
        Ok(Self {
            registry: registry.clone(),
            context: context.clone(),
            tls: trust::tls_config(registry, context)?,
            proxies: proxies(context)?,
            clients: Mutex::default(),
        })
    }

    fn client(&self, silence: Option<Duration>) -> Result<Client> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&silence) {
            return Ok(client.clone());
        }
        let builder = Client::builder()
            .use_preconfigured_tls(self.tls.clone())
            .user_agent(concat!("pyxis-rs/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .tcp_nodelay(true)
            .connect_timeout(self.context.limits.connect_timeout.duration)
            // The blocking client applies this to each read, not to the whole transfer.
            .timeout(silence)
            .no_proxy();
        let builder = (self.proxies.iter().cloned()).fold(builder, |b, proxy| b.proxy(proxy));
        let client = builder.build().context("cannot set up an HTTP client")?;
        Ok(clients.entry(silence).or_insert(client).clone())
    }

    /// Sends `request` and follows redirects. `authorization` gives that header for each address on
    /// the way. A body goes only to the server that `request` names.
    pub fn send(
        &self,
        request: Request,
        wait: Wait,
        authorization: impl Fn(&Url) -> Option<HeaderValue>,
    ) -> Result<Response, Failure> {
        self.send_with(request, None, wait, authorization)
    }

    /// The same with a `body` that is streamed. That holds no login, and so follows any redirect.
    pub fn send_with(
        &self,
        mut request: Request,
        body: Option<&Body>,
        wait: Wait,
        authorization: impl Fn(&Url) -> Option<HeaderValue>,
    ) -> Result<Response, Failure> {
        let limits = &self.context.limits;
        let (limit, client) = match wait {
            Wait::Brief => {
                *request.timeout_mut() = limits.check_timeout.duration;
                let client = self.client(limits.stall_timeout.duration)?;
                (limits.check_timeout, client)
            }
            Wait::Doubled(times) => {
                let limit = limits.stall_timeout.doubled(times);
                (limit, self.client(limit.duration)?)
            }
        };
        let first = request.url().clone();
        let refuse = |what: &str| Kind::Refused.because(format!("{} {what}", host_of(&first)));
        for _ in 0..=MAX_REDIRECTS {
            let mut copy = request
                .try_clone()
                .context("a request cannot be repeated")?;
            let header = authorization(request.url()).map(|value| (AUTHORIZATION, value));
            copy.headers_mut().extend(header);
            let outcome = match body {
                // A client's time limit would cover the whole upload.
                Some(body) => body.send(self.client(None)?, copy, limit)?,
                None => client.execute(copy),
            };
            let mut response = outcome.map_err(|error| {
                if error.is_timeout() {
                    // Dropping the last handle would wait for a name look-up that still hangs.
                    std::mem::forget(client.clone());
                }
                self.explain(&error, request.url(), limit)
            })?;
            if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
                // `response::broken` names the limit if the body stalls.
                response.extensions_mut().insert(limit);
                return Ok(response);
            }
            let location = response.headers().get(LOCATION);
            let target = location
                .and_then(|value| request.url().join(value.to_str().ok()?).ok())
                .filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or_else(|| refuse("redirects to no valid address"))?;
            // A blob is checked against its digest, so it may always come in the clear.
            let is_blob = first.path().rsplit('/').nth(1) == Some("blobs");
            let is_downgrade = first.scheme() == "https" && target.scheme() == "http";
            if is_downgrade && !is_blob && !self.context.allow_http {
                return Err(refuse("redirects from HTTPS to plain HTTP"));
            }
            if !is_same_server(&first, &target) && request.body().is_some() {
                return Err(refuse("redirects the login to another host"));
            }
            response::discard(response);
            *request.url_mut() = target;
        }
        Err(refuse("redirects without end"))
    }

    /// The message never quotes the URL, whose query may be a signature.
    fn explain(&self, error: &reqwest::Error, url: &Url, limit: TimeLimit) -> Failure {
        let cause = root_cause(error);
        let tls = cause.downcast_ref().filter(|_| error.is_connect());
        let (kind, reason) = match tls.and_then(|tls| tls_failure::explain(tls, &self.registry)) {
            Some(explained) => explained,
            None if error.is_timeout() && error.is_connect() => {
                let limit = self.context.limits.connect_timeout;
                (Kind::Transient, format!("no connection {limit}"))
            }
            None if error.is_timeout() => (Kind::Silent, format!("no answer {limit}")),
            // The resolver's and the tunnel's errors have no public type.
            None => match cause.to_string() {
                text if text.contains("not known") => (Kind::Unreachable, "no such host".into()),
                text if text.contains("proxy auth") => (Kind::Unreachable, text),
                text => (Kind::Transient, text),
            },
        };
        let proxy = match self.proxies.is_empty() {
            true => "",
            false => " (with a proxy set)",
        };
        kind.because(format!("cannot reach {}{proxy}: {reason}", host_of(url)))
    }
}
