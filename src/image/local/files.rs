//! Files by name, in a directory or in a tar archive that is read in place.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

use crate::image::manifest::Document;

const MAX_ENTRIES: usize = 100_000;
const MAX_LINKS: usize = 8;
/// The most bytes of headers and names in an archive, all of which are held in memory.
const MAX_HEADER_BYTES: u64 = 64 << 20;

pub enum Files {
    Directory(PathBuf),
    Archive(HashMap<PathBuf, Member>),
}

pub enum Member {
    File(Slice),
    Link(PathBuf),
}

/// A part of a file, with a position of its own.
#[derive(Clone)]
pub struct Slice {
    file: Arc<File>,
    offset: u64,
    pub size: u64,
}

impl Read for Slice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.size.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..room], self.offset)?;
        self.offset += count as u64;
        self.size -= count as u64;
        Ok(count)
    }
}

impl Files {
    pub fn directory(path: &Path) -> Result<Self> {
        let metadata = path.metadata().with_context(|| cannot_read(path))?;
        ensure!(
            metadata.is_dir(),
            "this is not a directory: for an archive write oci-archive:{}",
            path.display()
        );
        Ok(Self::Directory(path.into()))
    }

    pub fn archive(path: &Path, scratch: &Path) -> Result<Self> {
        ensure!(
            !path.is_dir(),
            "this is a directory: for a layout write oci:{}",
            path.display()
        );
        let file = open_regular(path)?;
        let mut magic = [0; 6];
        let _ = file.read_exact_at(&mut magic, 0);
        let mut decoder: Box<dyn Read> = match &magic {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(file)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(file)?),
            b"\xfd7zXZ\0" | [b'B', b'Z', b'h', ..] => {
                bail!("the archive has xz or bzip2 compression: use gzip, zstd or none")
            }
            [b'h', b's', b'q', b's', ..] => bail!("this is a squashfs file: give its path alone"),
            _ => return Self::tar(file),
        };
        let context = || format!("cannot decompress the archive into {}", scratch.display());
        let mut copy = tempfile::tempfile_in(scratch).with_context(context)?;
        let mut decoder = BufReader::with_capacity(1 << 20, &mut decoder);
        io::copy(&mut decoder, &mut copy).with_context(context)?;
        Self::tar(copy)
    }

    pub fn tar(mut file: File) -> Result<Self> {
        file.rewind()?;
        // The parser's messages quote the bytes that it stumbled on.
        let members = list(&Arc::new(file)).map_err(|error| match error.raw_os_error() {
            Some(_) => anyhow::Error::new(error).context("cannot read the archive"),
            None => anyhow::anyhow!("this is no tar archive of an image, or not a whole one"),
        })?;
        Ok(Self::Archive(members))
    }

    pub fn has(&self, name: &str) -> bool {
        self.open(name).is_ok()
    }

    pub fn open(&self, name: &str) -> Result<Slice> {
        let members = match self {
            Self::Archive(members) => members,
            Self::Directory(directory) => {
                let file = open_regular(&directory.join(normalize(name.as_ref())))?;
                let (offset, size) = (0, file.metadata()?.len());
                let file = Arc::new(file);
                return Ok(Slice { file, offset, size });
            }
        };
        let mut path = &normalize(name.as_ref());
        for _ in 0..MAX_LINKS {
            match members.get(path) {
                Some(Member::File(slice)) => return Ok(slice.clone()),
                Some(Member::Link(target)) => path = target,
                None => break,
            }
        }
        bail!("the archive has no file {name:?}")
    }

    pub fn read(&self, name: &str, kind: Document) -> Result<Vec<u8>> {
        let mut slice = self.open(name)?;
        kind.check_size(slice.size)?;
        let mut content = Vec::new();
        (slice.read_to_end(&mut content)).with_context(|| format!("cannot read {name:?}"))?;
        Ok(content)
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Does not wait on a FIFO.
fn open_regular(path: &Path) -> Result<File> {
    let mut options = File::options();
    let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.with_context(|| cannot_read(path))?;
    let is_file = file.metadata()?.is_file();
    ensure!(is_file, "{} is not a regular file", path.display());
    Ok(file)
}

/// Reads up to a limit, and seeks freely.
struct Headers<'a>(io::Take<&'a File>);

impl Read for Headers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Seek for Headers<'_> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.0.get_mut().seek(position)
    }
}

fn list(file: &Arc<File>) -> io::Result<HashMap<PathBuf, Member>> {
    let length = file.metadata()?.len();
    let mut archive = tar::Archive::new(Headers((&**file).take(MAX_HEADER_BYTES)));
    let mut members = HashMap::new();
    for entry in archive.entries_with_seek()? {
        let entry = entry?;
        let path = normalize(&entry.path()?);
        let (offset, size) = (entry.raw_file_position(), entry.size());
        if offset.saturating_add(size) > length || members.len() == MAX_ENTRIES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let target = entry.link_name()?.unwrap_or_default();
        let member = match entry.header().entry_type() {
            EntryType::Regular => {
                let file = file.clone();
                Member::File(Slice { file, offset, size })
            }
            // `docker save` writes a repeated layer as a link.
            EntryType::Symlink => Member::Link(normalize(&path.join("..").join(target))),
            EntryType::Link => Member::Link(normalize(&target)),
            _ => continue,
        };
        members.insert(path, member);
    }
    Ok(members)
}

/// A path from the top, which it cannot leave.
fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}
