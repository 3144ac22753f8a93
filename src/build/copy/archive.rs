//! Unpacks a tar archive for `ADD`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;
use tracing::warn;

use super::changes::Changes;
use crate::image::compression::Compression;
use crate::image::layer::{clean, limits};
use crate::image::tar::{self, Extent, TRUNCATED, TarEntry, read_entry};
use crate::squashfs::tree::{Attributes, Directory, Kind, Origin};
use crate::store::{Scratch, SpaceGuard, Store};

/// The free space is checked after this many bytes at most.
const PIECE_BYTES: u64 = 4 << 20;

pub struct Archive {
    stream: Box<dyn BufRead>,
    first: TarEntry,
}

impl Archive {
    /// As for Docker, the content decides. Returns `None` for any other file.
    pub fn open(mut file: BufReader<File>) -> Option<Self> {
        let mut stream: Box<dyn BufRead> = match Compression::of(file.fill_buf().ok()?) {
            Some(compression) => Box::new(BufReader::new(compression.decoder(file).ok()?)),
            None => Box::new(file),
        };
        let first = read_entry(&mut stream).ok()??;
        Some(Self { stream, first })
    }

    /// The files' contents stay in the returned directory, which must outlast the tree.
    pub fn unpack(
        mut self,
        changes: &mut Changes,
        destination: &Path,
        store: &Store,
    ) -> Result<Scratch> {
        let scratch = store.scratch()?;
        let mut contents = Contents {
            path: scratch.path(),
            directory: Arc::new(Directory::open(scratch.path())?),
            count: 0,
            guard: SpaceGuard::new(store),
        };
        changes.directory(destination)?;
        let mut next = Some(self.first);
        while let Some(entry) = next {
            let mut content = (&mut self.stream).take(entry.stored_size());
            add(changes, destination, &entry, (&mut contents, &mut content))
                .with_context(|| format!("cannot unpack {:?}", OsStr::from_bytes(&entry.path)))?;
            let skipped = content.limit() + entry.padding();
            io::copy(&mut (&mut self.stream).take(skipped), &mut io::sink())?;
            next = read_entry(&mut self.stream)?;
        }
        Ok(scratch)
    }
}

fn add(
    changes: &mut Changes,
    destination: &Path,
    entry: &TarEntry,
    (contents, content): (&mut Contents, &mut impl Read),
) -> Result<()> {
    contents.count += 1;
    ensure!(
        contents.count <= limits::ENTRIES,
        "the archive has more than the limit of {} entries",
        limits::ENTRIES
    );
    let place = |name: &[u8]| anyhow::Ok(destination.join(clean(name)?));
    let path = place(&entry.path)?;
    let kind = match &entry.kind {
        tar::Kind::Directory if path == destination => return Ok(()),
        tar::Kind::Directory => Kind::Directory(Default::default()),
        tar::Kind::File { size, extents } => contents.add(*size, extents, content)?,
        tar::Kind::Symlink(target) => Kind::Symlink(OsString::from_vec(target.clone())),
        tar::Kind::Fifo => Kind::Special {
            kind: FileType::Fifo,
            device: 0,
        },
        tar::Kind::HardLink(target) => {
            let is_file = |id: &_| !changes.tree[*id].kind.file_type().is_dir();
            let target = changes.find(&place(target)?).filter(is_file);
            return changes.link(
                &path,
                target.context("the archive lacks the file that it links to")?,
            );
        }
        tar::Kind::Device | tar::Kind::Unknown { .. } => {
            warn!(
                "leaving out {}, which is a device or of an unknown type",
                path.display()
            );
            return Ok(());
        }
    };
    let tar::Attributes { mode, mtime, .. } = entry.attributes;
    changes
        .add(&path, Attributes::new(mode, mtime.0), kind)
        .map(drop)
}

/// A directory of files that are named by the numbers of their entries.
struct Contents<'a> {
    path: &'a Path,
    directory: Arc<Directory>,
    count: u64,
    guard: SpaceGuard<'a>,
}

impl Contents<'_> {
    fn add(&self, size: u64, extents: &[Extent], content: &mut impl Read) -> Result<Kind> {
        ensure!(
            size <= limits::UNPACKED_BYTES,
            "it is larger than the limit of {} GiB",
            limits::UNPACKED_BYTES >> 30
        );
        let name = PathBuf::from(self.count.to_string());
        let mut file = File::create_new(self.path.join(&name))?;
        for extent in extents {
            file.seek(SeekFrom::Start(extent.start))?;
            for start in extent.clone().step_by(PIECE_BYTES as usize) {
                self.guard.ensure_space()?;
                let length = PIECE_BYTES.min(extent.end - start);
                ensure!(
                    io::copy(&mut content.take(length), &mut file)? == length,
                    TRUNCATED
                );
            }
        }
        file.set_len(size)?;
        let origin = Origin::Disk(self.directory.clone(), Some(name.into()));
        Ok(Kind::File { size, origin })
    }
}
