//! The files in one container's directory.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::image::{Digest, Platform};
use crate::runtime::root::{descriptor_path, shown_path};
use crate::store::base::{self, Base};
use crate::store::disk::{make_private_directory, open_regular, readable_names_in, unique_name};
use crate::store::records::{read_json, write_json};

/// A directory is a container once it has this file. The creation of one without it never finished.
pub(super) const RECORD: &str = "record.json";
/// A file with this prefix and a step's label keeps cleanup from removing the container.
const UNSAVED: &str = "unsaved.";
/// Only a container that was loaded for a chosen processor has this file.
const PLATFORM: &str = "platform.json";
const SENTINEL: &str = "sentinel";
/// The containers of release 0.1.0 have no sentinel.
const HAS_SENTINEL: &str = "sentinel.planted";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// The full reference or path of the image that the container was made from.
    pub image: String,
    pub digest: Option<Digest>,
    pub creator: Option<JobRun>,
}

/// One run of a job, which may be requeued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRun {
    pub job: u32,
    pub restarts: u32,
}

/// A container's directory in a store, whether or not the container exists.
#[derive(Clone, Debug)]
pub struct Container {
    path: PathBuf,
    /// The descriptor that `path` leads through, if any.
    _directory: Option<Arc<File>>,
}

impl Container {
    pub(in crate::store) fn at(path: PathBuf) -> Self {
        Self {
            path,
            _directory: None,
        }
    }

    /// The container in `directory`, for as long as that stays open.
    pub(crate) fn through(directory: &impl AsFd) -> Self {
        Self::at(descriptor_path(directory))
    }

    /// The same container, by a path that only this process can use and that outlasts a rename.
    pub(crate) fn opened(&self) -> io::Result<Self> {
        let directory = File::open(&self.path)?;
        Ok(Self {
            path: descriptor_path(&directory),
            _directory: Some(Arc::new(directory)),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The container's own files: the overlay's upper directory, or a whole copy of the image.
    pub fn files(&self) -> PathBuf {
        self.path.join("files")
    }

    /// The overlay's work directory.
    pub fn work(&self) -> PathBuf {
        self.path.join("work")
    }

    /// The empty directory on which the container's root is mounted.
    pub fn mount_point(&self) -> PathBuf {
        self.path.join("root")
    }

    /// The log of what starts have added to the container, which a save leaves out.
    pub fn undo_log(&self) -> PathBuf {
        self.path.join("ledger")
    }

    /// The checksums of the `.sqsh` that the container is based on.
    pub(super) fn base_checksums(&self) -> PathBuf {
        self.path.join("base.crc")
    }

    /// Gives a named container a sentinel, which looks older to a cleaner than all of its own files.
    pub(crate) fn plant_sentinel(&self) {
        let marker = self.path.join(HAS_SENTINEL);
        let plant = || File::create_new(self.path.join(SENTINEL))?.set_modified(UNIX_EPOCH);
        if !marker.exists() && plant().is_ok() {
            let _ = File::create_new(marker);
        }
    }

    /// Keeps the records and locks of the container in `directory` from looking old to a cleaner.
    /// Without them, cleanup would take the container for an abandoned one.
    pub(crate) fn refresh_records(directory: &Path) {
        for name in readable_names_in(directory).filter(|name| name != SENTINEL) {
            let file = open_regular(&directory.join(name));
            let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
        }
    }

    /// Nothing can fetch a container's own files again, or tell which have gone.
    pub(crate) fn warn_if_cleaned(&self) {
        if self.path.join(HAS_SENTINEL).exists() && !self.path.join(SENTINEL).exists() {
            warn!(
                "a cleaner has deleted old files in {}, so the container may have lost some of its own: \
                 make it anew, and ask the site to exempt the store",
                shown_path(&self.path).display()
            );
        }
    }

    /// A new directory that lasts for as long as the container runs.
    pub fn temporary_directory(&self) -> Result<PathBuf> {
        let path = self.temporary_area().join(unique_name()?);
        make_private_directory(&path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    pub(super) fn temporary_area(&self) -> PathBuf {
        self.path.join("tmp")
    }

    /// A step whose save is still to come, or has failed.
    pub(super) fn unsaved_step(&self) -> Option<String> {
        readable_names_in(&self.path).find_map(|name| Some(name.strip_prefix(UNSAVED)?.to_owned()))
    }

    /// As [`SetupLock::expect_save`](super::SetupLock::expect_save), for a holder of the in-use lock.
    pub(crate) fn expect_save(&self, step: &str) -> Result<()> {
        mark_unsaved(&File::open(&self.path)?, step)
    }

    /// Undoes [`SetupLock::expect_save`](super::SetupLock::expect_save).
    pub fn mark_saved(&self, step: &str) {
        let _ = std::fs::remove_file(self.path.join(format!("{UNSAVED}{step}")));
    }

    pub fn exists(&self) -> bool {
        self.path.join(RECORD).exists()
    }

    /// Whether the container has no file of its own yet.
    pub fn is_untouched(&self) -> bool {
        std::fs::read_dir(self.files()).is_ok_and(|mut entries| entries.next().is_none())
    }

    pub fn record(&self) -> Result<Option<Record>> {
        read_json(&self.path.join(RECORD))
    }

    pub fn base(&self) -> Result<Base> {
        Base::read(&self.path)
    }

    /// The platform of the container's image.
    pub(crate) fn platform(&self) -> Result<Platform> {
        Ok(read_json(&self.path.join(PLATFORM))?.unwrap_or_else(Platform::host))
    }

    pub(crate) fn set_platform(&self, platform: &Platform) -> Result<()> {
        write_json(&self.path.join(PLATFORM), platform)
    }

    /// Flushes the records of the container in `directory` to the disk.
    pub fn sync_records(directory: &Path) -> io::Result<()> {
        for record in [RECORD, base::FILE_NAME] {
            open_regular(&directory.join(record))?.sync_all()?;
        }
        File::open(directory.join("."))?.sync_all()?;
        File::open(directory.join(".."))?.sync_all()
    }
}

pub(super) fn mark_unsaved(directory: &File, step: &str) -> Result<()> {
    let (name, flags) = (format!("{UNSAVED}{step}"), OFlags::CREATE | OFlags::CLOEXEC);
    rustix::fs::openat(directory, name, flags, Mode::RUSR).context("cannot write in the store")?;
    Ok(())
}
