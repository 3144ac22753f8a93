//! Requests to one endpoint, with the authorizations that challenges have led to.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use reqwest::blocking::{Request, Response};
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Method, Url};

use super::address::{host_of, is_same_server};
use super::body::Body;
use super::challenge::Challenge;
use super::endpoint::Endpoint;
use super::failure::{Failure, Kind};
use super::login::{Authorization, Challenger};
use super::retry::Wait;
use super::{reason, response};

/// Enough for a gateway and the registry behind it, with two challenges each.
const MAX_LOGINS_PER_REQUEST: usize = 4;

pub struct Session {
    pub endpoint: Endpoint,
    /// The endpoint's, and one for each registry that it redirects to.
    authorizations: Mutex<Vec<Arc<Authorization>>>,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// A path under the repository.
    Path(&'a str),
    /// The address at which an earlier request ended.
    Address(&'a Url),
}

impl Session {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            authorizations: Mutex::default(),
        }
    }

    fn authorizations(&self) -> MutexGuard<'_, Vec<Arc<Authorization>>> {
        (self.authorizations.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn login_in_use(&self) -> Option<serde_json::Value> {
        let known = self.authorizations();
        known
            .iter()
            .find(|auth| self.endpoint.serves(&auth.server))?
            .login
            .clone()
    }

    /// Makes one attempt at `target`, and logs in if challenged. Only a success is `Ok`.
    pub fn request(
        &self,
        method: Method,
        target: Target,
        headers: &HeaderMap,
        wait: Wait,
    ) -> Result<Response, Failure> {
        self.request_with(method, target, (headers, None), wait)
    }

    /// The same for a request that may have a body.
    pub fn request_with(
        &self,
        method: Method,
        target: Target,
        (headers, body): (&HeaderMap, Option<&Body>),
        wait: Wait,
    ) -> Result<Response, Failure> {
        let transport = self.endpoint.transport()?;
        let mut answered = Vec::new();
        loop {
            let known = self.authorizations().clone();
            let send = |url| {
                let mut request = Request::new(method.clone(), url);
                *request.headers_mut() = headers.clone();
                transport.send_with(request, body, wait, |url| find(&known, url)?.header.clone())
            };
            let answer = match target {
                Target::Path(path) => self.endpoint.ask(path, send)?,
                Target::Address(url) => send(url.clone())?,
            };
            if answer.status().is_success() {
                return Ok(answer);
            }
            let url = answer.url().clone();
            let used = find(&known, &url);
            let next = challenges(&answer, used)
                .map(|challenge| (url.origin(), challenge))
                .find(|next| !answered.contains(next) && answered.len() < MAX_LOGINS_PER_REQUEST);
            let Some((next, challenger)) = next.zip(Challenger::at(&self.endpoint, &url)) else {
                return Err(failure(answer, used.map(Arc::as_ref)));
            };
            response::discard(answer);
            // Of the threads that hold an expired token, one renews it.
            let mut shared = self.authorizations();
            if find(&shared, &url).map(Arc::as_ptr) == used.map(Arc::as_ptr) {
                let renewed = challenger.authorize(&next.1, wait)?;
                shared.retain(|other| !is_same_server(&other.server, &url));
                shared.push(Arc::new(renewed));
                answered.push(next);
            }
        }
    }
}

fn find<'a>(known: &'a [Arc<Authorization>], url: &Url) -> Option<&'a Arc<Authorization>> {
    known.iter().find(|auth| is_same_server(&auth.server, url))
}

/// The challenges to answer after a denial, in order. The one that gave the refused authorization
/// comes first: for an expired token nvcr.io names a realm that serves no anonymous client, and
/// other registries send a 403 or no challenge.
fn challenges(
    answer: &Response,
    used: Option<&Arc<Authorization>>,
) -> impl Iterator<Item = Challenge> + use<> {
    let status = answer.status().as_u16();
    let earlier = used.filter(|_| matches!(status, 401 | 403));
    let values = answer.headers().get_all(WWW_AUTHENTICATE).iter();
    let values: Vec<_> = values.filter_map(|value| value.to_str().ok()).collect();
    let sent = Challenge::parse(&values.join(",")).filter(|_| status == 401);
    (earlier.map(|auth| auth.challenge.clone()).into_iter()).chain(sent)
}

fn failure(answer: Response, auth: Option<&Authorization>) -> Failure {
    let (host, status) = (host_of(answer.url()), answer.status().as_u16());
    let denial = |kind: Kind| match auth {
        Some(auth) => kind.because(format!("access denied ({status}) {}", auth.description)),
        None => kind.because(format!("access denied ({status}) by {host}")),
    };
    let failure = match status {
        401 => denial(Kind::Refused),
        403 => denial(Kind::Forbidden),
        404 => return Kind::Missing.because(format!("not found (404) on {host}")),
        _ => response::status_failure(&answer),
    };
    let sent = auth.and_then(|auth| auth.header.as_ref());
    reason::add(failure, answer, sent, None)
}
