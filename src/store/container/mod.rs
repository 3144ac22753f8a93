//! Containers as they are stored: a directory each, with their own files and a record.

mod cleanup;
mod locks;
mod lower;
mod name;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::cleanup::{remove_or_rescue, rescue, rescue_name, sweep_containers, undo_rescue};
pub use self::locks::{InUseLock, SetupLock};
pub use self::lower::{ImageFile, Lower};
pub use self::name::{ContainerName, PREFIX};
use super::entry::{names_in, read_json};
use super::{Area, Base, Store, make_private_directory, trash};
#[allow(deprecated)]
pub use crate::deprecated::store::{Gate, Tenancy};
use crate::image::Digest;

/// Its presence makes a directory a container. One without it was never finished.
const RECORD: &str = "record.json";
/// With a step's label added, a file that keeps a container from ending unsaved.
const UNSAVED: &str = "unsaved.";
/// Parts a step's label from what makes its directory's name unique.
const LABEL_END: char = '+';

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// What it was made from, in full.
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

/// A container's place in a store, whether or not it exists.
#[derive(Clone, Debug)]
pub struct Container {
    path: PathBuf,
}

/// Names a container to another process, which may reach the store by another path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ContainerId {
    Named(ContainerName),
    Unnamed(String),
}

impl ContainerId {
    /// A new container for the step, or the command, that `label` stands for.
    pub fn fresh(label: &str) -> Result<Self> {
        Ok(Self::Unnamed(format!(
            "{label}{LABEL_END}{}",
            unique_name()?
        )))
    }

    pub fn label(&self) -> &str {
        match self {
            Self::Named(name) => name.as_str(),
            Self::Unnamed(name) => name.split(LABEL_END).next().unwrap_or(name),
        }
    }

    pub fn is_named(&self) -> bool {
        matches!(self, Self::Named(_))
    }
}

/// A name that no other process comes up with.
pub fn unique_name() -> io::Result<String> {
    trash::unique_name()
}

impl Container {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What lies on top of its base: an overlay's upper directory, or a whole copy.
    pub fn files(&self) -> PathBuf {
        self.path.join("files")
    }

    /// The overlay's work directory.
    pub fn work(&self) -> PathBuf {
        self.path.join("work")
    }

    /// The empty directory on which its root is mounted.
    pub fn mount_point(&self) -> PathBuf {
        self.path.join("root")
    }

    pub fn undo_log(&self) -> PathBuf {
        self.path.join("ledger")
    }

    /// A new directory that lasts for as long as the container runs.
    pub fn temporary_directory(&self) -> Result<PathBuf> {
        let path = self.temporary_area().join(unique_name()?);
        make_private_directory(&path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    fn temporary_area(&self) -> PathBuf {
        self.path.join("tmp")
    }

    /// The steps whose saves are still to come, or have failed.
    fn unsaved_steps(&self) -> Vec<String> {
        let names = names_in(&self.path).unwrap_or_default();
        names
            .iter()
            .filter_map(|name| Some(name.strip_prefix(UNSAVED)?.to_owned()))
            .collect()
    }

    /// Takes back [`SetupLock::expect_save`].
    pub fn mark_saved(&self, step: &str) {
        let _ = std::fs::remove_file(self.path.join(format!("{UNSAVED}{step}")));
    }

    pub fn exists(&self) -> bool {
        self.path.join(RECORD).exists()
    }

    /// Whether it has no file of its own yet.
    pub fn is_untouched(&self) -> bool {
        std::fs::read_dir(self.files()).is_ok_and(|mut entries| entries.next().is_none())
    }

    pub fn record(&self) -> Result<Option<Record>> {
        read_json(&self.path.join(RECORD))
    }

    pub fn base(&self) -> Result<Base> {
        Base::read(&self.path)
    }

    /// Makes what describes the container in `directory` outlast a power cut.
    pub fn sync_records(directory: &Path) -> io::Result<()> {
        let sync = |name: &&str| File::open(directory.join(name))?.sync_all();
        [RECORD, "base.json", ".", ".."].iter().try_for_each(sync)
    }
}

impl Store {
    pub fn container(&self, id: &ContainerId) -> Container {
        let path = match id {
            ContainerId::Named(name) => self.area(Area::Containers).join(name.as_str()),
            ContainerId::Unnamed(name) => self.area(Area::Steps).join(name),
        };
        Container { path }
    }

    /// The named containers, in order.
    pub fn container_names(&self) -> Result<Vec<ContainerName>> {
        let mut names = self.named_directories()?;
        names.retain(|name| self.container(&ContainerId::Named(name.clone())).exists());
        names.sort();
        Ok(names)
    }

    fn named_directories(&self) -> Result<Vec<ContainerName>> {
        let names = names_in(&self.area(Area::Containers))?;
        Ok(names
            .iter()
            .flat_map(|name| ContainerName::new(name))
            .collect())
    }

    /// The containers of running steps, and those that dead ones have left.
    pub fn unnamed_containers(&self) -> Result<Vec<ContainerId>> {
        let names = names_in(&self.area(Area::Steps))?;
        Ok(names.into_iter().map(ContainerId::Unnamed).collect())
    }
}
