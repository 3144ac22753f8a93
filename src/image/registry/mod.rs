//! A client for the OCI distribution protocol, for pulling only.

mod challenge;
mod download;
mod endpoint;
mod failure;
mod login;
mod mirrors;
mod response;
mod retry;
mod stream;
mod transport;
mod trust;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use reqwest::Method;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};

use self::download::{Buffers, Download};
use self::endpoint::Endpoint;
pub use self::failure::is_outage;
use self::failure::{Failure, Kind};
use self::mirrors::Mirrors;
use self::retry::Backoff;
use self::stream::Blob;
use super::credentials::Keyring;
use super::manifest::{self, Document};
use super::origin::Supply;
use super::{Digest, Layer, Manifest, Platform, Reference};
use crate::config::registries::RegistrySettings;
use crate::config::site::Site;
use crate::environment::Environment;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// How long to go on asking a registry that does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// One attempt, with `check_timeout` for each request: the job can start without the answer.
    Brief,
    /// With the site's time limits and retries.
    Full,
}

/// What all servers of one pull have in common.
struct Context {
    settings: RegistrySettings,
    environment: Environment,
    keyring: Keyring,
    /// Enroot's switch: use plain HTTP with any registry that speaks no TLS.
    allow_http: bool,
}

pub struct Repository {
    reference: Reference,
    context: Arc<Context>,
    mirrors: Arc<Mirrors>,
    buffers: Arc<Buffers>,
    is_lost: Arc<AtomicBool>,
}

impl Repository {
    pub fn new(reference: &Reference, site: &Site, environment: &Environment) -> Result<Self> {
        let allow_http = site.enroot.switch("ENROOT_ALLOW_HTTP", environment, None)?;
        let context = Arc::new(Context {
            settings: site.settings.registries.clone(),
            environment: environment.clone(),
            keyring: Keyring::new(site, environment)?,
            allow_http: allow_http == Some(true),
        });
        Ok(Self {
            reference: reference.clone(),
            mirrors: Arc::new(Mirrors::new(reference, &context)),
            buffers: Arc::default(),
            is_lost: Arc::default(),
            context,
        })
    }

    /// Asks the servers in turn, round after round while that may help.
    fn persist<T>(
        &self,
        patience: Patience,
        attempt: impl Fn(&Endpoint) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut backoff = Backoff::new(match patience {
            Patience::Brief => 0,
            Patience::Full => self.context.settings.retries,
        });
        loop {
            match self.mirrors.ask(&attempt) {
                Ok((answer, _)) => return Ok(answer),
                Err(failure) => backoff.pause(&failure)?,
            }
        }
    }

    fn document(&self, kind: Document, digest: &Digest) -> Result<Vec<u8>> {
        let content = self.persist(Patience::Full, |endpoint| {
            let content = fetch(endpoint, kind, &digest.to_string(), Patience::Full)?;
            digest.verify(&content).map_err(|error| {
                let (name, host) = (kind.name(), &endpoint.host);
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
}

impl Supply for Repository {
    fn current_digest(&self, patience: Patience) -> Result<Digest> {
        if let Some(digest) = self.reference.digest() {
            return Ok(digest.clone());
        }
        let tag = self.reference.tag();
        Ok(self.persist(patience, |endpoint| tag_digest(endpoint, tag, patience))?)
    }

    fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<Manifest> {
        self.is_lost.store(false, Relaxed);
        manifest::resolve(digest, platform, |kind, digest| self.document(kind, digest))
    }

    fn layer(&self, layer: &Layer) -> Result<Box<dyn Read + Send>> {
        let settings = &self.context.settings;
        let blob = Blob {
            mirrors: self.mirrors.clone(),
            digest: layer.digest.clone(),
            size: layer.size,
            retries: settings.retries,
            is_pull_lost: self.is_lost.clone(),
        };
        let connections = settings.connections.get().into();
        let download = Download::start(blob, self.buffers.clone(), connections);
        Ok(Box::new(download))
    }
}

/// Docker Hub does not count a HEAD request against its pull limit.
fn tag_digest(endpoint: &Endpoint, tag: &str, patience: Patience) -> Result<Digest, Failure> {
    let path = format!("manifests/{tag}");
    match endpoint.request(Method::HEAD, &path, &accept_manifests(), patience) {
        Ok(answer) => {
            let digest = response::header(&answer, "docker-content-digest");
            if let Some(digest) = digest.and_then(|digest| digest.parse().ok()) {
                return Ok(digest);
            }
        }
        // The server may not know HEAD, and only the answer to a GET gives its reason.
        Err(failure) if failure.kind == Kind::Rejected => {}
        Err(failure) => return Err(failure),
    }
    let content = fetch(endpoint, Document::Manifest, tag, patience)?;
    // A proxy's own page must not pass for a new version of the image.
    match serde_json::from_slice::<serde::de::IgnoredAny>(&content) {
        Ok(_) => Ok(Digest::of(&content)),
        Err(_) => {
            Err(Kind::Unreachable
                .because(format!("{} does not answer like a registry", endpoint.host)))
        }
    }
}

fn fetch(
    endpoint: &Endpoint,
    kind: Document,
    name: &str,
    patience: Patience,
) -> Result<Vec<u8>, Failure> {
    let (path, headers) = match kind {
        Document::Manifest => (format!("manifests/{name}"), accept_manifests()),
        Document::Config => (format!("blobs/{name}"), HeaderMap::new()),
    };
    let answer = endpoint.request(Method::GET, &path, &headers, patience)?;
    kind.check_size(answer.content_length().unwrap_or_default())?;
    let content = response::body(answer, kind.limit())?;
    kind.check_size(content.len() as u64)?;
    Ok(content)
}

fn accept_manifests() -> HeaderMap {
    HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))])
}
