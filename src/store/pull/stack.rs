//! Stacks layers into a stored image.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::layers::{OnFile, OpenBlob, distinct, fetch_layers};
use super::stored_layer::{METADATA, ROOT, StoredLayer};
use crate::config::denied::DenyList;
use crate::image::layer::{LayerMetadata, Member, Stack, WhiteoutFormat};
use crate::image::{Digest, Documents, Origin, settings_files};
use crate::progress::Progress;
use crate::store::cache::record::{CONFIG, EntryRecord, MANIFEST};
use crate::store::cache::staged::{self, StagedEntry};
use crate::store::disk::open_regular;
use crate::store::{ImageId, PullRequest, Scratch, Store};

/// Downloads what the store lacks of an image. The returned locks keep it from eviction.
pub(in crate::store) fn fetch_image(
    store: &Store,
    request: &PullRequest,
    digest: &Digest,
    (origin, denied): (&Origin, &DenyList),
    observers: (&Progress, OnFile),
) -> Result<Vec<File>> {
    let (manifest, documents) = origin.describe(digest, &request.platform)?;
    denied.check_digest(&manifest.digest)?;
    let destination = store.image_path(&ImageId::of(digest, &request.platform));
    let layers = StoredLayer::all(
        store,
        &manifest.layers,
        origin.lists_blobs(),
        Some(&destination),
    );
    let settings = settings_files::render(&manifest.config, &request.provenance());
    let stacked = Stacked::new(
        store,
        &layers,
        &|layer| origin.layer(layer),
        &settings,
        observers,
    )?;
    let record = EntryRecord {
        name: request.source.to_string(),
        digest: Some(digest.clone()),
        platform: Some(request.platform.clone()),
        ..EntryRecord::default()
    };
    stacked.publish(destination, record, &documents)
}

/// An overlay's lower directories, in a scratch directory. Their names are their numbers.
pub(crate) struct Stacked {
    scratch: Scratch,
    height: usize,
    keys: Vec<String>,
    /// These keep the layers from eviction.
    _locks: Vec<File>,
}

impl Stacked {
    /// Fetches the layers that the store lacks, and lays `files` on top.
    pub(in crate::store) fn new(
        store: &Store,
        layers: &[StoredLayer],
        open: OpenBlob,
        files: &[(&str, Vec<u8>, u32)],
        observers: (&Progress, OnFile),
    ) -> Result<Self> {
        let scratch = staged::begin(store)?;
        let whiteouts =
            WhiteoutFormat::probe(scratch.path()).context("cannot write in the store")?;
        let _locks = fetch_layers(store, layers, open, whiteouts, observers)?;
        let mut stack = Stack::new(scratch.path(), whiteouts);
        for StoredLayer { layer, path, .. } in layers {
            let (whiteouts, metadata) = read_layer_metadata(&path.join(METADATA))
                .context("the store is damaged (run `pyxis verify --repair`)")?;
            let pushed = stack.push(&path.join(ROOT), whiteouts, &metadata);
            pushed.with_context(|| format!("layer {}", layer.digest))?;
        }
        let members = stack.finish(files)?;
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
        Ok(Self {
            scratch,
            height: members.len(),
            keys: distinct(layers).map(|l| l.key.hex().into()).collect(),
            _locks,
        })
    }

    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// The lower directories, bottom first.
    pub fn directories(&self) -> Vec<PathBuf> {
        let place = |number: usize| self.path().join(number.to_string());
        (0..self.height).map(place).collect()
    }

    /// Makes the stack an image. The returned locks keep that from eviction.
    pub(in crate::store) fn publish(
        self,
        destination: PathBuf,
        record: EntryRecord,
        documents: &Documents,
    ) -> Result<Vec<File>> {
        write_documents(self.path(), documents).context("cannot write in the store")?;
        let record = EntryRecord {
            layers: self.keys,
            lower_directories: self.height,
            ..record
        };
        let entry = StagedEntry::new(self.scratch, destination, record, &HashMap::new())?;
        staged::publish(vec![entry])
    }
}

pub(in crate::store) fn write_documents(image: &Path, documents: &Documents) -> io::Result<()> {
    fs::write(image.join(CONFIG), &documents.config)?;
    fs::write(image.join(MANIFEST), &documents.manifest)
}

/// This file can be larger than a record may be. Only a pull or a build reads it, within the job's cgroup.
fn read_layer_metadata(path: &Path) -> Result<(WhiteoutFormat, LayerMetadata)> {
    let read = || -> io::Result<_> {
        let file = BufReader::new(open_regular(path)?);
        Ok(serde_json::from_reader(file)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
