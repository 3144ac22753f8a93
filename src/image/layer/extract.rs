//! One pass over a layer: download, decompression and writing, each in its own thread.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread::Scope;

use anyhow::{Context, Result, bail, ensure};

use super::limits::{ENTRIES, UNPACKED_BYTES};
use super::path::{clean, split};
use super::pipe::{Pipe, drain};
use super::tree::Tree;
use super::whiteout::{OPAQUE_MARKER, marked_by};
use super::{Extracted, WhiteoutFormat};
use crate::image::compression::Compression;
use crate::image::tar::{Kind, Malformed, TRUNCATED, TarEntry, UNKNOWN_TYPE, read_entry};
use crate::image::{Digest, Hasher};

/// A blob's reader returns this after wrong bytes. Its next read starts at the first byte again.
#[derive(Debug, thiserror::Error)]
#[error("the layer arrived damaged")]
pub struct Rewound;

impl Rewound {
    pub(crate) fn is_in(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|inner| inner.is::<Self>())
    }
}

/// Extracts a layer into the new directory `into`, and checks that its tar stream has the digest
/// `diff_id`. `watch` is told the length of each piece of that stream, and can stop the work.
pub fn extract(
    blob: impl Read + Send,
    diff_id: &Digest,
    place: (&Path, WhiteoutFormat),
    watch: impl FnMut(u64) -> io::Result<()> + Send,
) -> Result<Extracted> {
    extract_verified(blob, Some(diff_id), place, watch, &|_| ())
}

/// The same for a `blob` that verifies itself, and so needs no `diff_id`. It is read to its end.
/// `on_file` gets each regular file once that is written.
pub(crate) fn extract_verified(
    mut blob: impl Read + Send,
    diff_id: Option<&Digest>,
    (into, format): (&Path, WhiteoutFormat),
    mut watch: impl FnMut(u64) -> io::Result<()> + Send,
    on_file: &dyn Fn(&File),
) -> Result<Extracted> {
    let is_rewound = |error: &anyhow::Error| error.downcast_ref().is_some_and(Rewound::is_in);
    loop {
        match extract_once(&mut blob, diff_id, (into, format), &mut watch, on_file) {
            Err(error) if is_rewound(&error) && into.exists() => std::fs::remove_dir_all(into)?,
            Err(error) if is_rewound(&error) => {}
            outcome => return outcome,
        }
    }
}

fn extract_once(
    blob: impl Read + Send,
    diff_id: Option<&Digest>,
    (into, format): (&Path, WhiteoutFormat),
    mut watch: impl FnMut(u64) -> io::Result<()> + Send,
    on_file: &dyn Fn(&File),
) -> Result<Extracted> {
    let (mut hasher, mut length) = (diff_id.map(Digest::hasher), 0);
    let check = move |bytes: &[u8]| {
        hasher.iter_mut().for_each(|hasher| hasher.update(bytes));
        length += bytes.len() as u64;
        check_size(length).map_err(io::Error::other)?;
        if !bytes.is_empty() {
            return watch(bytes.len() as u64);
        }
        match hasher.take().map(Hasher::finish).zip(diff_id) {
            Some((found, diff_id)) if found != *diff_id => Err(io::Error::other(format!(
                "wrong digest of the unpacked layer: expected {diff_id}, got {found}"
            ))),
            _ => Ok(()),
        }
    };
    std::thread::scope(|scope| {
        let blob = Pipe::read_ahead(scope, blob, |_| Ok(()))?;
        let mut stream = decompressed(scope, blob, check)?;
        let outcome = extract_entries(&mut stream, (into, format), on_file);
        if stream.has_failed() {
            // The entry at which the stream failed is not to blame.
            return outcome.map_err(|e| e.downcast::<io::Error>().map_or_else(|e| e, Into::into));
        }
        // Damage on the way shows as a bad archive first, but the digest names the cause.
        if outcome.as_ref().err().is_none_or(|e| e.is::<Malformed>()) {
            drain(&mut stream)?;
        }
        outcome
    })
}

/// Extracts an uncompressed archive into the new directory `into`.
pub fn extract_tar(tar: impl BufRead, into: &Path, format: WhiteoutFormat) -> Result<Extracted> {
    extract_entries(tar, (into, format), &|_| ())
}

fn extract_entries(
    mut tar: impl BufRead,
    (into, format): (&Path, WhiteoutFormat),
    on_file: &dyn Fn(&File),
) -> Result<Extracted> {
    let mut tree = Tree::create(into, format)?;
    let (mut entries, mut bytes) = (0, 0u64);
    while let Some(entry) = read_entry(&mut tar)? {
        entries += 1;
        ensure!(
            entries <= ENTRIES,
            "the layer has more than the limit of {ENTRIES} entries"
        );
        if let Kind::File { size, .. } = entry.kind {
            bytes = bytes.saturating_add(size);
            check_size(bytes)?;
        }
        let mut content = (&mut tar).take(entry.stored_size());
        add(&mut tree, &entry, &mut content, on_file).with_context(|| {
            let start = &entry.path[..entry.path.len().min(200)];
            format!("cannot extract {:?}", OsStr::from_bytes(start))
        })?;
        drain(&mut content)?;
        ensure!(content.limit() == 0, TRUNCATED);
        // Some builders omit the last entry's padding, and Docker accepts that.
        drain(&mut (&mut tar).take(entry.padding()))?;
    }
    tree.finish()
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= UNPACKED_BYTES,
        "the layer unpacks to more than the limit of {} GiB",
        UNPACKED_BYTES >> 30
    );
    Ok(())
}

fn add(
    tree: &mut Tree,
    entry: &TarEntry,
    content: &mut impl BufRead,
    on_file: &dyn Fn(&File),
) -> Result<()> {
    let path = tree.resolve_parent(&clean(&entry.path)?)?;
    let (parent, name) = split(&path);
    // AUFS kept its own metadata in directories named like this, and old images still have them.
    if parent.iter().any(|name| marked_by(name).is_some()) {
        return Ok(());
    }
    if let Some(marked) = marked_by(name) {
        return match marked.as_bytes() {
            b"" | b"." | b".." => bail!("the whiteout names no file"),
            _ if name == OPAQUE_MARKER => tree.mark_opaque(parent),
            _ if marked_by(marked).is_some() => Ok(()),
            _ => tree.mark_deleted(&parent.join(marked)),
        };
    }
    let attributes = &entry.attributes;
    match &entry.kind {
        Kind::File { size, extents } => tree
            .file(&path, attributes, (*size, extents), content)
            .map(|file| on_file(&file)),
        Kind::Directory => tree.directory(&path, attributes),
        Kind::Symlink(target) => tree.symlink(&path, attributes, OsStr::from_bytes(target)),
        Kind::HardLink(target) => {
            let target = clean(target).context("bad target of a hard link")?;
            tree.link(&path, attributes, &tree.resolve_parent(&target)?)
        }
        Kind::Fifo => tree.fifo(&path, attributes),
        Kind::Device => tree.device(&path, attributes),
        Kind::Unknown { .. } => Err(UNKNOWN_TYPE.into()),
    }
}

fn decompressed<'s>(
    scope: &'s Scope<'s, '_>,
    mut blob: Pipe,
    check: impl FnMut(&[u8]) -> io::Result<()> + Send + 's,
) -> io::Result<Pipe> {
    match Compression::of(blob.fill_buf()?) {
        Some(compression) => Pipe::read_ahead(scope, compression.decoder(blob)?, check),
        None => Pipe::read_ahead(scope, blob, check),
    }
}
