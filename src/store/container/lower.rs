//! A container's base, opened.

use std::fs::File;
use std::path::Path;

use anyhow::Result;

use super::Container;
use super::image_file::ImageFile;
use crate::squashfs::FileIdentity;
use crate::store::cache::room::make_room;
use crate::store::disk::open_regular;
use crate::store::file_system::share_a_disk;
use crate::store::image_directory::find_image_file;
use crate::store::squashfs_cache::unpacked_usage;
use crate::store::{Base, ImageId, ImageLost, Layer, Lease, Store, find_copy, find_unpacked};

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
            Base::Image(id) => match store.find_base(|store| store.lease(&id))? {
                Some(lease) => Self::Stored(id, lease),
                None => {
                    let path = find_image_file(&store.settings().store, &id).ok_or(ImageLost)?;
                    Self::File(ImageFile::open(path)?).prefer_cached(store)?
                }
            },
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

    /// The file that an unpacked tree came from, if that is at hand and unchanged.
    pub(crate) fn unpacked_from(&self, store: &Store) -> Option<ImageFile> {
        let Self::Stored(id, lease) = self else {
            return None;
        };
        let file = ImageFile::open(lease.unpacked_from()?).ok()?;
        let file = Some(file).filter(|file| ImageId::of_file(&file.identity) == *id)?;
        Some(match find_copy(store, &file.identity) {
            Ok(Some(copy)) => file.with_copy(copy),
            _ => file,
        })
    }

    fn open_cached(store: &Store, identity: &FileIdentity, path: &Path) -> Result<Option<Self>> {
        if let Some(id) = find_unpacked(store, identity)
            && let Some(lease) = store.lease(&id)?
        {
            return Ok(Some(Self::Stored(id, lease)));
        }
        let of_copy = |copy| Self::File(ImageFile::of_copy(copy, identity, path));
        Ok(find_copy(store, identity)?.map(of_copy))
    }

    pub fn base(&self) -> Base {
        match self {
            Self::Stored(id, _) => Base::Image(id.clone()),
            Self::File(image) => image.base(),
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
