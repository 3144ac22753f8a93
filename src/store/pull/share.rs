//! Writes an image into the shared cache while it is pulled, for the nodes that wait for it.

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::thread;

use anyhow::{Context, Result, anyhow};

use super::layers::OnFile;
use crate::progress::Progress;
use crate::runtime::root::descriptor_path;
use crate::squashfs::{EARLY_FILE_BYTES, MAX_EARLY_FILES, Writer};
use crate::store::flatten::finish_image;
use crate::store::image_directory::ImageDirectory;
use crate::store::{ImageId, Store};

/// Runs `fetch`, which stores the image `id`. Returns its result, with the outcome of the sharing.
/// The caller holds the image's heartbeat lock.
pub(super) fn fetch_and_share<T>(
    store: &Store,
    (directory, id): (&ImageDirectory, &ImageId),
    progress: &Progress,
    fetch: impl Fn(OnFile) -> Result<T>,
) -> Result<(T, Result<()>)> {
    directory.evict(&store.settings().store);
    let partial = match directory.create_partial(&id.0) {
        Ok(partial) => partial,
        Err(error) => return Ok((fetch(&|_| ())?, Err(error))),
    };
    let (fetched, writer) = write_during(store, partial.as_file(), fetch);
    let fetched = fetched?;
    let written = writer.and_then(|writer| finish_image(store, id, writer, progress));
    let shared = written
        .with_context(|| directory.cannot_write())
        .and_then(|checksum| {
            if directory.damage(id).is_some() {
                directory.remove(id)?;
            }
            directory.publish(partial, id, checksum)
        });
    Ok((fetched, shared))
}

/// Compresses each large file as soon as `fetch` has extracted it, until `fetch` has ended.
fn write_during<'a, T>(
    store: &Store,
    image: &'a File,
    fetch: impl Fn(OnFile) -> T,
) -> (T, Result<Writer<'a>>) {
    let ((sender, files), count) = (channel(), AtomicUsize::new(0));
    let has_ended = &AtomicBool::new(false);
    let offer = move |file: &File| {
        let is_large = file
            .metadata()
            .is_ok_and(|found| found.len() >= EARLY_FILE_BYTES);
        if is_large
            && count.fetch_add(1, Relaxed) < MAX_EARLY_FILES
            && let Ok(readable) = File::open(descriptor_path(file))
        {
            let _ = sender.send(readable);
        }
    };
    let write = move || {
        let mut writer = Writer::new(image, (&store.settings().save).into())?;
        for file in files.iter().take_while(|_| !has_ended.load(Relaxed)) {
            writer.add_early(file)?;
        }
        Ok(writer)
    };
    thread::scope(|scope| {
        let writing = thread::Builder::new().spawn_scoped(scope, write);
        let fetched = fetch(&offer);
        has_ended.store(true, Relaxed);
        drop(offer);
        let join = |writing: thread::ScopedJoinHandle<_>| {
            writing.join().expect("the writer does not panic")
        };
        let writer = writing.map_or_else(
            |error| Err(anyhow!(error).context("cannot start a thread")),
            join,
        );
        (fetched, writer)
    })
}
