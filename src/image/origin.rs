//! Where an image's content comes from.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};

use super::local::{DockerArchive, EngineImage, Files, Layout};
use super::registry::{Repository, RetryPolicy};
use super::{Digest, Documents, Layer, LocalFormat, Manifest, Platform, Source};
use crate::config::site::Site;
use crate::environment::Environment;

/// A registry's repository, a layout, an archive or an engine, opened for one image's name.
pub struct Origin(Backend);

enum Backend {
    Registry(Repository),
    Layout(Layout),
    DockerArchive(DockerArchive),
    Engine(EngineImage),
}

impl Origin {
    /// This makes no request yet. Logins and proxies come from `environment`. A compressed archive,
    /// or an engine's image, takes room in `scratch` as a file without a name.
    pub fn open(
        source: &Source,
        site: &Site,
        environment: &Environment,
        scratch: &Path,
    ) -> Result<Self> {
        source.check_allowed(&site.settings.registries)?;
        Ok(Self(match source {
            Source::Registry(reference) => {
                Backend::Registry(Repository::new(reference, site, environment)?)
            }
            Source::Local { format, path, name } => {
                let name = name.clone();
                match format {
                    LocalFormat::OciLayout => {
                        Backend::Layout(Layout::new(Files::directory(path)?, name)?)
                    }
                    LocalFormat::OciArchive => {
                        Backend::Layout(Layout::new(Files::archive(path, scratch)?, name)?)
                    }
                    LocalFormat::DockerArchive => Backend::DockerArchive(DockerArchive::new(
                        Files::archive(path, scratch)?,
                        name,
                    )?),
                }
            }
            Source::Engine { engine, name } => {
                Backend::Engine(EngineImage::new(*engine, name, environment, scratch))
            }
            Source::Squashfs(path) => bail!("{path:?} is a squashfs file, which needs no import"),
        }))
    }

    /// The digest that the name points to now. See [`is_outage`](super::is_outage) for its errors.
    pub fn current_digest(&self, retry: RetryPolicy) -> Result<Digest> {
        match &self.0 {
            Backend::Registry(repository) => repository.current_digest(retry),
            Backend::Layout(layout) => layout.current_digest(),
            Backend::DockerArchive(archive) => archive.current_digest(),
            Backend::Engine(engine) => engine.current_digest(),
        }
    }

    pub fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<Manifest> {
        Ok(self.describe(digest, platform)?.0)
    }

    /// As [`Self::manifest`], with the documents that it was read from.
    pub(crate) fn describe(
        &self,
        digest: &Digest,
        platform: &Platform,
    ) -> Result<(Manifest, Documents)> {
        match &self.0 {
            Backend::Registry(repository) => repository.manifest(digest, platform),
            Backend::Layout(layout) => layout.manifest(digest, platform),
            Backend::DockerArchive(archive) => archive.manifest(digest, platform),
            Backend::Engine(engine) => engine.manifest(digest, platform),
        }
    }

    /// The digest of `platform`'s manifest if `digest` is an index's, and else `digest` itself.
    pub(crate) fn manifest_digest(&self, digest: &Digest, platform: &Platform) -> Result<Digest> {
        match &self.0 {
            Backend::Registry(repository) => repository.manifest_digest(digest, platform),
            Backend::Layout(layout) => layout.manifest_digest(digest, platform),
            Backend::DockerArchive(_) | Backend::Engine(_) => Ok(digest.clone()),
        }
    }

    /// Whether the image's digest covers those of its layers' blobs. What `docker save` writes is named
    /// by its config, which lists only `diff_id`s.
    pub(crate) fn lists_blobs(&self) -> bool {
        matches!(self.0, Backend::Registry(_) | Backend::Layout(_))
    }

    /// The layer as it is stored. Wrong content fails before its end: with
    /// [`Rewound`](super::layer::Rewound) while another try may help, and then with `InvalidData`.
    pub fn layer(&self, layer: &Layer) -> Result<Box<dyn Read + Send>> {
        match &self.0 {
            Backend::Registry(repository) => repository.layer(layer),
            Backend::Layout(layout) => layout.layer(layer),
            Backend::DockerArchive(archive) => archive.layer(layer),
            Backend::Engine(engine) => engine.layer(layer),
        }
    }
}
