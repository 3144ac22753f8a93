//! Images that root pulls once for all users.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::inventory::prune_shelves;
use super::shelf::{Owner, Shelf};
use super::{Pruned, Selection, Store};
use crate::config::store::StoreSettings;

/// Which site images are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Node,
    Cluster,
}

impl Reach {
    fn parent(self, settings: &StoreSettings) -> Result<&Path> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "only root can change the site's images"
        );
        match self {
            Self::Node => Ok(settings.root()),
            Self::Cluster => (settings.shared_cache.as_deref()).context(
                "there is no shared cache: set `shared_cache` under [store] in pyxis.toml",
            ),
        }
    }
}

/// Removes site images, whether or not they are in use.
pub fn prune_site(selection: &Selection, reach: Reach, settings: &StoreSettings) -> Result<Pruned> {
    let shelf = Shelf::open(reach.parent(settings)?, Owner::Site);
    prune_shelves(shelf.ok().as_slice(), selection, settings)
}

impl Store {
    /// Whether `path` is one of the site's images, on this node or in the shared cache.
    pub fn is_site_image(&self, path: &Path) -> bool {
        let mut shelves = Shelf::all(&self.settings.store);
        shelves.any(|shelf| shelf.owner() == Owner::Site && path.parent() == Some(shelf.path()))
    }
}
