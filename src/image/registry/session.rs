//! Requests to one endpoint, with the authorization that its last challenge led to.

use std::sync::{Arc, Mutex, PoisonError};

use reqwest::Method;
use reqwest::blocking::{Request, Response};
use reqwest::header::{AUTHORIZATION, HeaderMap, WWW_AUTHENTICATE};

use super::address::{host_of, is_same_server};
use super::challenge::Challenge;
use super::endpoint::Endpoint;
use super::failure::{Failure, Kind};
use super::login::{self, Authorization};
use super::response;
use super::retry::RetryPolicy;

pub struct Session {
    pub endpoint: Endpoint,
    auth: Mutex<Option<Arc<Authorization>>>,
}

impl Session {
    pub fn new(endpoint: Endpoint) -> Self {
        let auth = Mutex::default();
        Self { endpoint, auth }
    }

    /// Makes one attempt at `path` under the repository, and logs in if challenged. Only a success
    /// is `Ok`.
    pub fn request(
        &self,
        method: Method,
        path: &str,
        headers: &HeaderMap,
        retry: RetryPolicy,
    ) -> Result<Response, Failure> {
        let lock = || self.auth.lock().unwrap_or_else(PoisonError::into_inner);
        let mut auth = lock().clone();
        let mut is_fresh = false;
        loop {
            let url = self.endpoint.url(path)?;
            let mut request = Request::new(method.clone(), url.clone());
            *request.headers_mut() = headers.clone();
            if let Some(value) = auth.as_ref().and_then(|auth| auth.header.clone()) {
                request.headers_mut().insert(AUTHORIZATION, value);
            }
            let answer = match self.endpoint.transport()?.send(request, retry) {
                Err(failure)
                    if failure.kind == Kind::PlainHttp && self.endpoint.fall_back(&url) =>
                {
                    continue;
                }
                other => other?,
            };
            if answer.status().is_success() {
                return Ok(answer);
            }
            // A host that we were redirected to has no claim to this registry's login.
            let is_ours = is_same_server(&url, answer.url());
            let challenge = challenge_in(&answer).filter(|_| is_ours && !is_fresh);
            let Some(challenge) = challenge else {
                return Err(failure(answer, auth.as_deref().filter(|_| is_ours)));
            };
            response::discard(answer);
            // Of the threads that hold an expired token, one renews it.
            let mut shared = lock();
            if shared.as_ref().map(Arc::as_ptr) == auth.as_ref().map(Arc::as_ptr) {
                *shared = Some(Arc::new(login::authorize(
                    &self.endpoint,
                    &challenge,
                    retry,
                )?));
                is_fresh = true;
            }
            auth = shared.clone();
        }
    }
}

fn challenge_in(answer: &Response) -> Option<Challenge> {
    let values = answer.headers().get_all(WWW_AUTHENTICATE).iter();
    let values: Vec<_> = values.filter_map(|value| value.to_str().ok()).collect();
    Challenge::parse(&values.join(",")).filter(|_| answer.status() == 401)
}

fn failure(answer: Response, auth: Option<&Authorization>) -> Failure {
    let host = host_of(answer.url());
    let mut failure = match (answer.status().as_u16(), auth) {
        (401, Some(auth)) => return auth.denied(401),
        (403, Some(auth)) => auth.denied(403),
        (status @ (401 | 403), None) => {
            Kind::Refused.because(format!("access denied ({status}) by {host}"))
        }
        (404, _) => return Kind::Missing.because(format!("not found (404) on {host}")),
        _ => response::status_failure(&answer),
    };
    if let Some(mut words) = response::explanation(answer) {
        let sent = auth.and_then(|auth| auth.header.as_ref()?.to_str().ok());
        // A server may quote the request's headers.
        if let Some((_, secret)) = sent.and_then(|value| value.split_once(' ')) {
            let start = secret.get(..16).unwrap_or(secret);
            words.truncate(words.find(start).unwrap_or(words.len()));
        }
        failure.message += &format!(": {words}");
    }
    failure
}
