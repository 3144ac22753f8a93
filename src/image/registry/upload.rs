//! Pushing to one repository of a registry. Mirrors play no part in it.
//!
//! A blob goes in one request, because some registries take no chunks, and the others disagree on
//! their size.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Cursor;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context as _, Result};
use reqwest::blocking::Response;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode, Url};

use super::address::host_of;
use super::body::Body;
use super::context::Context;
use super::endpoint::Endpoint;
use super::failure::{Failure, Kind};
use super::response;
use super::retry::{Backoff, Wait};
use super::session::{Session, Target};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Digest, Documents, Reference};

const UPLOADS: &str = "blobs/uploads/";

pub struct Uploader {
    reference: Reference,
    context: Arc<Context>,
    session: Session,
    /// One for each repository that blobs are mounted from. A token service may refuse a whole token
    /// for one of its scopes.
    mounting: Mutex<HashMap<String, Session>>,
}

impl Uploader {
    /// This makes no request yet.
    pub fn new(reference: &Reference, site: &Site, environment: &Environment) -> Result<Self> {
        let context = Arc::new(Context::new(site, environment)?);
        Ok(Self {
            session: session(reference, None, &context),
            mounting: Mutex::default(),
            reference: reference.clone(),
            context,
        })
    }

    /// Begins an upload and cancels it, which is the only way to ask a registry for write access.
    pub fn check_access(&self) -> Result<()> {
        self.with_retries(|wait| {
            let begun = begin(&self.session, UPLOADS, wait)?;
            location(&begun)?;
            cancel(&self.session, begun);
            Ok(())
        })
    }

    /// The login that the registry has taken, as an auth file has it.
    pub fn login_in_use(&self) -> Option<serde_json::Value> {
        self.session.login_in_use()
    }

    pub fn has_blob(&self, digest: &Digest) -> Result<bool> {
        self.with_retries(|wait| self.head(digest, wait))
    }

    /// Asks the registry to take a blob from its repository `from`. Returns whether it has.
    pub fn mount(&self, digest: &Digest, from: &str) -> bool {
        let mut sessions = self.mounting.lock().unwrap_or_else(PoisonError::into_inner);
        let open = || session(&self.reference, Some(from), &self.context);
        let session = sessions.entry(from.into()).or_insert_with(open);
        let path = format!("{UPLOADS}?mount={digest}&from={from}");
        let Ok(answer) = begin(session, &path, Wait::Doubled(0)) else {
            return false;
        };
        let is_mounted = answer.status() == StatusCode::CREATED;
        match is_mounted {
            true => response::discard(answer),
            false => cancel(session, answer),
        }
        is_mounted
    }

    pub fn put_blob(&self, digest: &Digest, body: &Body) -> Result<()> {
        let mut is_retry = false;
        let sent = Backoff::new(self.context.limits.layer_retries).repeat(|wait| {
            // The last attempt may have lost only the answer.
            if std::mem::replace(&mut is_retry, true) && self.head(digest, wait)? {
                return Ok(());
            }
            let mut url = location(&begin(&self.session, UPLOADS, wait)?)?;
            url.query_pairs_mut()
                .append_pair("digest", &digest.to_string());
            let sent = self.put(
                Target::Address(&url),
                "application/octet-stream",
                body,
                wait,
            );
            sent.map_err(|failure| match failure.kind {
                // The registry has forgotten the upload, as after a restart.
                Kind::Missing => Kind::Transient.because(failure.message),
                _ => failure,
            })
        });
        Ok(sent?)
    }

    /// Sends the config, and then the manifest, which moves the tag. Call it after the layers.
    pub fn put_image(&self, documents: &Documents) -> Result<()> {
        if !self.has_blob(&documents.config_digest)? {
            with_bytes(&documents.config, |body| {
                self.put_blob(&documents.config_digest, body)
            })?;
        }
        let path = format!("manifests/{}", self.reference.tag());
        with_bytes(&documents.manifest, |body| {
            self.with_retries(|wait| {
                self.put(Target::Path(&path), documents.media_type(), body, wait)
            })
        })
    }

    fn head(&self, digest: &Digest, wait: Wait) -> Result<bool, Failure> {
        let path = format!("blobs/{digest}");
        match (self.session).request(Method::HEAD, Target::Path(&path), &HeaderMap::new(), wait) {
            Ok(_) => Ok(true),
            Err(failure) if failure.kind.is_outage() => Err(failure),
            // For a repository that does not exist yet, some registries deny access.
            Err(_) => Ok(false),
        }
    }

    fn put(
        &self,
        target: Target,
        media_type: &str,
        body: &Body,
        wait: Wait,
    ) -> Result<(), Failure> {
        let media_type = HeaderValue::try_from(media_type).context("a bad media type")?;
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, media_type)]);
        let answer = (self.session).request_with(Method::PUT, target, (&headers, Some(body)), wait);
        let answer = answer?;
        // A portal answers any request with its page, and a save deletes its container after a success.
        let is_stored = answer.status() == StatusCode::CREATED
            || answer.headers().contains_key("docker-content-digest");
        response::discard(answer);
        is_stored
            .then_some(())
            .ok_or_else(|| no_registry(&self.session.endpoint.host))
    }

    fn with_retries<T>(&self, attempt: impl FnMut(Wait) -> Result<T, Failure>) -> Result<T> {
        Ok(Backoff::new(self.context.limits.retries).repeat(attempt)?)
    }
}

fn session(reference: &Reference, from: Option<&str>, context: &Arc<Context>) -> Session {
    let own = format!("repository:{}:pull,push", reference.repository());
    let other = from.map(|from| format!("repository:{from}:pull"));
    let scopes = [own].into_iter().chain(other).collect();
    Session::new(Endpoint::new(reference, None, context).with_scopes(scopes))
}

fn begin(session: &Session, path: &str, wait: Wait) -> Result<Response, Failure> {
    let headers = HeaderMap::from_iter([(CONTENT_LENGTH, 0.into())]);
    let answer = session.request(Method::POST, Target::Path(path), &headers, wait);
    answer.map_err(|mut failure| {
        if matches!(failure.kind, Kind::Refused | Kind::Forbidden) {
            let host = &session.endpoint.host;
            failure.message += &format!("; `pyxis login {host}` stores a login that may push");
        }
        failure
    })
}

/// A registry removes an unused upload by itself in the end, so a failure does not matter.
fn cancel(session: &Session, begun: Response) {
    let url = location(&begun);
    response::discard(begun);
    if let Ok(url) = url {
        let _ = session.request(
            Method::DELETE,
            Target::Address(&url),
            &HeaderMap::new(),
            Wait::Brief,
        );
    }
}

/// Where the blob of an upload that has begun is to be sent.
fn location(begun: &Response) -> Result<Url, Failure> {
    let asked = begun.url();
    let url = response::header(begun, LOCATION).and_then(|text| asked.join(text).ok());
    let mut url = url.ok_or_else(|| no_registry(&host_of(asked)))?;
    // A registry behind a proxy that ends TLS takes itself for one with plain HTTP.
    if asked.scheme() == "https" && url.scheme() == "http" {
        let _ = url.set_scheme("https");
    }
    Ok(url)
}

fn no_registry(host: &impl Display) -> Failure {
    Kind::Unreachable.because(format!("{host} does not answer like a registry"))
}

fn with_bytes(bytes: &[u8], send: impl FnOnce(&Body) -> Result<()>) -> Result<()> {
    send(&Body {
        size: bytes.len() as u64,
        open: &|| Ok(Box::new(Cursor::new(bytes.to_vec()))),
        on_progress: &|_| (),
    })
}
