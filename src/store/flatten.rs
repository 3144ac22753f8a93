//! Merges an image's layers into one tree: a container's private copy, or a SquashFS file.

use std::fs::File;

use anyhow::{Context, Result};

use super::{ImageId, Layer, Scratch, Snapshot, Store};
use crate::progress::Progress;
use crate::squashfs::Writer;

/// Makes a private copy of `layers`, which has the bottom one first.
pub fn copy_layers(store: &Store, layers: Vec<Layer>, progress: &Progress) -> Result<Scratch> {
    let scratch = store.on_containers_disk().scratch()?;
    let copied = Snapshot::of(layers).copy_into(scratch.path(), progress);
    copied.map_err(|error| store.explain_full_disk(error))?;
    Ok(scratch)
}

/// Fills an empty file with a stored image, compressed as the site's settings say. Returns the
/// file's CRC-32.
pub(super) fn write_image(
    store: &Store,
    id: &ImageId,
    file: &File,
    progress: &Progress,
) -> Result<Option<u32>> {
    let writer = Writer::new(file, (&store.settings().save).into())?;
    finish_image(store, id, writer, progress)
}

/// The same for a file that has been begun.
pub(super) fn finish_image(
    store: &Store,
    id: &ImageId,
    writer: Writer,
    progress: &Progress,
) -> Result<Option<u32>> {
    let lease = store.lease(id)?;
    let lease = lease.context("the image has gone from the store")?;
    progress.restart(Some("writing the image's file"));
    let snapshot = Snapshot::of(lease.snapshot_layers());
    let checksum = snapshot.finish(writer, progress)?;
    lease.check_whole().map(|()| checksum)
}
