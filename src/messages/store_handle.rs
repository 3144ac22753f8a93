//! A store, as one process names it to another.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::channel::Fd;
use crate::config::enroot::Caller;
use crate::config::site::{Site, SitePaths};
use crate::runtime::root::descriptor_path;
use crate::store::Store;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreHandle {
    #[serde(flatten)]
    containers: Directory,
    site: SitePaths,
    /// The store with the images, if that is another one.
    #[serde(default)]
    images: Option<Directory>,
    /// The one in force, which may have come from enroot.conf and the user's variables.
    #[serde(default)]
    shared_cache: Option<OsString>,
    #[serde(default)]
    caller: Caller,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Directory {
    #[serde(with = "crate::bytes_as_text")]
    path: PathBuf,
    /// A helper that slurmstepd starts does not see the job's private `/tmp`.
    directory: Fd,
}

impl Directory {
    fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            directory: Fd::new(File::open(path)?),
        })
    }

    fn by_descriptor(&self) -> PathBuf {
        descriptor_path(&self.directory).join("")
    }

    /// The directory's own path, if that leads to it in this process.
    fn best_path(&self) -> PathBuf {
        let identity = |path| std::fs::metadata(path).map(|m| (m.dev(), m.ino())).ok();
        let by_descriptor = self.by_descriptor();
        match identity(&self.path) == identity(&by_descriptor) {
            true => self.path.clone(),
            false => by_descriptor,
        }
    }
}

impl StoreHandle {
    pub fn new(store: &Store, site: &Site) -> Result<Self> {
        let images = Some(store.cache_path()).filter(|&cache| cache != store.path());
        Ok(Self {
            containers: Directory::open(store.path())?,
            site: site.paths.clone(),
            images: images.map(Directory::open).transpose()?,
            shared_cache: store.settings().store.shared_cache.clone().map(Into::into),
            caller: site.enroot.caller(),
        })
    }

    /// The store's path as the job sees it.
    pub fn path(&self) -> &Path {
        &self.containers.path
    }

    pub fn site(&self) -> Result<Site> {
        let mut site = Site::load(self.site.clone())?;
        site.enroot.set_caller(self.caller);
        if let Some(cache) = &self.shared_cache {
            site.settings.store.shared_cache = Some(cache.into());
        }
        Ok(site)
    }

    /// A path to the store that works in any mount namespace, for as long as this handle lasts.
    pub fn open_path(&self) -> PathBuf {
        self.containers.by_descriptor()
    }

    /// The result is good for as long as this handle lasts.
    pub fn open(&self, settings: &crate::config::Settings) -> Result<Store> {
        let store = Store::open(&self.containers.best_path(), settings)?;
        Ok(match &self.images {
            Some(images) => store.with_cache(&images.best_path()),
            None => store,
        })
    }
}
