//! One repository of a registry: its tags, manifests and blobs.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use reqwest::Method;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};

use super::connections::Connections;
use super::context::Context;
use super::download::{Buffers, Download};
use super::failure::{Failure, Kind};
use super::limits::Retries;
use super::mirrors::Mirrors;
use super::response;
use super::retry::{Backoff, RetryPolicy, Wait};
use super::session::{Session, Target};
use super::stream::Blob;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::manifest::{self, Document};
use crate::image::{Digest, Documents, Layer, Manifest, Platform, Reference};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub struct Repository {
    reference: Reference,
    context: Arc<Context>,
    mirrors: Arc<Mirrors>,
    buffers: Arc<Buffers>,
    connections: Arc<Connections>,
    has_pull_failed: Arc<AtomicBool>,
}

impl Repository {
    pub fn new(reference: &Reference, site: &Site, environment: &Environment) -> Result<Self> {
        let context = Arc::new(Context::new(site, environment)?);
        Ok(Self {
            reference: reference.clone(),
            mirrors: Arc::new(Mirrors::new(reference, &context)),
            buffers: Arc::default(),
            connections: Arc::new(Connections::new(context.limits.max_connections)),
            has_pull_failed: Arc::default(),
            context,
        })
    }

    /// Asks the servers in turn, round after round while that may help.
    fn with_retries<T>(
        &self,
        retry: RetryPolicy,
        attempt: impl Fn(&Session, Wait) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let backoff = Backoff::new(match retry {
            RetryPolicy::Brief => Retries::default(),
            RetryPolicy::Full => self.context.limits.retries,
        });
        backoff.repeat(|wait| {
            let wait = match retry {
                RetryPolicy::Brief => Wait::Brief,
                RetryPolicy::Full => wait,
            };
            Ok(self.mirrors.ask(|session| attempt(session, wait))?.0)
        })
    }

    fn document(&self, kind: Document, digest: &Digest) -> Result<Vec<u8>> {
        let content = self.with_retries(RetryPolicy::Full, |session, wait| {
            let content = fetch(session, kind, &digest.to_string(), wait)?;
            digest.verify(&content).map_err(|error| {
                let (name, host) = (kind.name(), &session.endpoint.host);
                Kind::Corrupt.because(format!("the {name} from {host} has a {error}"))
            })?;
            Ok(content)
        });
        content.map_err(|failure| match failure.kind {
            Kind::Missing => {
                anyhow::Error::new(failure).context(format!("{} {digest}", kind.name()))
            }
            _ => failure.into(),
        })
    }

    pub fn current_digest(&self, retry: RetryPolicy) -> Result<Digest> {
        if let Some(digest) = self.reference.digest() {
            return Ok(digest.clone());
        }
        let tag = self.reference.tag();
        Ok(self.with_retries(retry, |session, wait| tag_digest(session, tag, wait))?)
    }

    pub fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<(Manifest, Documents)> {
        self.has_pull_failed.store(false, Relaxed);
        manifest::resolve(digest, platform, |kind, digest| self.document(kind, digest))
    }

    pub fn manifest_digest(&self, digest: &Digest, platform: &Platform) -> Result<Digest> {
        manifest::select(digest, platform, |kind, digest| self.document(kind, digest))
            .map(|(digest, ..)| digest)
    }

    /// Waits while other layers have all the connections that are allowed.
    pub fn layer(&self, layer: &Layer) -> Result<Box<dyn Read + Send>> {
        let blob = Blob {
            mirrors: self.mirrors.clone(),
            digest: layer.digest.clone(),
            size: layer.size,
            retries: self.context.limits.layer_retries,
            redirect: Arc::default(),
            share: Arc::new(self.connections.share()),
            has_pull_failed: self.has_pull_failed.clone(),
        };
        let connections = self.context.settings.connections.get().into();
        let download = Download::start(blob, self.buffers.clone(), connections);
        Ok(Box::new(download))
    }
}

/// Docker Hub does not count a HEAD request against its pull limit.
fn tag_digest(session: &Session, tag: &str, wait: Wait) -> Result<Digest, Failure> {
    let path = format!("manifests/{tag}");
    match session.request(Method::HEAD, Target::Path(&path), &accept_manifests(), wait) {
        Ok(answer) => {
            let digest = response::header(&answer, "docker-content-digest");
            if let Some(digest) = digest.and_then(|digest| digest.parse().ok()) {
                return Ok(digest);
            }
        }
        // The server may not know HEAD, and only the answer to a GET gives its reason.
        Err(failure) if matches!(failure.kind, Kind::Rejected | Kind::Forbidden) => {}
        Err(failure) => return Err(failure),
    }
    let content = fetch(session, Document::Manifest, tag, wait)?;
    // A proxy's own page must not pass for a new version of the image.
    match serde_json::from_slice::<serde::de::IgnoredAny>(&content) {
        Ok(_) => Ok(Digest::of(&content)),
        Err(_) => Err(Kind::Unreachable.because(format!(
            "{} does not answer like a registry",
            session.endpoint.host
        ))),
    }
}

fn fetch(session: &Session, kind: Document, name: &str, wait: Wait) -> Result<Vec<u8>, Failure> {
    let (path, headers) = match kind {
        Document::Manifest => (format!("manifests/{name}"), accept_manifests()),
        Document::Config => (format!("blobs/{name}"), HeaderMap::new()),
    };
    let answer = session.request(Method::GET, Target::Path(&path), &headers, wait)?;
    kind.check_size(answer.content_length().unwrap_or_default())?;
    let content = response::body(answer, kind.limit())?;
    kind.check_size(content.len() as u64)?;
    Ok(content)
}

fn accept_manifests() -> HeaderMap {
    HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))])
}
