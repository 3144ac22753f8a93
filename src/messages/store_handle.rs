//! A store, as one process names it to another.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::channel::Fd;
use crate::config::site::{Site, SitePaths};
use crate::runtime::root::descriptor_path;
use crate::store::Store;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreHandle {
    #[serde(with = "crate::bytes_as_text")]
    path: PathBuf,
    /// A helper that slurmstepd starts does not see the job's private `/tmp`.
    directory: Fd,
    site: SitePaths,
}

impl StoreHandle {
    pub fn new(store: &Store, site: &Site) -> Result<Self> {
        Ok(Self {
            path: store.path().to_owned(),
            directory: Fd::new(File::open(store.path())?),
            site: site.paths.clone(),
        })
    }

    /// The store's path as the job sees it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn site(&self) -> Result<Site> {
        Site::load(self.site.clone())
    }

    /// A path to the store that works in any mount namespace, for as long as this handle lasts.
    pub fn open_path(&self) -> PathBuf {
        descriptor_path(&self.directory).join("")
    }

    /// The result is good for as long as this handle lasts.
    pub fn open(&self, settings: &crate::config::Settings) -> Result<Store> {
        let by_descriptor = self.open_path();
        let identity = |path| std::fs::metadata(path).map(|m| (m.dev(), m.ino())).ok();
        match identity(&self.path) == identity(&by_descriptor) {
            true => Store::open(&self.path, settings),
            false => Store::open(&by_descriptor, settings),
        }
    }
}
