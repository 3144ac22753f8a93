//! A container's base, opened.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::channel::Fd;
use crate::squashfs::{self, FileIdentity, Image};
use crate::store::{Base, ImageId, Layer, Lease, Store};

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

/// What is under a container's own files.
pub enum Lower {
    Stored(ImageId, Lease),
    File(ImageFile),
    None,
}

impl Lower {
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

    /// Bottom first.
    pub fn snapshot_layers(&self) -> Result<Vec<Layer>> {
        Ok(match self {
            Self::Stored(_, lease) => lease.snapshot_layers(),
            Self::File(image) => vec![Layer::Image(image.read()?)],
            Self::None => Vec::new(),
        })
    }
}

impl Store {
    pub fn open_stored(&self, id: ImageId) -> Result<Lower> {
        let lease = self.lease(&id)?;
        let lease = lease.with_context(|| format!("the image {id} has gone from the store"))?;
        Ok(Lower::Stored(id, lease))
    }

    /// What the store has of a file, and else the file itself.
    pub fn nearest_form(&self, image: ImageFile) -> Result<Lower> {
        let kept = self.kept_form(&image.identity, &image.path)?;
        Ok(kept.unwrap_or(Lower::File(image)))
    }

    pub fn open_base(&self, base: Base) -> Result<Lower> {
        let (identity, path) = match base {
            Base::Image(id) => return self.open_stored(id),
            Base::None => return Ok(Lower::None),
            Base::File { identity, path } => (identity, path),
        };
        if let Some(kept) = self.kept_form(&identity, &path)? {
            return Ok(kept);
        }
        let image = ImageFile::open(path)?;
        ensure!(
            image.identity == identity,
            "the container's image {} has changed since the container was made",
            image.path.display()
        );
        Ok(Lower::File(image))
    }

    fn kept_form(&self, identity: &FileIdentity, path: &std::path::Path) -> Result<Option<Lower>> {
        if let Some(id) = self.find_unpacked(identity)?
            && let Some(lease) = self.lease(&id)?
        {
            return Ok(Some(Lower::Stored(id, lease)));
        }
        Ok(self.find_copy(identity)?.map(|copy| {
            Lower::File(ImageFile {
                file: Fd::new(copy),
                identity: identity.clone(),
                path: path.to_owned(),
                is_copy: true,
            })
        }))
    }
}
