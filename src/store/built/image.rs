//! Unpacks and stacks the layers of an image that is being built, as a pull would.

use std::path::Path;

use anyhow::Result;

use super::blobs::{Blobs, entry_name};
use crate::image::{Digest, Draft, Layer, LayerBlob, Platform, settings_files};
use crate::progress::Progress;
use crate::store::ImageId;
use crate::store::cache::entry;
use crate::store::cache::evict::apply_limits;
use crate::store::cache::record::{Built, EntryRecord};
use crate::store::pull::stack::{Stacked, write_documents};
use crate::store::pull::stored_layer::StoredLayer;

/// The files of `layers` alone, without those that hold an image's settings.
pub fn stack(layers: &[LayerBlob], blobs: &Blobs, progress: &Progress) -> Result<Stacked> {
    stack_with(layers, blobs, (None, &[]), progress)
}

/// Adds the image to the store, where it is reserved against eviction for a moment. Returns its digest.
pub fn add_image(draft: &Draft, name: &str, blobs: &Blobs, progress: &Progress) -> Result<Digest> {
    let (store, documents, platform) = (blobs.store, draft.finish()?, Platform::host());
    let digest = documents.digest();
    let destination = store.image_path(&ImageId::of(&digest, &platform));
    if entry::reserve(&destination)? {
        return Ok(digest);
    }
    let is_mending = destination.exists();
    let settings = settings_files::render(&draft.config.parsed(), name);
    let stacked = stack_with(
        draft.layers(),
        blobs,
        (Some(&destination), &settings),
        progress,
    )?;
    if let Some(base) = &blobs.base {
        base.write(stacked.path())?;
    }
    let own = (draft.layers().iter()).filter(|layer| blobs.open_own(&layer.digest).is_some());
    let record = EntryRecord {
        name: name.into(),
        digest: Some(digest.clone()),
        platform: Some(platform),
        retained: own.map(|layer| entry_name(&layer.digest)).collect(),
        built: Some(Built::Image),
        ..EntryRecord::default()
    };
    let _locks = stacked.publish(destination.clone(), record, &documents)?;
    if is_mending {
        write_documents(&destination, &documents)?;
    }
    apply_limits(store);
    entry::reserve(&destination)?;
    Ok(digest)
}

type Settings<'a> = &'a [(&'a str, Vec<u8>, u32)];

fn stack_with(
    layers: &[LayerBlob],
    blobs: &Blobs,
    (image, settings): (Option<&Path>, Settings),
    progress: &Progress,
) -> Result<Stacked> {
    let layers = Vec::from_iter(layers.iter().map(Layer::from));
    let stored = StoredLayer::all(blobs.store, &layers, true, image);
    let open = |layer: &Layer| blobs.open(layer);
    Stacked::new(blobs.store, &stored, &open, settings, (progress, &|_| ()))
}
