//! An image's manifest and config, byte for byte: what a push sends beside the layers.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Digest;
use super::compression::Compression;

const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";

#[derive(Clone)]
pub struct Documents {
    pub manifest: Vec<u8>,
    /// The manifest's own word, which may be empty.
    pub(super) media_type: String,
    pub config: Vec<u8>,
    pub config_digest: Digest,
    /// Bottom first.
    pub layers: Vec<LayerBlob>,
}

/// A layer as a manifest and a config list it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LayerBlob {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    pub diff_id: Digest,
}

/// OCI has no type for the other compressions, and readers go by the first bytes.
pub(super) fn layer_type(compression: Option<Compression>) -> &'static str {
    match compression {
        Some(Compression::Gzip) => "application/vnd.oci.image.layer.v1.tar+gzip",
        Some(Compression::Zstd) => "application/vnd.oci.image.layer.v1.tar+zstd",
        _ => "application/vnd.oci.image.layer.v1.tar",
    }
}

impl Documents {
    /// Writes a manifest in OCI's format, whichever format the layers were listed in.
    pub(super) fn new(config: Vec<u8>, mut layers: Vec<LayerBlob>) -> Self {
        for layer in &mut layers {
            let named = [("gzip", Compression::Gzip), ("zstd", Compression::Zstd)];
            let named = (named.into_iter()).find(|(name, _)| layer.media_type.ends_with(name));
            layer.media_type = layer_type(named.map(|(_, compression)| compression)).into();
        }
        let config_digest = Digest::of(&config);
        let listed = |layer: &LayerBlob| descriptor(&layer.media_type, &layer.digest, layer.size);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": descriptor(OCI_CONFIG, &config_digest, config.len() as u64),
            "layers": Vec::from_iter(layers.iter().map(listed)),
        });
        Self {
            manifest: manifest.to_string().into(),
            media_type: OCI_MANIFEST.into(),
            config,
            config_digest,
            layers,
        }
    }

    /// The digest that a registry gives the image.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.manifest)
    }

    /// Only OCI's format may leave the type out.
    pub fn media_type(&self) -> &str {
        match &*self.media_type {
            "" => OCI_MANIFEST,
            given => given,
        }
    }

    /// The same image as an OCI layout must have it. The layers and the config keep their digests.
    pub fn in_oci_format(&self) -> Self {
        match self.media_type() {
            OCI_MANIFEST => self.clone(),
            _ => Self::new(self.config.clone(), self.layers.clone()),
        }
    }
}

pub(super) fn descriptor(media_type: &str, digest: &Digest, size: u64) -> Value {
    json!({ "mediaType": media_type, "digest": digest, "size": size })
}
