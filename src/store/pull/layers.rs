//! Downloads and extracts layers in parallel.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, OnceLock};
use std::thread;

use anyhow::{Context, Result, ensure};

use super::stored_layer::{METADATA, ROOT, StoredLayer};
use crate::image::Layer;
use crate::image::layer::{WhiteoutFormat, extract_verified, limits};
use crate::processors;
use crate::progress::Progress;
use crate::store::Store;
use crate::store::cache::entry;
use crate::store::cache::record::EntryRecord;
use crate::store::cache::room::SpaceGuard;
use crate::store::cache::staged::{self, StagedEntry};
use crate::store::records::write_json;
use crate::store::work_lock::WorkLock;

/// A layer keeps up to three cores busy. The lower bound hides the network's delays, and the
/// upper one bounds the memory.
const LAYERS_AT_ONCE: (usize, usize) = (3, 12);

/// Opens a layer's blob, as [`Origin::layer`](crate::image::Origin::layer) does.
pub(in crate::store) type OpenBlob<'a> =
    &'a (dyn Fn(&Layer) -> Result<Box<dyn Read + Send>> + Sync);

/// It is told of each regular file that has been extracted.
pub(in crate::store) type OnFile<'a> = &'a (dyn Fn(&File) + Sync);

/// The returned locks keep the layers from eviction.
pub(super) fn fetch_layers(
    store: &Store,
    layers: &[StoredLayer],
    open: OpenBlob,
    whiteouts: WhiteoutFormat,
    (progress, on_file): (&Progress, OnFile),
) -> Result<Vec<File>> {
    let (mut entry_locks, mut missing) = (Vec::new(), Vec::new());
    for layer in distinct(layers) {
        match entry::lock_whole(&layer.path)? {
            Some((entry_lock, _)) => entry_locks.push(entry_lock),
            None => missing.push(layer),
        }
    }
    missing.sort_by_key(|stored| Reverse(stored.layer.size));
    let total = missing
        .iter()
        .fold(0, |sum, l| l.layer.size.saturating_add(sum));
    ensure!(
        total <= limits::UNPACKED_BYTES,
        "the image is larger than the limit of {} GiB",
        limits::UNPACKED_BYTES >> 30
    );
    progress.expect(total);
    let download = Download {
        store,
        open,
        whiteouts,
        progress,
        on_file,
        space_guard: SpaceGuard::new(store),
        entry_locks: Mutex::new(entry_locks),
        failure: OnceLock::new(),
    };
    download.run(&missing);
    match download.failure.into_inner() {
        Some(error) => Err(error),
        None => Ok(download
            .entry_locks
            .into_inner()
            .unwrap_or_else(|e| e.into_inner())),
    }
}

pub(super) fn distinct<'a>(layers: &'a [StoredLayer]) -> impl Iterator<Item = &'a StoredLayer<'a>> {
    let mut seen = HashSet::new();
    layers.iter().filter(move |layer| seen.insert(layer.key))
}

struct Download<'a> {
    store: &'a Store,
    open: OpenBlob<'a>,
    whiteouts: WhiteoutFormat,
    progress: &'a Progress,
    on_file: OnFile<'a>,
    space_guard: SpaceGuard<'a>,
    entry_locks: Mutex<Vec<File>>,
    /// The first failure, which stops the other layers.
    failure: OnceLock<anyhow::Error>,
}

impl Download<'_> {
    /// Worker threads extract layers. This thread publishes all finished ones with one sync.
    fn run(&self, layers: &[&StoredLayer]) {
        let (least, most) = LAYERS_AT_ONCE;
        let workers = processors::at_most(processors::available().clamp(least, most));
        let next = AtomicUsize::new(0);
        let (sender, finished) = channel();
        let work = |sender: Sender<(StagedEntry, Option<WorkLock>)>| {
            while let Some(stored) = layers.get(next.fetch_add(1, Relaxed))
                && self.failure.get().is_none()
            {
                let fetched = self.fetch(stored, &sender);
                let digest = &stored.layer.digest;
                self.record_failure(fetched.with_context(|| format!("layer {digest}")));
            }
        };
        thread::scope(|scope| {
            for sender in vec![sender; workers.min(layers.len())] {
                let started = thread::Builder::new().spawn_scoped(scope, || work(sender));
                self.record_failure(started.map(drop).context("cannot start a thread"));
            }
            while let Ok(first) = finished.recv() {
                let (batch, _locks): (_, Vec<_>) =
                    std::iter::once(first).chain(finished.try_iter()).unzip();
                self.record_failure(
                    staged::publish(batch).map(|entry_locks| self.keep_locks(entry_locks)),
                );
            }
        });
    }

    fn fetch(
        &self,
        stored: &StoredLayer,
        finished: &Sender<(StagedEntry, Option<WorkLock>)>,
    ) -> Result<()> {
        let (layer, destination) = (stored.layer, stored.path.clone());
        let lock = self.store.lock(stored.key.hex())?;
        if let Some((entry_lock, _)) = entry::lock_whole(&destination)? {
            self.progress.advance(layer.size);
            self.keep_locks([entry_lock]);
            return Ok(());
        }
        self.space_guard.ensure_space()?;
        let scratch = staged::begin(self.store)?;
        let blob = self.progress.counting((self.open)(layer)?);
        let watch = |_| {
            self.space_guard.ensure_space()?;
            match self.failure.get() {
                Some(_) => Err(io::Error::other("another layer has failed")),
                None => Ok(()),
            }
        };
        let root = scratch.path().join(ROOT);
        let extracted = extract_verified(
            blob,
            stored.unchecked_key(),
            (&root, self.whiteouts),
            watch,
            self.on_file,
        )?;
        write_json(
            &scratch.path().join(METADATA),
            &(self.whiteouts, extracted.notes),
        )?;
        let name = format!("layer {}", layer.digest);
        let record = EntryRecord {
            name,
            ..EntryRecord::default()
        };
        let entry = StagedEntry::new(scratch, destination, record, &extracted.checksums)?;
        finished
            .send((entry, lock))
            .ok()
            .context("the pull has ended")
    }

    fn keep_locks(&self, entry_locks: impl IntoIterator<Item = File>) {
        self.entry_locks
            .lock()
            .unwrap_or_else(|e| e.into_inner())
            .extend(entry_locks);
    }

    fn record_failure(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            let _ = self.failure.set(error);
        }
    }
}
