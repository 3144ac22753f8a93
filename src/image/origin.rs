//! Where an image's content comes from.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};

use super::local::{DockerArchive, EngineImage, Files, Layout};
use super::registry::{Patience, Repository};
use super::{Digest, Layer, LocalFormat, Manifest, Platform, Source};
use crate::config::site::Site;
use crate::environment::Environment;

/// A registry's repository, a layout, an archive or an engine, opened for one image's name.
pub struct Origin(Box<dyn Supply>);

/// What each kind of origin does; see [`Origin`]'s methods.
pub(super) trait Supply: Send + Sync {
    fn current_digest(&self, patience: Patience) -> Result<Digest>;
    fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<Manifest>;
    fn layer(&self, layer: &Layer) -> Result<Box<dyn Read + Send>>;
}

impl Origin {
    /// Contacts nobody yet. Logins and proxies come from `environment`. A compressed archive, or
    /// an engine's image, takes room in `scratch` as a file without a name.
    pub fn open(
        source: &Source,
        site: &Site,
        environment: &Environment,
        scratch: &Path,
    ) -> Result<Self> {
        source.check_allowed(&site.settings.registries)?;
        Ok(Self(match source {
            Source::Registry(reference) => Box::new(Repository::new(reference, site, environment)?),
            Source::Local { format, path, name } => {
                let name = name.clone();
                match format {
                    LocalFormat::OciLayout => Box::new(Layout::new(Files::directory(path)?, name)?),
                    LocalFormat::OciArchive => {
                        Box::new(Layout::new(Files::archive(path, scratch)?, name)?)
                    }
                    LocalFormat::DockerArchive => {
                        Box::new(DockerArchive::new(Files::archive(path, scratch)?, name)?)
                    }
                }
            }
            Source::Engine { engine, name } => {
                Box::new(EngineImage::new(*engine, name, environment, scratch))
            }
            Source::Squashfs(path) => bail!("{path:?} is a squashfs file, which needs no import"),
        }))
    }

    /// What the name points to now. See [`is_outage`](super::is_outage) for its errors.
    pub fn current_digest(&self, patience: Patience) -> Result<Digest> {
        self.0.current_digest(patience)
    }

    pub fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<Manifest> {
        self.0.manifest(digest, platform)
    }

    /// The layer as it is stored. Wrong content fails before its end: with
    /// [`Rewound`](super::layer::Rewound) while another try may help, and then with `InvalidData`.
    pub fn layer(&self, layer: &Layer) -> Result<Box<dyn Read + Send>> {
        self.0.layer(layer)
    }
}
