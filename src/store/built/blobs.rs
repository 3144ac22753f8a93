//! The blobs of layers: those that the store has made, and those that it reads from a base again.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::layer::{Rewound, write_layer};
use crate::image::{Digest, Layer, LayerBlob, Origin, Source, Verified};
use crate::progress::Progress;
use crate::squashfs::tree::Tree;
use crate::store::cache::record::EntryRecord;
use crate::store::cache::room::SpaceGuard;
use crate::store::cache::staged::{self, StagedEntry};
use crate::store::describe::BaseImage;
use crate::store::disk::open_regular;
use crate::store::layout::Area;
use crate::store::{Scratch, Store, TemporarySpace};

const BLOB: &str = "blob";

/// The name of a blob's entry, which lies among the layers.
pub(super) fn entry_name(digest: &Digest) -> String {
    format!("{}.blob", digest.hex())
}

pub(super) fn entry_path(store: &Store, digest: &Digest) -> PathBuf {
    store.area(Area::Layers).join(entry_name(digest))
}

/// A blob in a scratch directory.
pub struct NewBlob {
    scratch: Scratch,
    pub file: File,
}

impl NewBlob {
    pub fn create(store: &Store) -> Result<Self> {
        let scratch = staged::begin(store)?;
        let file =
            File::create_new(scratch.path().join(BLOB)).context("cannot write in the store")?;
        Ok(Self { scratch, file })
    }

    /// Writes `tree` as a layer, and stops before the disk is full.
    pub fn write(
        store: &Store,
        tree: &Tree,
        source_date_epoch: Option<i64>,
        progress: &Progress,
    ) -> Result<(Self, LayerBlob)> {
        let blob = Self::create(store)?;
        let guarded = Guarded(&blob.file, SpaceGuard::new(store));
        let layer = write_layer(tree, guarded, source_date_epoch, progress);
        Ok((blob, layer.map_err(|error| store.explain_full_disk(error))?))
    }

    /// The returned locks keep the blob from eviction.
    pub(super) fn publish(self, store: &Store, digest: &Digest) -> Result<Vec<File>> {
        let record = EntryRecord {
            name: format!("blob {digest}"),
            ..EntryRecord::default()
        };
        let entry = StagedEntry::new(
            self.scratch,
            entry_path(store, digest),
            record,
            &HashMap::new(),
        )?;
        staged::publish(vec![entry])
    }
}

struct Guarded<'a>(&'a File, SpaceGuard<'a>);

impl Write for Guarded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.ensure_space()?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Opens the blobs of one image.
pub struct Blobs<'a> {
    pub store: &'a Store,
    pub caller: (&'a Site, &'a Environment),
    pub base: Option<BaseImage>,
    unpublished: Option<(NewBlob, Digest)>,
    has_base_failed: Arc<AtomicBool>,
    opened_base: Mutex<Option<Arc<(Origin, TemporarySpace)>>>,
}

impl<'a> Blobs<'a> {
    pub fn new(
        store: &'a Store,
        caller: (&'a Site, &'a Environment),
        base: Option<BaseImage>,
    ) -> Self {
        Self {
            store,
            caller,
            base,
            unpublished: None,
            has_base_failed: Arc::default(),
            opened_base: Mutex::default(),
        }
    }

    /// Adds a blob that is not to stay in the store.
    pub fn include(&mut self, blob: NewBlob, digest: &Digest) {
        self.unpublished = Some((blob, digest.clone()));
    }

    /// Returns `None` for a blob that only the base has.
    pub(in crate::store) fn open_own(&self, digest: &Digest) -> Option<File> {
        let open = |entry: PathBuf| open_regular(&entry.join(BLOB)).ok();
        match &self.unpublished {
            Some((blob, own)) if own == digest => open(blob.scratch.path().into()),
            _ => (self
                .store
                .find_base(|store| Ok(open(entry_path(store, digest)))))
            .ok()?,
        }
    }

    /// The content is checked as that of [`Origin::layer`] is.
    pub(in crate::store) fn open(&self, layer: &Layer) -> Result<Box<dyn Read + Send>> {
        if let Some(file) = self.open_own(&layer.digest) {
            return Ok(Box::new(Verified::new(file, &layer.digest, layer.size)));
        }
        let open = || {
            let base = self
                .base
                .as_ref()
                .context("the store has lost it: build the image again")?;
            let opened = self
                .open_base(base)
                .and_then(|opened| opened.0.layer(layer));
            opened.with_context(|| format!("cannot read it from {}", base.source))
        };
        let content = open().inspect_err(|_| self.has_base_failed.store(true, Relaxed))?;
        Ok(Box::new(OfBase(content, self.has_base_failed.clone())))
    }

    /// Whether a blob that the store lacks could not be read.
    pub fn has_base_failed(&self) -> bool {
        self.has_base_failed.load(Relaxed)
    }

    fn open_base(&self, base: &BaseImage) -> Result<Arc<(Origin, TemporarySpace)>> {
        // One unfinished download from a registry ends all others, and an upload may break off.
        if let Source::Registry(_) = base.source {
            return base.open(self.store, self.caller).map(Arc::new);
        }
        let mut opened = self
            .opened_base
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(opened) = &*opened {
            return Ok(opened.clone());
        }
        let (origin, space) = base.open(self.store, self.caller)?;
        origin.manifest(&base.digest, &base.platform)?;
        Ok(opened.insert(Arc::new((origin, space))).clone())
    }
}

/// Notes a failure in its flag.
struct OfBase(Box<dyn Read + Send>, Arc<AtomicBool>);

impl Read for OfBase {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.0.read(buffer))
            .inspect_err(|error| _ = self.1.fetch_or(!Rewound::is_in(error), Relaxed))
    }
}
