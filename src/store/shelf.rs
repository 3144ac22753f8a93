//! Directories of finished `.sqsh` files: the site's images, and each user's part of the shared
//! cache. Nothing here relies on locks.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::ImageId;
use super::entry::{age, modified, names_in};
use super::evict::Disk;
use super::names::{Names, Pins};
use crate::config::store::{StoreSettings, days};

const SITE: &str = "site";
const PARTIAL: &str = ".partial";

/// A suspended job notes no use, so the limits remove no image that was used this recently.
const MAYBE_IN_USE: Duration = days(7);

/// Uses are noted this coarsely, which spares the file server a write for each start.
const USE_PRECISION: Duration = Duration::from_secs(3600);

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
            Self::Site => parent.join(SITE),
            Self::User(uid) => parent.join(uid.to_string()),
        }
    }
}

pub(super) struct Shelf {
    path: PathBuf,
    owner: Owner,
}

/// An image on a shelf.
pub(super) struct Shelved {
    pub id: ImageId,
    pub bytes: u64,
    pub last_use: SystemTime,
}

/// If `file` is in the caller's part of the shared cache, goes on noting its use, and never returns.
pub fn keep_in_shared_cache(file: &Path, settings: &StoreSettings) {
    let open = || {
        let id = ImageId(file.file_stem()?.to_str()?.to_owned());
        let shelf = Shelf::open(settings.shared_cache.as_ref()?, Owner::caller()).ok()?;
        (shelf.file(&id) == file).then_some((shelf, id))
    };
    let Some((shelf, id)) = open() else {
        return;
    };
    loop {
        std::thread::sleep(settings.takeover());
        shelf.take(&id);
    }
}

impl Shelf {
    /// Those that the caller can start from, nearest first.
    pub fn all(settings: &StoreSettings) -> impl Iterator<Item = Self> {
        let shared = settings.shared_cache.as_deref().into_iter();
        let shared = shared.flat_map(|cache| [(cache, Owner::Site), (cache, Owner::caller())]);
        let places = std::iter::once((settings.root(), Owner::Site)).chain(shared);
        places.filter_map(|(parent, owner)| Self::open(parent, owner).ok())
    }

    /// Fails if somebody else than its owner, or root, could have put an image there.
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
        let is_guarded = above.mode() & 0o022 == 0 || above.mode() & 0o1000 != 0;
        ensure!(
            [0, uid].contains(&above.uid()) && is_guarded,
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
        let shelf = Self::open(parent, owner)?;
        parts
            .iter()
            .try_for_each(|part| make(&shelf.path.join(part)))?;
        Ok(shelf)
    }

    pub fn path(&self) -> &Path {
        &self.path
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

    pub fn claims(&self) -> PathBuf {
        self.path.join("claims")
    }

    pub fn file(&self, id: &ImageId) -> PathBuf {
        self.path.join(format!("{id}.sqsh"))
    }

    /// Its time is that of the image's last use. The image's own times are part of its identity.
    fn use_mark(&self, id: &ImageId) -> PathBuf {
        self.path.join(format!("{id}.used"))
    }

    pub fn has(&self, id: &ImageId) -> bool {
        self.file(id).is_file()
    }

    /// The image's file, if it is there. That counts as a use.
    pub fn take(&self, id: &ImageId) -> Option<PathBuf> {
        let file = self.has(id).then(|| self.file(id))?;
        let mark = self.use_mark(id);
        if self.owner != Owner::Site && modified(&mark).is_none_or(|t| age(t) > USE_PRECISION) {
            let _ = File::create(mark).and_then(|mark| mark.set_modified(SystemTime::now()));
        }
        Some(file)
    }

    /// Starts an image's file. Only the holder of `right` may call this, because it removes what
    /// earlier holders have left.
    pub fn draft(&self, right: &str) -> Result<NamedTempFile> {
        let prefix = format!("{right}+");
        remove_where(&self.path, |name, _| {
            name.starts_with(&prefix) && name.ends_with(PARTIAL)
        });
        let mut builder = tempfile::Builder::new();
        let draft = builder
            .prefix(&prefix)
            .suffix(PARTIAL)
            .tempfile_in(&self.path);
        draft.with_context(|| self.unwritable())
    }

    /// Makes a finished draft the image `id`, unless that is there by now.
    pub fn add(&self, draft: NamedTempFile, id: &ImageId) -> Result<()> {
        let add = || {
            let file = draft.as_file();
            file.set_permissions(Permissions::from_mode(0o444))?;
            file.sync_all()?;
            // A file that is replaced under its readers on other nodes goes stale.
            match draft.persist_noclobber(self.file(id)) {
                Err(_) if self.has(id) => Ok(()),
                Err(failure) => Err(failure.error),
                Ok(_) => File::open(&self.path)?.sync_all(),
            }
        };
        add().with_context(|| self.unwritable())
    }

    pub fn unwritable(&self) -> String {
        format!("cannot write in {}", self.path.display())
    }

    /// Least recently used first.
    pub fn images(&self) -> Vec<Shelved> {
        let describe = |name: String| {
            let id = ImageId(name.strip_suffix(".sqsh")?.to_owned());
            let (path, mark) = (self.file(&id), modified(&self.use_mark(&id)));
            let (bytes, last_use) = (fs::metadata(&path).ok()?.len(), mark.or(modified(&path))?);
            Some(Shelved {
                id,
                bytes,
                last_use,
            })
        };
        let names = names_in(&self.path).unwrap_or_default();
        let mut images: Vec<_> = names.into_iter().filter_map(describe).collect();
        images.sort_by_key(|image| image.last_use);
        images
    }

    pub fn remove(&self, id: &ImageId) -> Result<()> {
        let file = self.file(id);
        fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
        let _ = fs::remove_file(self.use_mark(id));
        Ok(())
    }

    /// Applies the store's limits to a user's shelf.
    pub fn evict(&self, settings: &StoreSettings) {
        let images = self.images();
        let capacity = Disk::of(&self.path).map_or(u64::MAX, |disk| disk.capacity);
        let mut total: u64 = images.iter().map(|image| image.bytes).sum();
        for image in images {
            let idle = age(image.last_use);
            let is_due = settings.max_idle().is_some_and(|limit| idle > limit)
                || total > settings.max_size.bytes_of(capacity);
            if is_due && idle > MAYBE_IN_USE && self.remove(&image.id).is_ok() {
                total -= image.bytes;
            }
        }
        self.tidy();
    }

    /// Removes names without an image, and what dead nodes have left.
    pub fn tidy(&self) {
        self.names().retain(|id| self.has(id));
        self.pins().expire();
        remove_where(&self.path, |name, age| {
            name.ends_with(PARTIAL) && age > days(1)
        });
        remove_where(&self.claims(), |_, age| age > days(1));
    }
}

fn remove_where(directory: &Path, is_due: impl Fn(&str, Duration) -> bool) {
    for name in names_in(directory).unwrap_or_default() {
        let path = directory.join(&name);
        if modified(&path).is_some_and(|time| is_due(&name, age(time))) {
            let _ = fs::remove_file(path);
        }
    }
}
