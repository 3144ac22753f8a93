//! HTTP to one registry and the hosts that it points to: proxies, time limits and redirects.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use reqwest::blocking::{Client, Request, Response};
use reqwest::header::{AUTHORIZATION, LOCATION};
use reqwest::{NoProxy, Proxy, Url, redirect};

use super::address::{host_of, is_same_server};
use super::context::Context;
use super::failure::{Failure, Kind, root_cause};
use super::retry::RetryPolicy;
use super::{response, trust};
use crate::config::SETTINGS_PATH;
use crate::config::registries::Host;

const MAX_REDIRECTS: usize = 10;

pub struct Transport {
    client: Client,
    registry: Host,
    check_timeout: Duration,
    has_proxy: bool,
}

impl Transport {
    pub fn new(registry: &Host, context: &Context) -> Result<Self> {
        let settings = &context.settings;
        let authority = settings.hosts.get(registry).and_then(|h| h.ca.as_ref());
        let tls = trust::tls_config(authority.map(|ca| &*ca.0), &context.environment)?;
        let builder = Client::builder()
            .use_preconfigured_tls(tls)
            .user_agent(concat!("pyxis-rs/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .tcp_nodelay(true)
            .connect_timeout(settings.connect_timeout.0)
            // The blocking client applies this to each read, not to the whole transfer.
            .timeout(settings.stall_timeout.0)
            .no_proxy();
        let proxies = proxies(context)?;
        Ok(Self {
            has_proxy: !proxies.is_empty(),
            client: (proxies.into_iter().fold(builder, |b, proxy| b.proxy(proxy)))
                .build()
                .context("cannot set up an HTTP client")?,
            registry: registry.clone(),
            check_timeout: settings.check_timeout.0,
        })
    }

    /// Sends `request` and follows redirects. Its secrets go only to the host that it names.
    pub fn send(&self, mut request: Request, retry: RetryPolicy) -> Result<Response, Failure> {
        if retry == RetryPolicy::Brief {
            *request.timeout_mut() = Some(self.check_timeout);
        }
        let first = request.url().clone();
        let refuse = |what: &str| Kind::Refused.because(format!("{} {what}", host_of(&first)));
        for _ in 0..=MAX_REDIRECTS {
            let copy = request
                .try_clone()
                .context("a request cannot be repeated")?;
            let response = self.client.execute(copy).map_err(|error| {
                if error.is_timeout() {
                    // Dropping the last handle would wait for a name look-up that still hangs.
                    std::mem::forget(self.client.clone());
                }
                self.explain(&error, request.url())
            })?;
            if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
                return Ok(response);
            }
            let location = response.headers().get(LOCATION);
            let target = location
                .and_then(|value| request.url().join(value.to_str().ok()?).ok())
                .filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or_else(|| refuse("redirects to no valid address"))?;
            // A blob is checked against its digest, so it alone may come in the clear.
            let is_blob = first.path().rsplit('/').nth(1) == Some("blobs");
            if first.scheme() == "https" && target.scheme() == "http" && !is_blob {
                return Err(refuse("redirects from HTTPS to plain HTTP"));
            }
            if !is_same_server(&first, &target) {
                request.headers_mut().remove(AUTHORIZATION);
                if request.body().is_some() {
                    return Err(refuse("redirects the login to another host"));
                }
            }
            response::discard(response);
            *request.url_mut() = target;
        }
        Err(refuse("redirects without end"))
    }

    /// The message never quotes the URL, whose query may be a signature.
    fn explain(&self, error: &reqwest::Error, url: &Url) -> Failure {
        let cause = root_cause(error);
        let setting = |line: &str| {
            let registry = &self.registry;
            format!("{line} under [registries.hosts.\"{registry}\"] in {SETTINGS_PATH}")
        };
        use rustls::{
            CertificateError::{BadSignature, UnknownIssuer},
            Error as Tls,
        };
        let (kind, reason) = match cause.downcast_ref::<Tls>() {
            // A renewed authority keeps its name, so the old one seems to have signed badly.
            Some(Tls::InvalidCertificate(UnknownIssuer | BadSignature)) => (
                Kind::Unreachable,
                "its certificate is from an unknown authority; name that as ".to_owned()
                    + &setting("ca = \"FILE\""),
            ),
            Some(Tls::InvalidCertificate(_)) => (Kind::Unreachable, cause.to_string()),
            Some(Tls::InvalidMessage(_)) if error.is_connect() => (
                Kind::PlainHttp,
                "it does not speak TLS; to allow that, set ".to_owned()
                    + &setting("plain_http = true"),
            ),
            _ if error.is_timeout() => (Kind::Transient, "no answer in time".into()),
            // The resolver's and the tunnel's errors have no public type.
            _ => match cause.to_string() {
                text if text.contains("not known") => (Kind::Unreachable, "no such host".into()),
                text if text.contains("proxy auth") => (Kind::Unreachable, text),
                text => (Kind::Transient, text),
            },
        };
        let proxy = if self.has_proxy {
            " (with a proxy set)"
        } else {
            ""
        };
        kind.because(format!("cannot reach {}{proxy}: {reason}", host_of(url)))
    }
}

/// The job's proxies, else the site's. This machine is always reached directly.
fn proxies(context: &Context) -> Result<Vec<Proxy>> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_uppercase()]
            .into_iter()
            .find_map(|name| {
                let value = context.environment.text(&name)?.trim();
                (!value.is_empty()).then_some((name, value))
            })
    };
    let mut direct = context.settings.no_proxy.clone();
    direct.extend(variable("no_proxy").map(|(_, list)| list.to_owned()));
    let direct = direct.join(",").replace("*.", ".") + ",localhost,127.0.0.0/8,::1";
    if direct.split(',').any(|entry| entry.trim() == "*") {
        return Ok(Vec::new());
    }
    let mut proxies = Vec::new();
    for name in ["https_proxy", "http_proxy"] {
        let site = context.settings.proxy.as_ref();
        let chosen = (variable(name).or_else(|| variable("all_proxy")))
            .or_else(|| site.map(|url| ("proxy".into(), url.0.as_str())));
        let Some((source, url)) = chosen else {
            continue;
        };
        let proxy = match (name, url.split_once("://").map(|(scheme, _)| scheme)) {
            ("https_proxy", None | Some("http" | "https")) => Proxy::https(url).ok(),
            (_, None | Some("http" | "https")) => Proxy::http(url).ok(),
            // Often a SOCKS proxy for other programs.
            _ if source.eq_ignore_ascii_case("all_proxy") => continue,
            _ => None,
        };
        // The URL may hold a password.
        let proxy = proxy.ok_or_else(|| anyhow!("{source} is not of the form http://HOST:PORT"))?;
        proxies.push(proxy.no_proxy(NoProxy::from_string(&direct)));
    }
    Ok(proxies)
}
