//! From a digest to one platform's layers and settings, through indexes, manifest and config.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::config::{in_any_case, null_as_default, texts};
use super::documents::{Documents, LayerBlob};
use super::layer::limits::LAYERS;
use super::platform::Fit;
use super::{Digest, ImageConfig, Platform};

const MAX_INDEX_DEPTH: usize = 4;

/// The media types of an image's config. Docker also takes the last four, which old tools wrote.
const CONFIG_TYPES: [&str; 6] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
    "application/json",
    "text/html",
    "",
];

/// One platform's image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// The digest of this manifest, not of the index that led to it.
    pub digest: Digest,
    pub config: ImageConfig,
    /// Bottom first.
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub digest: Digest,
    pub size: u64,
    /// What the image claims as the digest of the uncompressed archive.
    pub diff_id: Digest,
}

/// The kinds of content that are read into memory whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Document {
    /// A manifest or an index.
    Manifest,
    Config,
}

impl Document {
    pub fn limit(self) -> u64 {
        match self {
            Self::Manifest => 4 << 20,
            Self::Config => 8 << 20,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Manifest => "manifest",
            Self::Config => "config",
        }
    }

    pub fn check_size(self, size: u64) -> Result<()> {
        ensure!(
            size <= self.limit(),
            "the image's {} is larger than the limit of {} MiB",
            self.name(),
            self.limit() >> 20
        );
        Ok(())
    }

    pub fn parse<T: DeserializeOwned>(self, content: &[u8]) -> Result<T> {
        // Go replaces bytes that are not UTF-8.
        serde_json::from_str(&String::from_utf8_lossy(content))
            .with_context(|| format!("the image's {} is invalid", self.name()))
    }
}

/// A manifest or an index. Its fields tell which, as not every writer gives a media type.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ManifestOrIndex {
    #[serde(default, deserialize_with = "null_as_default")]
    media_type: String,
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    #[serde(default, deserialize_with = "null_as_default")]
    layers: Vec<Descriptor>,
    fs_layers: Option<IgnoredAny>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default, deserialize_with = "null_as_default")]
    media_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    artifact_type: Option<String>,
    pub digest: Digest,
    size: u64,
    pub platform: Option<Target>,
    #[serde(default, deserialize_with = "texts")]
    pub annotations: BTreeMap<String, String>,
}

/// A platform as images write it, which need not be Linux.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Target {
    #[serde(alias = "OS", alias = "Os", deserialize_with = "null_as_default")]
    os: String,
    #[serde(alias = "Architecture", deserialize_with = "null_as_default")]
    architecture: String,
    variant: Option<String>,
}

impl Target {
    fn linux(&self) -> Option<Platform> {
        let architecture = self.architecture.to_ascii_lowercase();
        matches!(&*self.os.to_ascii_lowercase(), "linux" | "")
            .then(|| Platform::new(&architecture, self.variant.as_deref()))
    }

    fn name(&self) -> String {
        let other = || format!("{}/{}", self.os, self.architecture);
        self.linux()
            .map_or_else(|| other().escape_debug().to_string(), |p| p.to_string())
    }
}

impl Descriptor {
    /// Build tools list signatures, provenance and other artifacts beside the images that they are about.
    pub fn is_attestation(&self) -> bool {
        self.annotations.contains_key("vnd.docker.reference.type")
            || (self.artifact_type.as_deref()).is_some_and(|kind| !CONFIG_TYPES.contains(&kind))
            || self.platform.as_ref().is_some_and(|p| p.os == "unknown")
    }
}

#[derive(Deserialize)]
pub(super) struct ConfigFile {
    #[serde(flatten)]
    target: Target,
    #[serde(default, alias = "Config", deserialize_with = "in_any_case")]
    pub config: ImageConfig,
    #[serde(alias = "RootFS")]
    pub rootfs: RootFs,
}

#[derive(Deserialize)]
pub(super) struct RootFs {
    #[serde(default, deserialize_with = "null_as_default")]
    pub diff_ids: Vec<Digest>,
}

impl ConfigFile {
    /// Reads the config of an image with that many `layers`.
    pub fn parse(content: &[u8], layers: usize, wanted: &Platform) -> Result<Self> {
        let file: Self = Document::Config.parse(content)?;
        let listed = file.rootfs.diff_ids.len();
        ensure!(
            listed == layers,
            "the image is inconsistent: its manifest has {layers} layers and its config {listed}"
        );
        let Some(platform) = file.target.linux() else {
            bail!("the image is for {}, not for Linux", file.target.name());
        };
        // A mismatch is no error: cross-built images are often labelled with the builder's
        // architecture.
        if !file.target.architecture.is_empty() && !platform.same_architecture(wanted) {
            warn!("the image is for {platform}, not for {wanted}");
        }
        Ok(file)
    }
}

pub(super) fn check_layer_count(count: usize) -> Result<()> {
    ensure!(
        count <= LAYERS,
        "the image has {count} layers, more than the limit of {LAYERS}"
    );
    Ok(())
}

/// Follows `digest` to the image for `platform`. `fetch` returns verified content.
pub(super) fn resolve(
    digest: &Digest,
    platform: &Platform,
    fetch: impl Fn(Document, &Digest) -> Result<Vec<u8>>,
) -> Result<(Manifest, Documents)> {
    let (digest, listing, manifest) = select(digest, platform, &fetch)?;
    let config = fetch(Document::Config, &check_image(&listing)?.digest)?;
    let file = ConfigFile::parse(&config, listing.layers.len(), platform)?;
    let documents = documents(listing, file.rootfs, (manifest, config));
    let manifest = Manifest {
        digest,
        config: file.config,
        layers: documents.layers.iter().map(Layer::from).collect(),
    };
    Ok((manifest, documents))
}

impl From<&LayerBlob> for Layer {
    fn from(blob: &LayerBlob) -> Self {
        Self {
            digest: blob.digest.clone(),
            size: blob.size,
            diff_id: blob.diff_id.clone(),
        }
    }
}

impl Documents {
    /// Reads a manifest and its config again, as they were stored.
    pub fn parse(manifest: Vec<u8>, config: Vec<u8>) -> Result<Self> {
        let listing: ManifestOrIndex = Document::Manifest.parse(&manifest)?;
        check_image(&listing)?.digest.verify(&config)?;
        let file: ConfigFile = Document::Config.parse(&config)?;
        Ok(documents(listing, file.rootfs, (manifest, config)))
    }
}

fn documents(
    listing: ManifestOrIndex,
    rootfs: RootFs,
    (manifest, config): (Vec<u8>, Vec<u8>),
) -> Documents {
    let blob = |(layer, diff_id): (Descriptor, Digest)| LayerBlob {
        media_type: layer.media_type,
        digest: layer.digest,
        size: layer.size,
        diff_id,
    };
    let layers = listing.layers.into_iter().zip(rootfs.diff_ids);
    Documents {
        config_digest: (listing.config).map_or_else(|| Digest::of(&config), |c| c.digest),
        media_type: listing.media_type,
        layers: layers.map(blob).collect(),
        manifest,
        config,
    }
}

/// Follows `digest` through any indexes, and returns `platform`'s manifest with its digest and bytes.
pub(super) fn select(
    digest: &Digest,
    platform: &Platform,
    fetch: impl Fn(Document, &Digest) -> Result<Vec<u8>>,
) -> Result<(Digest, ManifestOrIndex, Vec<u8>)> {
    let mut digest = digest.clone();
    for _ in 0..=MAX_INDEX_DEPTH {
        let content = fetch(Document::Manifest, &digest)?;
        let listing: ManifestOrIndex = Document::Manifest.parse(&content)?;
        match &listing.manifests {
            Some(entries) => digest = choose(entries, platform)?.digest.clone(),
            None => return Ok((digest, listing, content)),
        }
    }
    bail!("the image's indexes are nested deeper than the limit of {MAX_INDEX_DEPTH}")
}

/// The best entry for `platform`, and of equals the first. One with no platform is a last resort.
fn choose<'a>(entries: &'a [Descriptor], platform: &Platform) -> Result<&'a Descriptor> {
    let images = || entries.iter().filter(|entry| !entry.is_attestation());
    let rank = |entry: &Descriptor| match &entry.platform {
        Some(target) if !target.architecture.is_empty() => platform.fit(&target.linux()?),
        Some(target) => target.linux().and(Some(Fit::Unknown)),
        None => Some(Fit::Unknown),
    };
    let ranked = images().filter_map(|entry| Some((rank(entry)?, entry)));
    if let Some((_, best)) = ranked.rev().max_by(|a, b| a.0.cmp(&b.0)) {
        return Ok(best);
    }
    let targets = images().filter_map(|entry| entry.platform.as_ref());
    let mut offered: Vec<_> = targets.take(32).map(Target::name).collect();
    offered.dedup();
    ensure!(!offered.is_empty(), "the image's index lists no image");
    bail!("no image for {platform}, only for {}", offered.join(", "))
}

/// Refuses what cannot be run, and returns the descriptor of the config.
fn check_image(listing: &ManifestOrIndex) -> Result<&Descriptor> {
    ensure!(
        listing.fs_layers.is_none(),
        "the image has Docker's retired schema 1: push it again with a current tool"
    );
    let config = (listing.config.as_ref()).context("the image's manifest names no config")?;
    ensure!(
        CONFIG_TYPES.contains(&&*config.media_type),
        "this is not a container image but an artifact of type {:?}",
        config.media_type
    );
    Document::Config.check_size(config.size)?;
    check_layer_count(listing.layers.len())?;
    for Descriptor { media_type, .. } in &listing.layers {
        let endings = ["tar", "gzip", "zstd", "xz", "bzip2", "octet-stream"];
        ensure!(
            media_type.is_empty() || endings.iter().any(|ending| media_type.ends_with(ending)),
            "a layer has the type {media_type:?}: only tar, plain or compressed, can be read"
        );
    }
    let total = (listing.layers.iter()).try_fold(0i64, |sum, layer| {
        sum.checked_add(layer.size.try_into().ok()?)
    });
    total.context("the image's manifest is invalid: its layers have impossible sizes")?;
    Ok(config)
}
