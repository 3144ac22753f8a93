//! What `docker save` writes. It keeps no manifest's digest, so its config's digest names an image,
//! as in `docker images`.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Files;
use super::files::Slice;
use super::name::{is_same_name, no_single_image};
use crate::image::compression::Compression;
use crate::image::config::null_as_default;
use crate::image::documents::{LayerBlob, layer_type};
use crate::image::manifest::{ConfigFile, Document, check_layer_count};
use crate::image::{Digest, Documents, Hasher, Layer, Manifest, Platform, Verified};

pub struct DockerArchive {
    files: Files,
    config: Vec<u8>,
    layer_names: Vec<String>,
    /// The layers of the manifest that `image` has returned.
    layers: Mutex<HashMap<Digest, Slice>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: String,
    #[serde(default, deserialize_with = "null_as_default")]
    repo_tags: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    layers: Vec<String>,
}

impl DockerArchive {
    pub fn new(files: Files, name: Option<String>) -> Result<Self> {
        ensure!(
            files.has("manifest.json") || !files.has("index.json"),
            "this archive is in OCI's format: write oci-archive:FILE"
        );
        ensure!(
            files.has("manifest.json"),
            "the archive has no manifest.json: make it with docker save, not docker export"
        );
        let all = files.read("manifest.json", Document::Manifest)?;
        let all: Vec<SavedImage> = Document::Manifest.parse(&all)?;
        ensure!(!all.is_empty(), "manifest.json lists no image");
        let chosen = match &name {
            Some(name) => {
                (all.iter()).find(|entry| entry.repo_tags.iter().any(|tag| is_same_name(tag, name)))
            }
            None => (all.first()).filter(|first| all.iter().all(|e| e.config == first.config)),
        };
        let tags = all.iter().flat_map(|entry| &entry.repo_tags);
        let entry = chosen.ok_or_else(|| no_single_image(name.as_deref(), tags))?;
        check_layer_count(entry.layers.len())?;
        let config = files.read(&entry.config, Document::Config)?;
        if let Some(digest) = digest_in_name(&entry.config) {
            digest.verify(&config).context("config")?;
        }
        Ok(Self {
            config,
            layer_names: entry.layers.clone(),
            layers: Mutex::default(),
            files,
        })
    }

    pub fn image(&self, platform: &Platform) -> Result<(Manifest, Documents)> {
        let file = ConfigFile::parse(&self.config, self.layer_names.len(), platform)?;
        let mut known = self.layers.lock().unwrap_or_else(PoisonError::into_inner);
        let mut layers = Vec::new();
        for (name, diff_id) in self.layer_names.iter().zip(file.rootfs.diff_ids) {
            let slice = self.files.open(name)?;
            let mut magic = [0; 8];
            let _ = slice.clone().read_exact(&mut magic);
            let compression = Compression::of(&magic);
            let digest = match compression {
                None => diff_id.clone(),
                Some(_) => stored_digest(name, &slice, &diff_id)?,
            };
            layers.push(LayerBlob {
                media_type: layer_type(compression).into(),
                digest: digest.clone(),
                size: slice.size,
                diff_id,
            });
            known.insert(digest, slice);
        }
        let manifest = Manifest {
            digest: Digest::of(&self.config),
            config: file.config,
            layers: layers.iter().map(Layer::from).collect(),
        };
        Ok((manifest, Documents::new(self.config.clone(), layers)))
    }

    pub fn current_digest(&self) -> Result<Digest> {
        Ok(Digest::of(&self.config))
    }

    pub fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<(Manifest, Documents)> {
        (digest.verify(&self.config)).context("the archive now holds another image")?;
        self.image(platform)
    }

    pub fn layer(&self, Layer { digest, size, .. }: &Layer) -> Result<Box<dyn Read + Send>> {
        let known = self.layers.lock().unwrap_or_else(PoisonError::into_inner);
        let slice = known.get(digest).cloned();
        let slice = slice.with_context(|| format!("the archive has no layer {digest}"))?;
        Ok(Box::new(Verified::new(slice, digest, *size)))
    }
}

/// From `blobs/sha256/HEX`, `sha256:HEX`, `HEX.json` or `HEX.tar.gz`.
fn digest_in_name(name: &str) -> Option<Digest> {
    let hex = name.rsplit(['/', ':']).next()?.split('.').next()?;
    format!("sha256:{hex}").parse().ok()
}

fn stored_digest(name: &str, slice: &Slice, diff_id: &Digest) -> Result<Digest> {
    if let Some(digest) = digest_in_name(name).filter(|digest| digest != diff_id) {
        return Ok(digest);
    }
    let mut hasher = Hasher::sha256();
    io::copy(&mut slice.clone(), &mut hasher).with_context(|| format!("cannot read {name:?}"))?;
    Ok(hasher.finish())
}
