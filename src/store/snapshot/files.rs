//! Looks up single paths in a snapshot's layers, without reading the rest.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;

use super::layer::Layer;
use crate::image::layer::Merged;
use crate::squashfs::{Body, Image, InodeRef};

const MAX_READ_BYTES: u64 = 16 << 20;

/// Paths are relative to the root, and no link in them is followed.
pub struct Files {
    directories: Merged,
    /// A file lies under any directories.
    image: Option<Image>,
}

#[derive(PartialEq, Eq)]
pub struct Status {
    pub kind: FileType,
    pub mode: u16,
    /// That of a directory is 0.
    pub size: u64,
    pub mtime: i64,
}

impl Files {
    pub fn of(layers: &[Layer]) -> Result<Self> {
        let (mut directories, mut image) = (Vec::new(), None);
        for layer in layers {
            match layer {
                Layer::Directory(path) => directories.push(path.clone()),
                Layer::Image(file) => image = Some(file.clone()),
            }
        }
        let directories = Merged::open(&directories).context("cannot open the image")?;
        Ok(Self { directories, image })
    }

    pub fn find(&self, path: &Path) -> Result<Option<Status>> {
        if let Some(found) = self.directories.view().find(path)? {
            let (kind, stat) = (found.kind(), found.stat);
            return Ok(Some(Status {
                kind,
                mode: (stat.st_mode & 0o7777) as u16,
                size: if kind.is_dir() {
                    0
                } else {
                    stat.st_size as u64
                },
                mtime: stat.st_mtime,
            }));
        }
        let Some((image, reference)) = self.in_image(path)? else {
            return Ok(None);
        };
        let inode = image.inode(reference)?;
        let (kind, size) = match &inode.body {
            Body::Directory(_) => (FileType::Directory, 0),
            Body::File(layout) => (FileType::RegularFile, layout.size),
            Body::Symlink(target) => (FileType::Symlink, target.len() as u64),
            Body::Special { kind, .. } => (*kind, 0),
        };
        Ok(Some(Status {
            kind,
            mode: inode.usable_mode(),
            size,
            mtime: inode.mtime.into(),
        }))
    }

    /// Returns `None` unless `path` is a regular file.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let path = Path::new(path);
        let read = || {
            let Some(Status { size, .. }) = self.find(path)?.filter(|found| found.kind.is_file())
            else {
                return Ok(None);
            };
            ensure!(
                size <= MAX_READ_BYTES,
                "it is larger than {} MiB",
                MAX_READ_BYTES >> 20
            );
            let mut content = Vec::new();
            if let Some(found) = self.directories.view().find(path)? {
                let file = File::open(self.directories.path_of(&found, path))?;
                file.take(size).read_to_end(&mut content)?;
            } else if let Some((image, reference)) = self.in_image(path)? {
                content.resize(size as usize, 0);
                image.file(reference)?.read_at(&mut content, 0)?;
            }
            Ok(Some(content))
        };
        read().with_context(|| format!("cannot read the image's /{}", path.display()))
    }

    fn in_image(&self, path: &Path) -> Result<Option<(&Image, InodeRef)>> {
        let Some(image) = &self.image else {
            return Ok(None);
        };
        let mut here = image.root();
        for name in path {
            let is_directory = matches!(image.inode(here)?.body, Body::Directory(_));
            match is_directory.then(|| image.lookup(here, name)).transpose()? {
                Some(Some(next)) => here = next,
                _ => return Ok(None),
            }
        }
        Ok(Some((image, here)))
    }
}
