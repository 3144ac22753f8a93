//! Downloads and extracts an image's layers in parallel, and stacks them into a stored image.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, OnceLock};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::stored_layer::StoredLayer;
use crate::image::layer::{LayerMetadata, Member, Stack, WhiteoutFormat, extract_verified, limits};
use crate::image::{Digest, Manifest, Origin, settings_files};
use crate::processors;
use crate::progress::Progress;
use crate::store::cache::entry;
use crate::store::cache::record::EntryRecord;
use crate::store::cache::room::SpaceGuard;
use crate::store::cache::staged::{self, StagedEntry};
use crate::store::disk::open_regular;
use crate::store::records::write_json;
use crate::store::work_lock::WorkLock;
use crate::store::{ImageId, PullRequest, Store};

const ROOT: &str = "root";
const METADATA: &str = "notes.json";

/// A layer keeps up to three cores busy. The lower bound hides the network's delays, and the
/// upper one bounds the memory.
const LAYERS_AT_ONCE: (usize, usize) = (3, 12);

/// It is told of each regular file that has been extracted.
pub(in crate::store) type OnFile<'a> = &'a (dyn Fn(&File) + Sync);

/// Downloads what the store lacks of an image. The returned locks keep it from eviction.
pub(in crate::store) fn fetch_image(
    store: &Store,
    request: &PullRequest,
    digest: &Digest,
    origin: &Origin,
    observers: (&Progress, OnFile),
) -> Result<Vec<File>> {
    let manifest = origin.manifest(digest, &request.platform)?;
    ensure!(
        manifest.layers.len() <= limits::LAYERS,
        "the image has {} layers, and the limit is {}",
        manifest.layers.len(),
        limits::LAYERS
    );
    let scratch = staged::begin(store)?;
    let whiteouts = WhiteoutFormat::probe(scratch.path()).context("cannot write in the store")?;
    let destination = store.image_path(&ImageId::of(digest, &request.platform));
    let layers = StoredLayer::all(store, &manifest.layers, origin, &destination);
    let _locks = fetch_layers(store, &layers, origin, whiteouts, observers)?;

    let members = stack(&layers, &manifest, request, scratch.path(), whiteouts)?;
    let mut record = EntryRecord {
        name: request.source.to_string(),
        digest: Some(digest.clone()),
        platform: Some(request.platform.clone()),
        lower_directories: members.len(),
        ..EntryRecord::default()
    };
    for (number, member) in members.iter().enumerate() {
        let place = scratch.path().join(number.to_string());
        match member {
            Member::Patch(path) => fs::rename(path, place)?,
            Member::Layer(path) => symlink(
                Path::new("../..").join(path.strip_prefix(store.cache_path())?),
                place,
            )?,
        }
    }
    record.layers = distinct(&layers).map(|l| l.key.hex().into()).collect();
    staged::publish(vec![StagedEntry::new(
        scratch,
        destination,
        record,
        &HashMap::new(),
    )?])
}

fn stack(
    layers: &[StoredLayer],
    manifest: &Manifest,
    request: &PullRequest,
    workspace: &Path,
    whiteouts: WhiteoutFormat,
) -> Result<Vec<Member>> {
    let mut stack = Stack::new(workspace, whiteouts);
    for StoredLayer { layer, path, .. } in layers {
        let (whiteouts, metadata): (WhiteoutFormat, LayerMetadata) =
            read_layer_metadata(&path.join(METADATA))
                .context("the store is damaged (run `pyxis verify --repair`)")?;
        let pushed = stack.push(&path.join(ROOT), whiteouts, &metadata);
        pushed.with_context(|| format!("layer {}", layer.digest))?;
    }
    let provenance = request.provenance();
    stack.finish(&settings_files::render(&manifest.config, &provenance))
}

/// This file can be larger than a record may be. Only a pull reads it, within the job's cgroup.
fn read_layer_metadata<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> io::Result<T> {
        Ok(serde_json::from_reader(BufReader::new(open_regular(
            path,
        )?))?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The returned locks keep the layers from eviction.
fn fetch_layers(
    store: &Store,
    layers: &[StoredLayer],
    origin: &Origin,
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
        origin,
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

fn distinct<'a>(layers: &'a [StoredLayer]) -> impl Iterator<Item = &'a StoredLayer<'a>> {
    let mut seen = HashSet::new();
    layers.iter().filter(move |layer| seen.insert(layer.key))
}

struct Download<'a> {
    store: &'a Store,
    origin: &'a Origin,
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
        let blob = ProgressReader(self.origin.layer(layer)?, self.progress);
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

struct ProgressReader<'a, R>(R, &'a Progress);

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|&count| self.1.advance(count as u64))
    }
}
