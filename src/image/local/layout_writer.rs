//! Writes an image in OCI's layout, as a directory or as a tar archive.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tar_core::EntryType;
use tar_core::builder::EntryBuilder;

use super::layout::blob_name;
use crate::image::documents::descriptor;
use crate::image::layer::Rewound;
use crate::image::manifest::Document;
use crate::image::{Digest, Documents, LayerBlob, regular_file, tar};
use crate::progress::Progress;

const MARKER: (&str, &[u8]) = ("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#);
const INDEX: &str = "index.json";
const NAME: &str = "org.opencontainers.image.ref.name";

pub struct Image<'a> {
    pub documents: &'a Documents,
    pub name: Option<&'a str>,
    pub open: &'a dyn Fn(&LayerBlob) -> Result<Box<dyn Read + Send>>,
    pub progress: &'a Progress,
}

/// Fails unless `directory` is a layout, is empty, or can be made.
pub fn check_directory(directory: &Path) -> Result<()> {
    let nearest = match fs::read_dir(directory) {
        Err(e) if e.kind() == ErrorKind::NotFound => directory.parent().unwrap_or(directory),
        entries => {
            ensure!(
                entries?.next().is_none() || directory.join(MARKER.0).exists(),
                "the directory has other files than an OCI layout: name a new one"
            );
            read_index(directory).map(|_| directory)?
        }
    };
    tempfile::tempfile_in(nearest)
        .map(drop)
        .with_context(|| format!("cannot write in {}", nearest.display()))
}

fn read_index(directory: &Path) -> Result<Value> {
    let content = match regular_file::read(&directory.join(INDEX), Document::Manifest.limit()) {
        Err(e) if e.kind() == ErrorKind::NotFound => return Ok(json!({ "schemaVersion": 2 })),
        other => other?,
    };
    let index = serde_json::from_slice(&content)
        .ok()
        .filter(Value::is_object);
    index.context("its index.json is damaged")
}

impl Image<'_> {
    /// Adds the image to a layout. The index changes last, so a failure leaves the other images whole.
    pub fn write_directory(&self, directory: &Path) -> Result<()> {
        check_directory(directory)?;
        fs::create_dir_all(directory)?;
        // It comes first, so that another push takes the directory for a layout, and it is the lock.
        let mut options = File::options();
        let marker = options
            .write(true)
            .create(true)
            .truncate(false)
            .open(directory.join(MARKER.0))?;
        if marker.metadata()?.len() == 0 {
            (&marker)
                .write_all(MARKER.1)
                .and_then(|()| marker.sync_all())?;
        }
        let put = |name: &str, fill: &dyn Fn(&File) -> Result<()>| {
            let path = directory.join(name);
            let parent = path.parent().unwrap_or(directory);
            fs::create_dir_all(parent)?;
            let mode = Permissions::from_mode(0o666);
            let file = tempfile::Builder::new()
                .permissions(mode)
                .tempfile_in(parent)?;
            fill(file.as_file())?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(path).map(drop)?)
        };
        let put_bytes =
            |name: &str, bytes: &[u8]| put(name, &|mut file| Ok(file.write_all(bytes)?));
        let is_there = |layer: &LayerBlob| {
            let found = fs::metadata(directory.join(blob_name(&layer.digest)));
            found.is_ok_and(|found| found.len() == layer.size)
        };
        for layer in self.layers(|layer| !is_there(layer)) {
            put(&blob_name(&layer.digest), &|file| self.copy(layer, file))?;
        }
        for (digest, content) in self.small_blobs() {
            put_bytes(&blob_name(&digest), content)?;
        }
        // The lock keeps two pushes from losing a name. Not every file system has locks.
        let _ = marker.lock();
        put_bytes(INDEX, &self.add_to(read_index(directory)?))
    }

    /// Fills an empty file. skopeo 1.9 unpacks only an archive in which its user has these ids.
    pub fn write_archive(&self, mut file: &File, (uid, gid): (u32, u32)) -> Result<()> {
        let add = |name: &str, size: u64, fill: &dyn Fn(&File) -> Result<()>| {
            let (mut entry, mut file) = (EntryBuilder::new_ustar(), file);
            let (kind, mode) = match name.ends_with('/') {
                true => (EntryType::Directory, 0o755),
                false => (EntryType::Regular, 0o644),
            };
            entry.path(name).entry_type(kind).mode(mode)?.size(size)?;
            file.write_all(
                &entry
                    .uid(uid.into())?
                    .gid(gid.into())?
                    .mtime(0)?
                    .finish_bytes(),
            )?;
            fill(file)?;
            anyhow::Ok(file.write_all(tar::padding(size))?)
        };
        let add_bytes = |name: &str, bytes: &[u8]| {
            add(name, bytes.len() as u64, &|mut file| {
                Ok(file.write_all(bytes)?)
            })
        };
        add_bytes(MARKER.0, MARKER.1)?;
        add_bytes("blobs/", b"")?;
        add_bytes("blobs/sha256/", b"")?;
        add_bytes(INDEX, &self.add_to(json!({ "schemaVersion": 2 })))?;
        for (digest, content) in self.small_blobs() {
            add_bytes(&blob_name(&digest), content)?;
        }
        for layer in self.layers(|_| true) {
            add(&blob_name(&layer.digest), layer.size, &|file| {
                self.copy(layer, file)
            })?;
        }
        Ok(file.write_all(tar::END)?)
    }

    /// Each wanted layer once.
    fn layers(&self, is_wanted: impl Fn(&LayerBlob) -> bool) -> Vec<&LayerBlob> {
        let (mut layers, mut seen) = (Vec::from_iter(&self.documents.layers), HashSet::new());
        layers.retain(|layer| is_wanted(layer) && seen.insert(layer.digest.clone()));
        self.progress
            .expect(layers.iter().map(|layer| layer.size).sum());
        layers
    }

    fn small_blobs(&self) -> [(Digest, &[u8]); 2] {
        let documents = self.documents;
        [
            (documents.config_digest.clone(), &documents.config),
            (documents.digest(), &documents.manifest),
        ]
    }

    fn copy(&self, layer: &LayerBlob, mut file: &File) -> Result<()> {
        let mut copy = || {
            let (start, mut blob) = (file.stream_position()?, (self.open)(layer)?);
            loop {
                let mut counted = self.progress.counting(&mut blob);
                let mut buffered = BufWriter::with_capacity(1 << 20, file);
                let outcome = io::copy(&mut counted, &mut buffered);
                buffered.flush()?;
                match outcome {
                    Err(e) if Rewound::is_in(&e) => file.seek(SeekFrom::Start(start))?,
                    other => return anyhow::Ok(other.map(drop)?),
                };
            }
        };
        copy().with_context(|| format!("layer {}", layer.digest))
    }

    /// The image replaces the one of its name, or the one without a name.
    fn add_to(&self, mut index: Value) -> Vec<u8> {
        let Documents { manifest, .. } = self.documents;
        let (media_type, digest) = (self.documents.media_type(), self.documents.digest());
        let mut entry = descriptor(media_type, &digest, manifest.len() as u64);
        if let Some(name) = self.name {
            entry["annotations"] = json!({ NAME: name });
        }
        let old = index["manifests"].as_array().into_iter().flatten();
        let others = old.filter(|other| other["annotations"][NAME].as_str() != self.name);
        index["manifests"] = others.cloned().chain([entry]).collect();
        index.to_string().into()
    }
}
