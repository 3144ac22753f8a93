//! Files by name, in a directory or in a tar archive that is read in place.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::image::compression::Compression;
use crate::image::manifest::Document;
use crate::image::regular_file;
use crate::image::tar::{Kind, TRUNCATED, read_entry};
use crate::symlinks;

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
        let mut magic = [0; 8];
        let _ = file.read_exact_at(&mut magic, 0);
        ensure!(
            !magic.starts_with(b"hsqs"),
            "this is a squashfs file: give its path alone"
        );
        let Some(compression) = Compression::of(&magic) else {
            return Self::tar(file);
        };
        let decoder = compression.decoder(BufReader::with_capacity(1 << 17, file))?;
        let context = || format!("cannot decompress the archive into {}", scratch.display());
        let mut copy = tempfile::tempfile_in(scratch).with_context(context)?;
        let mut decoder = BufReader::with_capacity(1 << 20, decoder);
        io::copy(&mut decoder, &mut copy).with_context(context)?;
        Self::tar(copy)
    }

    pub fn tar(mut file: File) -> Result<Self> {
        file.rewind()?;
        let members = list(&Arc::new(file)).map_err(|error| match error.is::<io::Error>() {
            true => error.context("cannot read the archive"),
            false => anyhow::anyhow!("this is no tar archive of an image, or not a whole one"),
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
        let path = symlinks::resolve(name.as_ref(), |path| match members.get(path) {
            Some(Member::Link(target)) => io::Result::Ok(Some(target.clone())),
            _ => Ok(None),
        });
        match path.ok().and_then(|path| members.get(&path)) {
            Some(Member::File(slice)) => Ok(slice.clone()),
            _ => bail!("the archive has no file {name:?}"),
        }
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

fn open_regular(path: &Path) -> Result<File> {
    match regular_file::open(path) {
        Err(e) if e.kind() == io::ErrorKind::InvalidInput => {
            bail!("{} is not a regular file", path.display())
        }
        other => other.with_context(|| cannot_read(path)),
    }
}

/// Reads the archive's headers, and seeks past the content between them.
fn list(file: &Arc<File>) -> Result<HashMap<PathBuf, Member>> {
    let length = file.metadata()?.len();
    let mut stream = BufReader::new(&**file);
    let (mut members, mut start, mut header_bytes) = (HashMap::new(), 0, 0);
    let as_path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
    while let Some(entry) = read_entry(&mut stream)? {
        let (offset, stored) = (stream.stream_position()?, entry.stored_size());
        header_bytes += offset - start;
        ensure!(stored <= length.saturating_sub(offset), TRUNCATED);
        ensure!(header_bytes <= MAX_HEADER_BYTES, "too many headers");
        start = stream.seek(SeekFrom::Start(offset + stored + entry.padding()))?;
        let member = match entry.kind {
            Kind::File { size, .. } if size == stored => {
                let file = file.clone();
                Member::File(Slice { file, offset, size })
            }
            // `docker save` writes a repeated layer as a link.
            Kind::Symlink(target) => Member::Link(as_path(&target)),
            Kind::HardLink(target) => Member::Link(Path::new("/").join(as_path(&target))),
            _ => continue,
        };
        members.insert(normalize(&as_path(&entry.path)), member);
    }
    Ok(members)
}

/// The path from the archive's top. `..` cancels the name before it, and stops at the top.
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use testbed::Tar;

    use super::*;

    #[test]
    fn a_name_in_an_archive_resolves_through_links() {
        let archive = (Tar::new().file("./blobs/a", "first").file("b", "second"))
            .symlink("one/layer.tar", "../blobs/a")
            .entry(tar::EntryType::new(b'D'), "listing", 0o644, "", b"Yb\0")
            .symlink("alias", "/blobs")
            .hard_link("two/layer.tar", "b")
            .symlink("outside", "../../etc/passwd")
            .symlink("loop", "loop");
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&archive.into_bytes()).unwrap();
        let files = Files::tar(file).unwrap();
        for (name, expected) in [
            ("blobs/a", Some("first")),
            ("one/layer.tar", Some("first")),
            ("alias/a", Some("first")),
            ("two/layer.tar", Some("second")),
            ("outside", None),
            ("loop", None),
        ] {
            let content = files.read(name, Document::Config).ok();
            assert_eq!(content.as_deref(), expected.map(str::as_bytes), "{name}");
        }
    }
}
