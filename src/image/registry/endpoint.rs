//! One server's copy of a repository: the registry's own, or a mirror's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::Context as _;
use reqwest::blocking::{Request, Response};
use reqwest::header::{AUTHORIZATION, HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Method, Url};

use super::challenge::Challenge;
use super::failure::{Failure, Kind};
use super::login::{self, Pass};
use super::transport::{Transport, host_of, is_same_server};
use super::{Context, Patience, response};
use crate::config::registries::{Host, Mirror};
use crate::image::Reference;

pub struct Endpoint {
    pub host: Host,
    pub repository: String,
    pub user: Option<String>,
    pub context: Arc<Context>,
    plain_http: AtomicBool,
    transport: OnceLock<Transport>,
    pass: Mutex<Option<Arc<Pass>>>,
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
            pass: Mutex::default(),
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

    /// One attempt at `path` under the repository, logging in if need be. Only a success is `Ok`.
    pub fn request(
        &self,
        method: Method,
        path: &str,
        headers: &HeaderMap,
        patience: Patience,
    ) -> Result<Response, Failure> {
        let lock = || self.pass.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pass = lock().clone();
        let mut is_fresh = false;
        loop {
            let url = self.url(path)?;
            let mut request = Request::new(method.clone(), url.clone());
            *request.headers_mut() = headers.clone();
            if let Some(value) = pass.as_ref().and_then(|pass| pass.authorization.clone()) {
                request.headers_mut().insert(AUTHORIZATION, value);
            }
            let answer = match self.transport()?.send(request, patience) {
                Err(failure) if failure.kind == Kind::PlainHttp && self.fall_back(&url) => continue,
                other => other?,
            };
            if answer.status().is_success() {
                return Ok(answer);
            }
            // A host that we were redirected to has no claim to this registry's login.
            let is_ours = is_same_server(&url, answer.url());
            let challenge = challenge_in(&answer).filter(|_| is_ours && !is_fresh);
            let Some(challenge) = challenge else {
                return Err(failure(answer, pass.as_deref().filter(|_| is_ours)));
            };
            response::discard(answer);
            // Of the threads that hold an expired pass, one renews it.
            let mut shared = lock();
            if shared.as_ref().map(Arc::as_ptr) == pass.as_ref().map(Arc::as_ptr) {
                *shared = Some(Arc::new(login::answer(self, &challenge, patience)?));
                is_fresh = true;
            }
            pass = shared.clone();
        }
    }

    /// Turns to plain HTTP if Enroot's setting allows it and `failed` did not use it already.
    fn fall_back(&self, failed: &Url) -> bool {
        let is_allowed = self.context.allow_http && failed.scheme() == "https";
        self.plain_http.fetch_or(is_allowed, Relaxed);
        is_allowed
    }

    fn url(&self, path: &str) -> Result<Url, Failure> {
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

fn challenge_in(answer: &Response) -> Option<Challenge> {
    let values = answer.headers().get_all(WWW_AUTHENTICATE).iter();
    let values: Vec<_> = values.filter_map(|value| value.to_str().ok()).collect();
    Challenge::parse(&values.join(",")).filter(|_| answer.status() == 401)
}

fn failure(answer: Response, pass: Option<&Pass>) -> Failure {
    let host = host_of(answer.url());
    let mut failure = match (answer.status().as_u16(), pass) {
        (401, Some(pass)) => return pass.denied(401),
        (403, Some(pass)) => pass.denied(403),
        (status @ (401 | 403), None) => {
            Kind::Refused.because(format!("access denied ({status}) by {host}"))
        }
        (404, _) => return Kind::Missing.because(format!("not found (404) on {host}")),
        _ => response::status_failure(&answer),
    };
    if let Some(mut words) = response::explanation(answer) {
        let sent = pass.and_then(|pass| pass.authorization.as_ref()?.to_str().ok());
        // A server may quote the request's headers.
        if let Some((_, secret)) = sent.and_then(|value| value.split_once(' ')) {
            let start = secret.get(..16).unwrap_or(secret);
            words.truncate(words.find(start).unwrap_or(words.len()));
        }
        failure.message += &format!(": {words}");
    }
    failure
}
