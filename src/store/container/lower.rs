//! A container's base, opened.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::channel::Fd;
use crate::squashfs::{self, FileIdentity, Image};
use crate::store::{Base, ImageId, Layer, Lease, Store, find_copy, find_unpacked};

/// An open `.sqsh`, or the store's copy of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageFile {
    file: Fd,
    pub identity: FileIdentity,
    #[serde(with = "crate::bytes_as_text")]
    pub path: PathBuf,
    pub is_copy: bool,
}

impl ImageFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        let (file, identity) = squashfs::open_file(&path)?;
        Ok(Self {
            file: Fd::new(file),
            identity,
            path,
            is_copy: false,
        })
    }

    /// Fails if the file has been written to since it was opened.
    pub fn file(&self) -> Result<File> {
        let file = File::from(self.file.clone().into_owned()?);
        if !self.is_copy {
            let unchanged = self.identity.check_unchanged(&file);
            unchanged.with_context(|| format!("cannot read {}", self.path.display()))?;
        }
        Ok(file)
    }

    pub fn read(&self) -> Result<Image> {
        Image::open(self.file()?, &self.path)
    }
}

/// The image under a container's own files: a [`Base`], opened.
pub enum Lower {
    Stored(ImageId, Lease),
    File(ImageFile),
    None,
}

impl Lower {
    /// Opens a base. For a file, this prefers what the store has cached of it.
    pub fn open(store: &Store, base: Base) -> Result<Self> {
        match base {
            Base::Image(id) => {
                let lease = store.lease(&id)?;
                let lease =
                    lease.with_context(|| format!("the image {id} has gone from the store"))?;
                Ok(Self::Stored(id, lease))
            }
            Base::File { identity, path } => {
                if let Some(cached) = Self::open_cached(store, &identity, &path)? {
                    return Ok(cached);
                }
                let image = ImageFile::open(path)?;
                ensure!(
                    image.identity == identity,
                    "the container's image {} has changed since the container was made",
                    image.path.display()
                );
                Ok(Self::File(image))
            }
            Base::None => Ok(Self::None),
        }
    }

    /// Replaces a file with its unpacked tree or its copy, if the store has either.
    pub fn prefer_cached(self, store: &Store) -> Result<Self> {
        let Self::File(image) = &self else {
            return Ok(self);
        };
        Ok(Self::open_cached(store, &image.identity, &image.path)?.unwrap_or(self))
    }

    fn open_cached(store: &Store, identity: &FileIdentity, path: &Path) -> Result<Option<Self>> {
        if let Some(id) = find_unpacked(store, identity)
            && let Some(lease) = store.lease(&id)?
        {
            return Ok(Some(Self::Stored(id, lease)));
        }
        Ok(find_copy(store, identity)?.map(|copy| {
            Self::File(ImageFile {
                file: Fd::new(copy),
                identity: identity.clone(),
                path: path.to_owned(),
                is_copy: true,
            })
        }))
    }

    pub fn base(&self) -> Base {
        match self {
            Self::Stored(id, _) => Base::Image(id.clone()),
            Self::File(image) => Base::File {
                identity: image.identity.clone(),
                path: image.path.clone(),
            },
            Self::None => Base::None,
        }
    }

    pub fn file(&self) -> Option<&ImageFile> {
        match self {
            Self::File(image) => Some(image),
            Self::Stored(..) | Self::None => None,
        }
    }

    /// The layers, bottom first, for a [`Snapshot`](crate::store::Snapshot).
    pub fn snapshot_layers(&self) -> Result<Vec<Layer>> {
        Ok(match self {
            Self::Stored(_, lease) => lease.snapshot_layers(),
            Self::File(image) => vec![Layer::Image(image.read()?)],
            Self::None => Vec::new(),
        })
    }
}
