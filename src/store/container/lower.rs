//! A container's base, opened.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Container;
use crate::channel::Fd;
use crate::squashfs::{self, FileIdentity, Image, Original};
use crate::store::cache::room::make_room;
use crate::store::disk::open_regular;
use crate::store::file_system::share_a_disk;
use crate::store::squashfs_cache::copy_original;
use crate::store::squashfs_cache::unpacked_usage;
use crate::store::{Base, ImageId, ImageLost, Layer, Lease, Store, find_copy, find_unpacked};

/// An open `.sqsh`, or the store's copy of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageFile {
    file: Fd,
    pub identity: FileIdentity,
    #[serde(with = "crate::bytes_as_text")]
    pub path: PathBuf,
    pub is_copy: bool,
    /// The table of checksums that tells `touch` from a write.
    #[serde(default)]
    checksums: Option<Fd>,
}

impl ImageFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        let (file, identity) = squashfs::open_file(&path)?;
        Ok(Self {
            file: Fd::new(file),
            identity,
            path,
            is_copy: false,
            checksums: None,
        })
    }

    /// Opens the file that a container was made from. Its bytes are checked as they are read.
    fn reopen(path: PathBuf, identity: FileIdentity, checksums: Option<File>) -> Result<Self> {
        let image = Self {
            file: Fd::new(squashfs::open_unread(&path)?),
            identity,
            path,
            is_copy: false,
            checksums: checksums.map(Fd::new),
        };
        image.original()?.check(0..0).map_err(|_| {
            anyhow::anyhow!(
                "the container's image {} has changed since the container was made",
                image.path.display()
            )
        })?;
        Ok(image)
    }

    /// Keeps the file's checksums with a container that is made from it.
    pub(crate) fn keep_checksums_in(&mut self, container: &Container) -> std::io::Result<()> {
        self.checksums = Some(Fd::new(File::create_new(container.base_checksums())?));
        Ok(())
    }

    /// Takes the checksums of the file's last `length` bytes.
    pub(crate) fn take_checksums(&self, length: u64) -> Result<()> {
        self.original()?.take_checksums(length)
    }

    /// Copies the file into the store. If that has no space, this takes all of its checksums instead.
    pub(crate) fn copy_into(&self, store: &Store) -> Result<Option<File>> {
        let copy = copy_original(store, &self.original()?)?;
        if copy.is_none() {
            self.take_checksums(u64::MAX)?;
        }
        Ok(copy)
    }

    /// Fails if the file shows signs of a write since it was opened.
    pub fn file(&self) -> Result<File> {
        let file = File::from(self.file.clone().into_owned()?);
        if !self.is_copy {
            let unchanged = self.identity.check_unchanged(&file);
            unchanged.with_context(|| format!("cannot read {}", self.path.display()))?;
        }
        Ok(file)
    }

    pub fn read(&self) -> Result<Image> {
        match self.is_copy {
            true => Image::open(self.file()?, &self.path),
            false => Image::open_original(self.original()?, &self.path),
        }
    }

    fn original(&self) -> Result<Original> {
        let open = |descriptor: &Fd| descriptor.clone().into_owned().map(File::from);
        let checksums = self.checksums.as_ref().map(open).transpose()?;
        Ok(Original::new(
            open(&self.file)?,
            self.identity.clone(),
            checksums,
        ))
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
        Self::open_with(store, base, None)
    }

    /// Opens a container's base.
    pub(crate) fn of(store: &Store, container: &Container) -> Result<Self> {
        let checksums = open_regular(&container.base_checksums()).ok();
        Self::open_with(store, container.base()?, checksums)
    }

    fn open_with(store: &Store, base: Base, checksums: Option<File>) -> Result<Self> {
        Ok(match base {
            Base::Image(id) => {
                let lease = store
                    .find_base(|store| store.lease(&id))?
                    .ok_or(ImageLost)?;
                Self::Stored(id, lease)
            }
            Base::File { identity, path } => {
                match store.find_base(|store| Self::open_cached(store, &identity, &path))? {
                    Some(cached) => cached,
                    None => Self::File(ImageFile::reopen(path, identity, checksums)?),
                }
            }
            Base::None => Self::None,
        })
    }

    /// Fails if a file of a stored image has been deleted.
    pub(crate) fn check_whole(&self) -> Result<()> {
        match self {
            Self::Stored(_, lease) => lease.check_whole(),
            Self::File(_) | Self::None => Ok(()),
        }
    }

    /// Evicts for a private copy of the image, and fails if that would fill the disk.
    pub(crate) fn make_room_for_copy(&self, store: &Store) -> Result<()> {
        let needed = match self {
            Self::Stored(_, lease) => lease.usage()?,
            Self::File(image) => unpacked_usage(&image.read()?)?,
            Self::None => return Ok(()),
        };
        let store = match share_a_disk(store.path(), store.cache_path()) {
            true => store,
            false => &store.on_containers_disk(),
        };
        make_room(store, needed).map_err(|error| store.explain_full_disk(error.into()))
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
                checksums: None,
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
