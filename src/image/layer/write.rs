//! Writes a tree as a layer: a tar archive in which root owns everything, compressed with gzip.

use std::collections::HashMap;
use std::io::Write;
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use rustix::fs::{FileType, major, minor};
use tar_core::EntryType;
use tar_core::builder::EntryBuilder;
use tracing::warn;

use crate::image::compression::Compression;
use crate::image::documents::layer_type;
use crate::image::{Hasher, LayerBlob, tar};
use crate::pipeline::{self, Submit};
use crate::processors;
use crate::progress::Progress;
use crate::squashfs::tree::{Kind, Node, NodeId, Origin, Step, Tree, shown};

/// Each piece is a gzip member of its own, so the result is the same with any number of threads.
const PIECE_BYTES: usize = 1 << 20;
/// The hashing, on one thread, keeps no more than these busy.
const MAX_THREADS: usize = 12;
const LEVEL: flate2::Compression = flate2::Compression::new(3);

/// With `source_date_epoch`, no time is later than that.
pub fn write_layer(
    tree: &Tree,
    mut blob: impl Write,
    source_date_epoch: Option<i64>,
    progress: &Progress,
) -> Result<LayerBlob> {
    let names = tree.count_names()?;
    progress.expect(tree.content_size(&names));
    let (mut of_tar, mut of_blob, mut size) = (Hasher::sha256(), Hasher::sha256(), 0);
    let threads = processors::available().min(MAX_THREADS);
    let archive = |submit: Submit<Vec<u8>>| {
        let mut archive = Archive {
            tree,
            piece: Vec::with_capacity(PIECE_BYTES),
            submit: &mut |piece| {
                of_tar.update(&piece);
                submit(piece)
            },
            first_names: HashMap::new(),
            latest: source_date_epoch.unwrap_or(i64::MAX),
            progress,
        };
        tree.walk(|step, path, id| match step {
            Step::Leave => Ok(()),
            _ if id == Tree::ROOT => Ok(()),
            _ => archive.add(path, id, names[id] > 1),
        })?;
        archive.push(tar::END)?;
        (archive.submit)(archive.piece)
    };
    pipeline::run(vec![compress; threads], archive, |member| {
        of_blob.update(&member);
        size += member.len() as u64;
        blob.write_all(&member).context("cannot write the layer")
    })?;
    Ok(LayerBlob {
        media_type: layer_type(Some(Compression::Gzip)).into(),
        digest: of_blob.finish(),
        size,
        diff_id: of_tar.finish(),
    })
}

fn compress(piece: Vec<u8>) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(piece.len() / 2), LEVEL);
    encoder.write_all(&piece)?;
    Ok(encoder.finish()?)
}

struct Archive<'a> {
    tree: &'a Tree,
    piece: Vec<u8>,
    submit: Submit<'a, Vec<u8>>,
    /// The names under which the files with several names have been written.
    first_names: HashMap<NodeId, PathBuf>,
    latest: i64,
    progress: &'a Progress,
}

impl Archive<'_> {
    fn add(&mut self, path: &Path, id: NodeId, has_links: bool) -> Result<()> {
        let Node { attributes, kind } = &self.tree[id];
        let mut entry = EntryBuilder::new_ustar();
        let mut name = path.as_os_str().as_bytes().to_vec();
        if let Kind::Directory(_) = kind {
            name.push(b'/');
        }
        let mtime = attributes.mtime.tv_sec.min(self.latest).max(0);
        entry.path(name).mode(attributes.mode.into())?;
        entry.uid(0)?.gid(0)?.size(0)?.mtime(mtime as u64)?;
        for xattr in attributes.xattrs.iter().flat_map(|xattrs| xattrs.iter()) {
            let key = format!("SCHILY.xattr.{}", String::from_utf8_lossy(&xattr.name));
            entry.add_pax(&key, &xattr.value);
        }
        let is_written = match (kind, self.first_names.get(&id)) {
            (_, Some(first)) => {
                entry.link_name(first.as_os_str().as_bytes());
                return self.push(&entry.entry_type(EntryType::Link).finish_bytes());
            }
            (Kind::File { size, origin }, _) => self.file(entry, path, *size, origin)?,
            (other, _) => match describe(&mut entry, other)? {
                Some(kind) => self
                    .push(&entry.entry_type(kind).finish_bytes())
                    .map(|()| true)?,
                None => false,
            },
        };
        if is_written && has_links {
            self.first_names.insert(id, path.to_owned());
        }
        Ok(())
    }

    /// Returns false for a file that has vanished, as any of a running container may.
    fn file(
        &mut self,
        mut entry: EntryBuilder,
        path: &Path,
        size: u64,
        origin: &Origin,
    ) -> Result<bool> {
        let Some(source) = origin.open(path)? else {
            return Ok(false);
        };
        self.push(
            &entry
                .entry_type(EntryType::Regular)
                .size(size)?
                .finish_bytes(),
        )?;
        let (mut offset, mut has_shrunk) = (0, false);
        while offset < size {
            let start = self.piece.len();
            let length = (size - offset).min((PIECE_BYTES - start) as u64);
            self.piece.resize(start + length as usize, 0);
            has_shrunk |= source.read_at(&mut self.piece[start..], offset, path)? < length as usize;
            offset += length;
            self.progress.advance(length);
            self.submit_if_full()?;
        }
        if has_shrunk {
            let path = shown(path);
            warn!(
                "{} shrank while it was read, and ends in zeros",
                path.display()
            );
        }
        self.push(tar::padding(size)).map(|()| true)
    }

    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.piece.extend_from_slice(bytes);
        self.submit_if_full()
    }

    fn submit_if_full(&mut self) -> Result<()> {
        if self.piece.len() < PIECE_BYTES {
            return Ok(());
        }
        (self.submit)(mem::replace(
            &mut self.piece,
            Vec::with_capacity(PIECE_BYTES),
        ))
    }
}

/// Completes the header of an entry without content. Returns `None` for a socket, which tar lacks.
fn describe(entry: &mut EntryBuilder, kind: &Kind) -> Result<Option<EntryType>> {
    match kind {
        Kind::Symlink(target) => _ = entry.link_name(target.as_bytes()),
        &Kind::Special { device, .. } => {
            _ = entry.device(major(device.into()), minor(device.into()))?
        }
        _ => {}
    }
    Ok(match kind.file_type() {
        FileType::Directory => Some(EntryType::Directory),
        FileType::Symlink => Some(EntryType::Symlink),
        FileType::Fifo => Some(EntryType::Fifo),
        FileType::CharacterDevice => Some(EntryType::Char),
        FileType::BlockDevice => Some(EntryType::Block),
        _ => None,
    })
}
