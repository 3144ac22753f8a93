//! Brings an image's layers into the store, side by side, and stacks them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, OnceLock};
use std::thread;

use anyhow::{Context, Result, ensure};

use super::entry::{self, Record, Sealed};
use super::evict::Room;
use super::lock::LockFile;
use super::{Area, ImageId, PullRequest, Store};
use crate::image::layer::{LayerMetadata, Member, Stack, WhiteoutFormat, extract, limits};
use crate::image::{Digest, Layer, Manifest, Origin, settings_files};
use crate::progress::Progress;

const ROOT: &str = "root";
const NOTES: &str = "notes.json";

/// A layer keeps up to four cores busy. The lower bound hides the network's delays, and the
/// upper one bounds the memory.
const LAYERS_AT_ONCE: (usize, usize) = (3, 12);

impl Store {
    /// Downloads what the store lacks of an image. The result keeps it from eviction.
    pub(super) fn fetch_image(
        &self,
        request: &PullRequest,
        digest: &Digest,
        origin: &Origin,
        progress: &Progress,
    ) -> Result<Vec<File>> {
        let manifest = origin.manifest(digest, &request.platform)?;
        ensure!(
            manifest.layers.len() <= limits::LAYERS,
            "the image has {} layers, and the limit is {}",
            manifest.layers.len(),
            limits::LAYERS
        );
        let scratch = self.scratch()?;
        let form = WhiteoutFormat::probe(scratch.path()).context("cannot write in the store")?;
        let _layers = self.fetch_layers(&manifest.layers, origin, form, progress)?;

        let members = self.stack(&manifest, request, scratch.path(), form)?;
        let mut record = Record {
            name: request.source.to_string(),
            digest: Some(digest.clone()),
            platform: Some(request.platform.clone()),
            height: members.len(),
            ..Record::default()
        };
        for (number, member) in members.iter().enumerate() {
            let place = scratch.path().join(number.to_string());
            match member {
                Member::Patch(path) => fs::rename(path, place)?,
                Member::Layer(path) => symlink(
                    Path::new("../..").join(path.strip_prefix(&self.path)?),
                    place,
                )?,
            }
        }
        record.layers = distinct(&manifest.layers)
            .map(|l| l.diff_id.hex().into())
            .collect();
        let destination = self.image_directory(&ImageId::of(digest, &request.platform));
        entry::publish(vec![Sealed::new(
            scratch,
            destination,
            record,
            &HashMap::new(),
        )?])
    }

    fn stack(
        &self,
        manifest: &Manifest,
        request: &PullRequest,
        workspace: &Path,
        form: WhiteoutFormat,
    ) -> Result<Vec<Member>> {
        let mut stack = Stack::new(workspace, form);
        for layer in &manifest.layers {
            let directory = self.layer_directory(layer);
            let (form, notes): (WhiteoutFormat, LayerMetadata) =
                entry::read_json(&directory.join(NOTES))?
                    .context("the store is damaged (run `pyxis verify --repair`)")?;
            let pushed = stack.push(&directory.join(ROOT), form, &notes);
            pushed.with_context(|| format!("layer {}", layer.digest))?;
        }
        let provenance = request.provenance();
        stack.finish(&settings_files::render(&manifest.config, &provenance))
    }

    fn layer_directory(&self, layer: &Layer) -> PathBuf {
        self.area(Area::Layers).join(layer.diff_id.hex())
    }

    /// The result keeps the layers from eviction.
    fn fetch_layers(
        &self,
        layers: &[Layer],
        origin: &Origin,
        form: WhiteoutFormat,
        progress: &Progress,
    ) -> Result<Vec<File>> {
        let (mut holds, mut missing) = (Vec::new(), Vec::new());
        for layer in distinct(layers) {
            match entry::hold(&self.layer_directory(layer))? {
                Some(hold) => holds.push(hold),
                None => missing.push(layer),
            }
        }
        missing.sort_by_key(|layer| Reverse(layer.size));
        let total = missing.iter().fold(0, |sum, l| l.size.saturating_add(sum));
        ensure!(
            total <= limits::UNPACKED_BYTES,
            "the image is larger than the limit of {} GiB",
            limits::UNPACKED_BYTES >> 30
        );
        progress.expect(total);
        let download = Download {
            store: self,
            origin,
            form,
            progress,
            room: Room::new(self),
            holds: Mutex::new(holds),
            failure: OnceLock::new(),
        };
        download.run(&missing);
        match download.failure.into_inner() {
            Some(error) => Err(error),
            None => Ok(download
                .holds
                .into_inner()
                .unwrap_or_else(|e| e.into_inner())),
        }
    }
}

fn distinct(layers: &[Layer]) -> impl Iterator<Item = &Layer> {
    let mut seen = HashSet::new();
    layers
        .iter()
        .filter(move |layer| seen.insert(&layer.diff_id))
}

struct Download<'a> {
    store: &'a Store,
    origin: &'a Origin,
    form: WhiteoutFormat,
    progress: &'a Progress,
    room: Room<'a>,
    holds: Mutex<Vec<File>>,
    /// The first failure, which stops the other layers.
    failure: OnceLock<anyhow::Error>,
}

impl Download<'_> {
    /// Workers extract, and this thread publishes all that they have finished with one sync.
    fn run(&self, layers: &[&Layer]) {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers = cores.clamp(LAYERS_AT_ONCE.0, LAYERS_AT_ONCE.1);
        let next = AtomicUsize::new(0);
        let (sender, finished) = channel();
        let work = |sender: Sender<(Sealed, LockFile)>| {
            while let Some(layer) = layers.get(next.fetch_add(1, Relaxed))
                && self.failure.get().is_none()
            {
                let fetched = self.fetch(layer, &sender);
                self.note(fetched.with_context(|| format!("layer {}", layer.digest)));
            }
        };
        thread::scope(|scope| {
            for sender in vec![sender; workers.min(layers.len())] {
                let started = thread::Builder::new().spawn_scoped(scope, || work(sender));
                self.note(started.map(drop).context("cannot start a thread"));
            }
            while let Ok(first) = finished.recv() {
                let (batch, _locks): (_, Vec<LockFile>) =
                    std::iter::once(first).chain(finished.try_iter()).unzip();
                self.note(entry::publish(batch).map(|holds| self.keep(holds)));
            }
        });
    }

    fn fetch(&self, layer: &Layer, finished: &Sender<(Sealed, LockFile)>) -> Result<()> {
        let destination = self.store.layer_directory(layer);
        let lock = self.store.lock(layer.diff_id.hex())?;
        if let Some(hold) = entry::hold(&destination)? {
            self.progress.advance(layer.size);
            self.keep([hold]);
            return Ok(());
        }
        self.store.discard(&destination)?;
        self.room.keep();
        let scratch = self.store.scratch()?;
        let blob = Counted(self.origin.layer(layer)?, self.progress);
        let watch = |_| {
            self.room.keep();
            match self.failure.get() {
                Some(_) => Err(io::Error::other("another layer has failed")),
                None => Ok(()),
            }
        };
        let root = scratch.path().join(ROOT);
        let extracted = extract(blob, &layer.diff_id, (&root, self.form), watch)?;
        entry::write_json(&scratch.path().join(NOTES), &(self.form, extracted.notes))?;
        let name = format!("layer {}", layer.digest);
        let record = Record {
            name,
            ..Record::default()
        };
        let sealed = Sealed::new(scratch, destination, record, &extracted.checksums)?;
        finished
            .send((sealed, lock))
            .ok()
            .context("the pull has ended")
    }

    fn keep(&self, holds: impl IntoIterator<Item = File>) {
        self.holds
            .lock()
            .unwrap_or_else(|e| e.into_inner())
            .extend(holds);
    }

    fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            let _ = self.failure.set(error);
        }
    }
}

struct Counted<'a, R>(R, &'a Progress);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|&count| self.1.advance(count as u64))
    }
}
