//! Image directories, which hold finished `.sqsh` files: the site's images, and each user's part
//! of the shared cache. Nothing here relies on `flock`, which may not reach across machines.

use std::cell::LazyCell;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};
use tempfile::NamedTempFile;

use super::ImageId;
use super::disk::{MAX_NAMES, age, modified, readable_names_in, remove_where, touch};
use super::holds::Holds;
use super::names::{Names, Pins};
use super::own_directory::own_directory;
use super::records::read_json;
use super::space::DiskSpace;
use crate::config::store::{StoreSettings, days};
use crate::squashfs;

pub(crate) const SITE: &str = "site";
const PARTIAL: &str = ".partial";

/// A suspended job records no use, so the limits remove no image that was used this recently.
const MAYBE_IN_USE: Duration = days(7);

/// Uses are recorded this coarsely, which spares the file server a write for each start.
const USE_PRECISION: Duration = Duration::from_secs(3600);
/// All users share a site image's stamp, so this still makes few writes.
const SITE_USE_PRECISION: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Site,
    User(u32),
}

impl Owner {
    pub fn caller() -> Self {
        Self::User(rustix::process::geteuid().as_raw())
    }

    fn directory_in(self, parent: &Path) -> PathBuf {
        match self {
            Self::Site => own_directory(parent, SITE, 0),
            Self::User(uid) => own_directory(parent, &uid.to_string(), uid),
        }
    }
}

pub(super) struct ImageDirectory {
    path: PathBuf,
    owner: Owner,
}

/// A file in an image directory.
pub(super) struct ImageFileInfo {
    pub id: ImageId,
    pub bytes: u64,
    pub last_use: SystemTime,
}

/// If `file` is a site image or in the caller's part of the shared cache, this records its use again
/// and again, and never returns.
pub fn keep_in_shared_cache(file: &Path, settings: &StoreSettings) {
    let Some(CachedFile { directory, id }) = CachedFile::at(file, settings) else {
        return;
    };
    loop {
        std::thread::sleep(settings.takeover());
        directory.record_use(&id);
    }
}

/// The image's file among the site's images or in the shared cache. Finding it counts as a use.
/// Such a file is never changed in place.
pub(super) fn find_image_file(settings: &StoreSettings, id: &ImageId) -> Option<PathBuf> {
    let mut directories = ImageDirectory::all(settings);
    let directory = directories.find(|directory| directory.has_whole(id))?;
    directory.record_use(id);
    Some(directory.file(id))
}

/// Removes a damaged `file` if it is in the caller's part of the shared cache, and returns whether it did.
pub(crate) fn drop_from_shared_cache(file: &Path, settings: &StoreSettings) -> bool {
    CachedFile::at(file, settings).is_some_and(|CachedFile { directory, id }| {
        directory.owner != Owner::Site && directory.remove(&id).is_ok()
    })
}

/// A site image, or an image in the caller's part of the shared cache.
pub(crate) struct CachedFile {
    directory: ImageDirectory,
    pub id: ImageId,
}

impl CachedFile {
    pub fn at(file: &Path, settings: &StoreSettings) -> Option<Self> {
        let id = ImageId::parse(file.file_stem()?.to_str()?)?;
        let directory = ImageDirectory::all(settings).find(|found| found.file(&id) == file)?;
        Some(Self { directory, id })
    }

    /// Keeps the file from being pruned for as long as it is the base of `container`.
    pub fn hold_for(&self, container: &Path) -> Result<()> {
        let (parent, caller) = (self.directory.parent(), Owner::caller());
        let own = ImageDirectory::open(parent, caller)
            .or_else(|_| ImageDirectory::create(parent, caller));
        Ok(own?.holds().add(&self.id, container)?)
    }
}

/// Gives up the holds of the caller's containers that have gone from this node, and renews the rest.
pub(crate) fn renew_holds(settings: &StoreSettings) {
    let parents = std::iter::once(settings.root()).chain(settings.shared_cache.as_deref());
    let own = parents.flat_map(|parent| ImageDirectory::open(parent, Owner::caller()));
    own.for_each(|directory| directory.holds().renew());
}

impl ImageDirectory {
    /// The directories that the caller can start from: the node's first, then the shared cache's.
    pub fn all(settings: &StoreSettings) -> impl Iterator<Item = Self> {
        let shared = settings.shared_cache.as_deref().into_iter();
        let shared = shared.flat_map(|cache| [(cache, Owner::Site), (cache, Owner::caller())]);
        let places = std::iter::once((settings.root(), Owner::Site)).chain(shared);
        places.filter_map(|(parent, owner)| Self::open(parent, owner).ok())
    }

    /// The caller's part of the shared cache, if they have one.
    pub fn of_caller(settings: &StoreSettings) -> Option<Self> {
        Self::open(settings.shared_cache.as_ref()?, Owner::caller()).ok()
    }

    /// Fails if anyone but the owner or root could have put an image into the directory.
    pub fn open(parent: &Path, owner: Owner) -> Result<Self> {
        let path = owner.directory_in(parent);
        let (uid, forbidden) = match owner {
            Owner::Site => (0, 0o022),
            Owner::User(uid) => (uid, 0o077),
        };
        let found = fs::symlink_metadata(&path)?;
        ensure!(
            found.is_dir() && found.uid() == uid && found.mode() & forbidden == 0,
            "{} must be a directory of uid {uid} with mode {:o}",
            path.display(),
            0o777 & !forbidden
        );
        let above = fs::metadata(parent)?;
        let is_protected = above.mode() & 0o022 == 0 || above.mode() & 0o1000 != 0;
        ensure!(
            [0, uid].contains(&above.uid()) && is_protected,
            "{} must belong to root, and have mode 1777 or 755",
            parent.display()
        );
        Ok(Self { path, owner })
    }

    pub fn create(parent: &Path, owner: Owner) -> Result<Self> {
        let (mode, parts): (_, &[_]) = match owner {
            Owner::Site => (0o755, &["names"]),
            Owner::User(_) => (0o700, &["names", "pins", "claims"]),
        };
        let make = |path: &Path| {
            match DirBuilder::new().mode(mode).create(path) {
                Err(e) if e.kind() == ErrorKind::AlreadyExists => Ok(()),
                made => made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode))),
            }
            .with_context(|| format!("cannot create {}", path.display()))
        };
        make(&owner.directory_in(parent))?;
        let directory = Self::open(parent, owner)?;
        parts
            .iter()
            .try_for_each(|part| make(&directory.path.join(part)))?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directory that has this one, and that of each user.
    pub fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// A user's holds on their own images, and on those of the site beside them.
    pub fn holds(&self) -> Holds {
        Holds(self.path.join("holds"))
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn names(&self) -> Names {
        Names(self.path.join("names"))
    }

    pub fn pins(&self) -> Pins {
        Pins(self.path.join("pins"))
    }

    /// The directory of the heartbeat locks.
    pub fn locks(&self) -> PathBuf {
        self.path.join("claims")
    }

    pub fn file(&self, id: &ImageId) -> PathBuf {
        self.path.join(format!("{id}.sqsh"))
    }

    /// The file whose modification time is the image's last use. The image's own times are part of
    /// its identity.
    fn use_stamp(&self, id: &ImageId) -> PathBuf {
        self.path.join(format!("{id}.used"))
    }

    pub fn has(&self, id: &ImageId) -> bool {
        self.file(id).is_file()
    }

    /// Whether the image's file is there, and starts and ends as an image does.
    pub fn has_whole(&self, id: &ImageId) -> bool {
        squashfs::open_file(&self.file(id)).is_ok()
    }

    /// What is wrong with the start or the length of the image's file, if that can be read.
    pub fn damage(&self, id: &ImageId) -> Option<anyhow::Error> {
        (squashfs::open_file(&self.file(id)).err()).filter(squashfs::is_damage)
    }

    /// Gives a site image a stamp whose time every user can set. It is a FIFO, so none can fill it.
    pub fn provide_use_stamp(&self, id: &ImageId) {
        let (stamp, mode) = (self.use_stamp(id), Mode::from_raw_mode(0o622));
        if self.owner == Owner::Site
            && rustix::fs::mknodat(CWD, &stamp, FileType::Fifo, mode, 0).is_ok()
        {
            let _ = rustix::fs::chmod(stamp, mode);
        }
    }

    /// Records a use of the image, which postpones its eviction.
    pub fn record_use(&self, id: &ImageId) {
        let stamp = self.use_stamp(id);
        let is_older = |limit| modified(&stamp).is_none_or(|time| age(time) > limit);
        match self.owner {
            Owner::Site if is_older(SITE_USE_PRECISION) => {
                let now = Timespec {
                    tv_sec: 0,
                    tv_nsec: rustix::fs::UTIME_NOW,
                };
                let times = Timestamps {
                    last_access: now,
                    last_modification: now,
                };
                let _ = rustix::fs::utimensat(CWD, &stamp, &times, AtFlags::SYMLINK_NOFOLLOW);
            }
            Owner::User(_) if is_older(USE_PRECISION) && self.has(id) => drop(touch(&stamp)),
            Owner::Site | Owner::User(_) => {}
        }
    }

    /// Creates the temporary file for an image. The caller must hold the lock `lock_name`, because
    /// this removes the temporary files that earlier holders have left.
    pub fn create_partial(&self, lock_name: &str) -> Result<NamedTempFile> {
        self.remove_partial(lock_name);
        let prefix = format!("{lock_name}+");
        let mut builder = tempfile::Builder::new();
        let partial = builder
            .prefix(&prefix)
            .suffix(PARTIAL)
            .tempfile_in(&self.path);
        partial.with_context(|| self.cannot_write())
    }

    pub fn remove_partial(&self, lock_name: &str) {
        let prefix = format!("{lock_name}+");
        remove_where(&self.path, |name, _| {
            name.starts_with(&prefix) && name.ends_with(PARTIAL)
        });
    }

    /// Renames a finished temporary file to the image `id`, unless that exists by now.
    pub fn publish(
        &self,
        partial: NamedTempFile,
        id: &ImageId,
        checksum: Option<u32>,
    ) -> Result<()> {
        let publish = || {
            let file = partial.as_file();
            file.set_permissions(Permissions::from_mode(0o444))?;
            file.sync_all()?;
            // A file that is replaced under its readers on other nodes goes stale.
            match partial.persist_noclobber(self.file(id)) {
                Err(_) if self.has(id) => Ok(()),
                Err(failure) => Err(failure.error),
                Ok(_) => {
                    // The image is of use without these.
                    let _ = self.record_checksum(id, checksum);
                    self.provide_use_stamp(id);
                    File::open(&self.path)?.sync_all()
                }
            }
        };
        publish().with_context(|| self.cannot_write())
    }

    fn record_checksum(&self, id: &ImageId, checksum: Option<u32>) -> io::Result<()> {
        let file = NamedTempFile::with_suffix_in(PARTIAL, &self.path)?;
        serde_json::to_writer(&file, &checksum)?;
        (file.as_file()).set_permissions(Permissions::from_mode(0o444))?;
        Ok(file.persist(self.checksum_file(id)).map(drop)?)
    }

    /// The CRC-32 that the image's file had when it was written. Release 0.1.0 recorded none.
    pub fn checksum(&self, id: &ImageId) -> Option<u32> {
        read_json(&self.checksum_file(id)).ok()??
    }

    fn checksum_file(&self, id: &ImageId) -> PathBuf {
        self.path.join(format!("{id}.crc"))
    }

    /// The context for an error in writing.
    pub fn cannot_write(&self) -> String {
        format!("cannot write in {}", self.path.display())
    }

    /// The images, least recently used first.
    pub fn images(&self) -> Vec<ImageFileInfo> {
        let describe = |name: String| {
            let id = ImageId(name.strip_suffix(".sqsh")?.to_owned());
            let (path, stamp) = (self.file(&id), modified(&self.use_stamp(&id)));
            let (bytes, last_use) = (fs::metadata(&path).ok()?.len(), stamp.or(modified(&path))?);
            Some(ImageFileInfo {
                id,
                bytes,
                last_use,
            })
        };
        let images = readable_names_in(&self.path).filter_map(describe);
        let mut images: Vec<_> = images.take(MAX_NAMES).collect();
        images.sort_by_key(|image| image.last_use);
        images
    }

    pub fn remove(&self, id: &ImageId) -> Result<()> {
        let file = self.file(id);
        fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
        for other in [self.use_stamp(id), self.checksum_file(id)] {
            let _ = fs::remove_file(other);
        }
        Ok(())
    }

    /// Applies the store's limits to a user's directory.
    pub fn evict(&self, settings: &StoreSettings) {
        let images = self.images();
        let capacity = DiskSpace::of(&self.path).map_or(u64::MAX, |disk| disk.capacity.bytes);
        let mut total: u64 = images.iter().map(|image| image.bytes).sum();
        let held = LazyCell::new(|| self.holds().images());
        for image in images {
            let idle = age(image.last_use);
            let is_due = settings.max_idle().is_some_and(|limit| idle > limit)
                || total > settings.max_size.bytes_of(capacity);
            if is_due
                && idle > MAYBE_IN_USE
                && !held.contains(&image.id)
                && self.remove(&image.id).is_ok()
            {
                total -= image.bytes;
            }
        }
        self.remove_leftovers();
    }

    /// Removes names without an image, and what dead nodes have left.
    pub fn remove_leftovers(&self) {
        self.names().retain(|id| self.has(id));
        self.pins().expire();
        remove_where(&self.path, |name, age| {
            name.ends_with(PARTIAL) && age > days(1)
        });
        remove_where(&self.locks(), |_, age| age > days(1));
    }
}
