//! An OCI image layout.

use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::Files;
use super::name::{is_same_name, no_single_image};
use crate::image::manifest::{self, Descriptor, Document, ManifestOrIndex};
use crate::image::{Digest, Documents, Layer, Manifest, Platform, Verified};

const NAME_ANNOTATIONS: [&str; 2] = [
    "io.containerd.image.name",
    "org.opencontainers.image.ref.name",
];

pub struct Layout {
    files: Files,
    digest: Digest,
    /// Where the name covers one image for each of several platforms, an index of those.
    index: Option<Vec<u8>>,
}

impl Layout {
    pub fn new(files: Files, name: Option<String>) -> Result<Self> {
        ensure!(
            files.has("index.json") || !files.has("manifest.json"),
            "this is not in OCI's format: for the output of docker save write docker-archive:FILE"
        );
        let index = files.read("index.json", Document::Manifest)?;
        let index: ManifestOrIndex = Document::Manifest.parse(&index)?;
        let mut all = index.manifests.unwrap_or_default();
        all.retain(|entry| !entry.is_attestation());
        ensure!(!all.is_empty(), "index.json lists no image");
        let name = name.as_deref();
        let fits = |entry: &&Descriptor| {
            name.is_none_or(|name| names(entry).any(|own| is_same_name(own, name)))
        };
        let chosen: Vec<_> = all.iter().filter(fits).collect();
        let (digest, index) = match chosen[..] {
            [first, ..] if chosen.iter().all(|entry| entry.digest == first.digest) => {
                (first.digest.clone(), None)
            }
            [first, ..] if chosen.iter().all(|entry| is_sibling(entry, first)) => {
                let index = serde_json::to_vec(&serde_json::json!({ "manifests": chosen }))?;
                (Digest::of(&index), Some(index))
            }
            _ => {
                let offered = all.iter().filter_map(|entry| names(entry).next());
                return Err(no_single_image(name, offered));
            }
        };
        Ok(Self {
            files,
            digest,
            index,
        })
    }

    fn document(&self, kind: Document, digest: &Digest) -> Result<Vec<u8>> {
        if let Some(index) = self.index.as_ref().filter(|_| *digest == self.digest) {
            return Ok(index.clone());
        }
        let content = self.files.read(&blob_name(digest), kind)?;
        digest.verify(&content).context(kind.name())?;
        Ok(content)
    }

    pub fn current_digest(&self) -> Result<Digest> {
        Ok(self.digest.clone())
    }

    pub fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<(Manifest, Documents)> {
        manifest::resolve(digest, platform, |kind, digest| self.document(kind, digest))
    }

    pub fn manifest_digest(&self, digest: &Digest, platform: &Platform) -> Result<Digest> {
        manifest::select(digest, platform, |kind, digest| self.document(kind, digest))
            .map(|(digest, ..)| digest)
    }

    pub fn layer(&self, layer: &Layer) -> Result<Box<dyn Read + Send>> {
        let slice = self.files.open(&blob_name(&layer.digest))?;
        Ok(Box::new(Verified::new(slice, &layer.digest, layer.size)))
    }
}

fn names(entry: &Descriptor) -> impl Iterator<Item = &String> {
    (NAME_ANNOTATIONS.iter()).filter_map(|&key| entry.annotations.get(key))
}

/// Whether both are platforms of one image.
fn is_sibling(entry: &Descriptor, other: &Descriptor) -> bool {
    entry.platform.is_some()
        && names(entry).eq(names(other))
        && (entry.digest == other.digest || entry.platform != other.platform)
}

pub(super) fn blob_name(digest: &Digest) -> String {
    format!("blobs/{}/{}", digest.algorithm(), digest.hex())
}
