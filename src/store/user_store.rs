//! One user's store on one machine.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::cache::record::RECORD;
use super::container::{Container, ContainerId, ContainerName};
use super::disk::{make_private_directory, names_in};
use super::elsewhere::Elsewhere;
use super::layout::{Area, FORMAT_MARKER, FORMAT_VERSION};
use super::lock::LockFile;
use super::names::{Names, Pins};
use super::space::DiskSpace;
use super::work_lock::WorkLock;
use super::{ImageId, Lease, Scratch, links, root_squash, trash};
use crate::config::Settings;
use crate::squashfs::FileIdentity;

#[derive(Clone, Debug)]
pub struct Store {
    path: PathBuf,
    /// The store that has the images, and all else but the containers. It may be `path`.
    cache: PathBuf,
    settings: Settings,
    elsewhere: Elsewhere,
}

impl Store {
    /// Opens the calling user's store, and creates the directories that it lacks.
    pub fn open(directory: &Path, settings: &Settings) -> Result<Self> {
        let path = std::path::absolute(directory)?;
        let store = Self {
            cache: path.clone(),
            path,
            settings: settings.clone(),
            elsewhere: Elsewhere::default(),
        };
        let prepare = || -> Result<()> {
            ensure_private_directory(&store.path)?;
            store.check_format()?;
            // Even a `mkdir` that finds its directory waits for a busy disk's journal.
            for area in Area::ALL.map(|area| store.area(area)) {
                if !area.is_dir() {
                    make_private_directory(&area)?;
                }
            }
            Ok(())
        };
        prepare()
            .map_err(|error| store.explain_full_disk(error))
            .map_err(|error| root_squash::explain(error, &store.path, settings.store.root()))
            .with_context(|| format!("cannot use the store {}", directory.display()))?;
        Ok(store)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// This store's containers with the images of the store at `cache`.
    pub(crate) fn with_cache(&self, cache: &Path) -> Self {
        Self {
            cache: cache.to_owned(),
            ..self.clone()
        }
    }

    pub(crate) fn cache_path(&self) -> &Path {
        &self.cache
    }

    /// The store that a copy for one of the containers is made in, and makes room in.
    pub(super) fn on_containers_disk(&self) -> Self {
        self.with_cache(&self.path)
    }

    pub(super) fn looking_also(self, elsewhere: Elsewhere) -> Self {
        Self { elsewhere, ..self }
    }

    /// Where a container that this store lacks is instead, as the end of an error.
    pub(crate) fn whereabouts(&self, name: &ContainerName) -> Option<String> {
        self.elsewhere.describe(&self.path, name.as_str())
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(super) fn area(&self, area: Area) -> PathBuf {
        match area {
            Area::Containers | Area::Steps => self.path.join(area.name()),
            _ => self.cache.join(area.name()),
        }
    }

    pub(super) fn names(&self) -> Names {
        Names(self.area(Area::Names))
    }

    pub(super) fn pins(&self) -> Pins {
        Pins(self.area(Area::Pins))
    }

    pub(super) fn image_path(&self, id: &ImageId) -> PathBuf {
        self.area(Area::Images).join(&id.0)
    }

    pub(super) fn copy_path(&self, identity: &FileIdentity) -> PathBuf {
        self.area(Area::Copies).join(identity.key())
    }

    pub(super) fn has_image(&self, id: &ImageId) -> bool {
        self.image_path(id).join(RECORD).exists()
    }

    /// Keeps an image from eviction. Returns `None` if it has been evicted, or has lost files.
    pub fn lease(&self, id: &ImageId) -> Result<Option<Lease>> {
        Lease::acquire(self.image_path(id))
    }

    /// Looks for the base of a container, which may have been made with another cache than this one.
    pub(super) fn find_base<T>(
        &self,
        find: impl Fn(&Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if let Some(found) = find(self)? {
            return Ok(Some(found));
        }
        let mut caches = links::of(&self.path).chain([self.path.clone()]);
        Ok(caches.find_map(|cache| find(&self.with_cache(&cache)).ok()?))
    }

    pub fn container(&self, id: &ContainerId) -> Container {
        Container::at(match id {
            ContainerId::Named(name) => self.area(Area::Containers).join(name.as_str()),
            ContainerId::Unnamed(name) => self.area(Area::Steps).join(name),
        })
    }

    /// The named containers, sorted.
    pub fn container_names(&self) -> Result<Vec<ContainerName>> {
        let mut names = self.named_directories()?;
        names.retain(|name| self.container(&ContainerId::Named(name.clone())).exists());
        names.sort();
        Ok(names)
    }

    /// The named containers, including those whose creation never finished.
    pub(super) fn named_directories(&self) -> Result<Vec<ContainerName>> {
        let names = names_in(&self.area(Area::Containers))?;
        Ok(names
            .iter()
            .flat_map(|name| ContainerName::new(name))
            .collect())
    }

    /// The containers of running steps, and those that dead steps have left.
    pub fn unnamed_containers(&self) -> Result<Vec<ContainerId>> {
        let names = names_in(&self.area(Area::Steps))?;
        Ok(names.into_iter().map(ContainerId::Unnamed).collect())
    }

    /// Makes a temporary directory on the file system of the store's images.
    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::create(&self.area(Area::Scratch), self.area(Area::Trash))
            .map_err(|error| self.explain_full_disk(error.into()))
            .with_context(|| format!("cannot make a directory in {}", self.cache.display()))
    }

    /// Moves the temporary directories of dead processes into the trash.
    pub(super) fn discard_dead_scratch(&self) -> Result<()> {
        self.directories().try_for_each(|top| {
            Scratch::for_each_dead(&top.join(Area::Scratch.name()), |path| self.discard(path))
        })
    }

    /// Moves a file or a tree into the trash. A missing one is no error.
    pub fn discard(&self, path: &Path) -> Result<()> {
        let top = self.directories().find(|top| path.starts_with(top));
        trash::put(path, &top.unwrap_or(&self.path).join(Area::Trash.name()))
            .with_context(|| format!("cannot remove {}", path.display()))
    }

    /// Deletes what is in the trash.
    pub fn empty_trash(&self) -> Result<()> {
        (self.directories().rev()).try_for_each(|top| self.with_cache(top).empty_own_trash())
    }

    pub(super) fn directories(&self) -> impl DoubleEndedIterator<Item = &Path> {
        let cache = (self.cache != self.path).then_some(&*self.cache);
        cache.into_iter().chain([&*self.path])
    }

    fn empty_own_trash(&self) -> Result<()> {
        let path = self.area(Area::Trash);
        let empty = || -> io::Result<()> {
            if fs::read_dir(&path)?.next().is_none() {
                return Ok(());
            }
            // The lock only avoids double work, and a full disk may have no space for its file.
            let _lock = self.lock("trash");
            trash::empty(&path)
        };
        empty().with_context(|| format!("cannot empty {}", path.display()))
    }

    /// Waits for the lock file `name`. `docs/architecture.md` has the order of the locks.
    pub(super) fn lock(&self, name: &str) -> Result<Option<WorkLock>> {
        self.lock_unless(name, || false)
    }

    /// As [`Self::lock`], but returns `None` as soon as its holder's work is done.
    pub(super) fn lock_unless(
        &self,
        name: &str,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<WorkLock>> {
        let path = self.area(Area::Locks).join(name);
        WorkLock::acquire(&path, self.settings.store.takeover(), is_done)
            .with_context(|| format!("cannot lock {}", path.display()))
    }

    /// Whether a process holds the lock file `name`.
    pub(super) fn is_locked(&self, name: &str) -> bool {
        let path = self.area(Area::Locks).join(name);
        path.exists() && matches!(LockFile::try_acquire(path), Ok(None))
    }

    /// Whether the disk has less room than is kept for the node's daemons.
    pub(crate) fn is_nearly_full(&self) -> bool {
        DiskSpace::of(&self.path).is_ok_and(|disk| disk.is_below_floor())
    }

    /// Writes or checks the format version. It is a symlink's target, because a symlink is created
    /// atomically.
    fn check_format(&self) -> Result<()> {
        let (marker, ours) = (self.path.join(FORMAT_MARKER), FORMAT_VERSION.to_string());
        let found = match fs::read_link(&marker) {
            Err(e) if e.kind() == ErrorKind::NotFound => match symlink(&ours, &marker) {
                Err(e) if e.kind() != ErrorKind::AlreadyExists => Err(e),
                _ => fs::read_link(&marker),
            },
            other => other,
        };
        let found = found.context("cannot read its format version")?;
        ensure!(
            found == Path::new(&ours),
            "it has format {}, and this release reads format {ours}: \
             use the release that made it, or move it away",
            found.display()
        );
        Ok(())
    }

    /// Deletes what failed work has left, and explains `error` if a full disk caused it.
    pub(super) fn clean_up_after(&self, error: anyhow::Error) -> anyhow::Error {
        let error = self.explain_full_disk(error);
        let _ = self.empty_trash();
        error
    }
}

/// Makes a directory unless it exists, and checks that only the caller can get into it.
fn ensure_private_directory(path: &Path) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    let found = match fs::symlink_metadata(path) {
        Err(e) if e.kind() == ErrorKind::NotFound => {
            root_squash::refuse(path, "root's store must belong to root")?;
            // Root's store may be the first in the directory of all stores.
            if let Some(parent) = path.parent().filter(|_| uid == 0) {
                pyxis_base::directories::make_open_to_all(parent)?;
            }
            make_private_directory(path).context("it does not exist, and cannot be made")?;
            fs::symlink_metadata(path)?
        }
        other => other?,
    };
    if !found.is_dir() {
        bail!("it is not a directory");
    } else if found.uid() != uid {
        bail!("it belongs to uid {}, not to uid {uid}", found.uid());
    } else if found.mode() & 0o077 != 0 {
        let mode = found.mode() & 0o777;
        bail!("its mode {mode:o} lets others in: run `chmod 700` on it");
    }
    Ok(())
}
