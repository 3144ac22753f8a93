//! An image's manifest and config, and where its layers' blobs are to be had.
//!
//! The store keeps the blobs only of the layers that it has made itself. All others belong to a base,
//! and are read from there again when a push needs them.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::cache::entry;
use super::cache::record::{CONFIG, EntryRecord, MANIFEST, RECORD};
use super::disk::open_regular;
use super::pull::stack::write_documents;
use super::records::{read_json, write_json};
use super::{ImageId, PullRequest, Store, TemporarySpace};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Digest, Documents, Origin, Platform, Source};

/// In a built image's entry, unless it has no base.
const BASE: &str = "base.json";
/// This is more than a manifest or a config may have.
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub(crate) struct Described {
    pub documents: Documents,
    pub base: Option<BaseImage>,
}

/// An image that a registry, a layout, an archive or an engine has.
#[derive(Clone)]
pub(crate) struct BaseImage {
    pub source: Source,
    pub digest: Digest,
    pub platform: Platform,
}

/// The same in a file, which must hold no password.
#[derive(Serialize, Deserialize)]
pub(super) struct BaseRecord {
    pub source: String,
    pub digest: Digest,
    platform: Platform,
}

impl BaseImage {
    pub(super) fn write(&self, image: &Path) -> Result<()> {
        let record = BaseRecord {
            source: self.source.to_string(),
            digest: self.digest.clone(),
            platform: self.platform.clone(),
        };
        write_json(&image.join(BASE), &record)
    }

    fn read(store: &Store, image: &Path) -> Result<Option<Self>> {
        let parse = |record: BaseRecord| {
            Ok(Self {
                source: Source::parse(&record.source, &store.settings().registries)?,
                digest: record.digest,
                platform: record.platform,
            })
        };
        read_base_record(image)?.map(parse).transpose()
    }

    /// The origin may keep files in the returned space.
    pub(super) fn open(
        &self,
        store: &Store,
        (site, environment): (&Site, &Environment),
    ) -> Result<(Origin, TemporarySpace)> {
        let space =
            TemporarySpace::for_source(&self.source, site, environment, || Ok(store.clone()))?;
        Ok((
            Origin::open(&self.source, site, environment, space.path())?,
            space,
        ))
    }
}

/// Asks the image's origin only if the store does not have the answer.
pub(crate) fn describe(
    store: &Store,
    request: &PullRequest,
    digest: &Digest,
    caller: (&Site, &Environment),
) -> Result<Described> {
    let itself = BaseImage {
        source: request.source.clone(),
        digest: digest.clone(),
        platform: request.platform.clone(),
    };
    let id = ImageId::of(digest, &request.platform);
    let stored = store.find_base(|store| {
        let path = store.image_path(&id);
        Ok(entry::lock(&path)?.map(|lock| (path, lock)))
    })?;
    if let Some((path, _lock)) = &stored
        && let Some(documents) = read_documents(path)
    {
        let record = read_json::<EntryRecord>(&path.join(RECORD))?;
        let base = match record.and_then(|record| record.built) {
            Some(_) => BaseImage::read(store, path)?,
            None => Some(itself),
        };
        return Ok(Described { documents, base });
    }
    let ask = || {
        itself
            .open(store, caller)?
            .0
            .describe(digest, &request.platform)
    };
    let (_, documents) =
        ask().with_context(|| format!("cannot read the manifest of {}", request.source))?;
    if let Some((path, _lock)) = &stored {
        // This only spares the next caller the requests.
        let _ = write_documents(path, &documents);
    }
    let base = Some(itself);
    Ok(Described { documents, base })
}

pub(super) fn read_base_record(image: &Path) -> Result<Option<BaseRecord>> {
    read_json(&image.join(BASE))
}

pub(super) fn read_manifest(image: &Path) -> Option<Vec<u8>> {
    read_document(&image.join(MANIFEST))
}

fn read_documents(image: &Path) -> Option<Documents> {
    Documents::parse(read_manifest(image)?, read_document(&image.join(CONFIG))?).ok()
}

fn read_document(path: &Path) -> Option<Vec<u8>> {
    let (mut file, mut content) = (
        open_regular(path).ok()?.take(MAX_DOCUMENT_BYTES),
        Vec::new(),
    );
    file.read_to_end(&mut content).ok()?;
    Some(content)
}
