//! The key of a layer in the store, which is always a digest that its bytes were checked against.
//!
//! A new layer's key is the digest of its blob, which is the shorter stream to hash, if a manifest
//! lists that. A layer that the store has under its `diff_id`, as from release 0.1.0, stays there.

use std::path::{Path, PathBuf};

use crate::image::{Digest, Layer};
use crate::store::Store;
use crate::store::cache::record::{EntryRecord, RECORD};
use crate::store::layout::Area;
use crate::store::records::read_json;

pub(super) const ROOT: &str = "root";
pub(super) const METADATA: &str = "notes.json";

pub(in crate::store) struct StoredLayer<'a> {
    pub layer: &'a Layer,
    pub key: &'a Digest,
    pub path: PathBuf,
}

impl<'a> StoredLayer<'a> {
    /// If the `image` is there, it is being mended, and its links lead to the keys that it has had.
    pub fn all(
        store: &Store,
        layers: &'a [Layer],
        lists_blobs: bool,
        image: Option<&Path>,
    ) -> Vec<Self> {
        let record = image.and_then(|image| read_json::<EntryRecord>(&image.join(RECORD)).ok()?);
        let path_of = |key: &Digest| store.area(Area::Layers).join(key.hex());
        let is_known = |key: &&Digest| match &record {
            Some(record) => record.layers.iter().any(|name| name == key.hex()),
            None => path_of(key).exists(),
        };
        let place = |layer: &'a Layer| {
            let preferred = match lists_blobs {
                true => &layer.digest,
                false => &layer.diff_id,
            };
            let known = [preferred, &layer.diff_id].into_iter().find(is_known);
            let key = known.unwrap_or(preferred);
            let path = path_of(key);
            Self { layer, key, path }
        };
        layers.iter().map(place).collect()
    }

    /// The key, unless the reading of the blob checks it.
    pub fn unchecked_key(&self) -> Option<&Digest> {
        Some(self.key).filter(|key| **key != self.layer.digest)
    }
}
