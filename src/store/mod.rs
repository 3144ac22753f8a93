//! A user's images and containers on this machine's disk. `docs/store.md` has the layout.

mod base;
mod claim;
pub mod container;
mod entry;
mod evict;
mod files;
mod images;
mod inventory;
mod layers;
pub mod location;
pub mod lock;
mod names;
mod pull;
mod request;
pub(crate) mod root_squash;
mod save_target;
mod scratch;
mod shelf;
mod site;
mod snapshot;
mod survey;
mod trash;
mod users;
mod verify;
mod worker;

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use self::base::Base;
pub use self::evict::Pruned;
pub use self::images::{ImageId, Lease};
pub use self::inventory::{Kind, Listed, Selection};
use self::lock::LockFile;
pub use self::request::{JobKey, Located, PullRequest, pin_known_digest};
pub use self::save_target::{Overwrite, SaveTarget};
pub use self::scratch::Scratch;
pub use self::shelf::keep_in_shared_cache;
pub use self::site::{Reach, prune_site, pull_site};
pub use self::snapshot::{Edit, Layer, Snapshot};
#[allow(unused_imports)]
pub(crate) use self::users::prune_own;
pub use self::users::{is_node_sweep_due, prune_all_users};
pub use self::verify::{Damage, Verdict};
use crate::config::Settings;

/// Changes whenever a release could misread what another one has stored.
pub const FORMAT_VERSION: u32 = 1;

/// The directories of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Area {
    Containers,
    Copies,
    Images,
    Layers,
    Locks,
    Names,
    Pins,
    Scratch,
    Steps,
    Trash,
}

impl Area {
    const ALL: [Self; 10] = [
        Self::Containers,
        Self::Copies,
        Self::Images,
        Self::Layers,
        Self::Locks,
        Self::Names,
        Self::Pins,
        Self::Scratch,
        Self::Steps,
        Self::Trash,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Containers => "containers",
            Self::Copies => "copies",
            Self::Images => "images",
            Self::Layers => "layers",
            Self::Locks => "locks",
            Self::Names => "names",
            Self::Pins => "pins",
            Self::Scratch => "scratch",
            Self::Steps => "steps",
            Self::Trash => "trash",
        }
    }
}

const FORMAT_MARKER: &str = "format";

#[derive(Clone, Debug)]
pub struct Store {
    path: PathBuf,
    settings: Settings,
}

impl Store {
    /// Opens the calling user's store, and makes what it lacks.
    pub fn open(directory: &Path, settings: &Settings) -> Result<Self> {
        let store = Self {
            path: std::path::absolute(directory)?,
            settings: settings.clone(),
        };
        let furnish = || -> Result<()> {
            own_private_directory(&store.path)?;
            store.check_format()?;
            for area in Area::ALL {
                make_private_directory(&store.area(area))?;
            }
            Ok(())
        };
        furnish()
            .map_err(|error| store.explain_full_disk(error))
            .map_err(|error| root_squash::explain(error, &store.path, settings.store.root()))
            .with_context(|| format!("cannot use the store {}", directory.display()))?;
        Ok(store)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn area(&self, area: Area) -> PathBuf {
        self.path.join(area.name())
    }

    /// Waits for the sole right, among this store's users, to do `work`.
    fn lock(&self, work: &str) -> Result<LockFile> {
        let path = self.area(Area::Locks).join(work);
        LockFile::acquire(path.clone()).with_context(|| format!("cannot lock {}", path.display()))
    }

    /// The version is a link's target, because a link appears whole or not at all.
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

    /// Says where the disk is full and what to do about it, if that is the cause of `error`.
    pub fn explain_full_disk(&self, error: anyhow::Error) -> anyhow::Error {
        if !is_full_disk(&error) {
            return error;
        }
        error.context(format!(
            "the disk of {} is full (run `pyxis prune`, or have `path` under [store] in \
             pyxis.toml name a larger disk)",
            self.path.display()
        ))
    }
}

fn is_full_disk(error: &anyhow::Error) -> bool {
    let kind = |cause: &(dyn std::error::Error + 'static)| {
        let errno = || cause.downcast_ref().map(|e: &rustix::io::Errno| e.kind());
        cause.downcast_ref().map(io::Error::kind).or_else(errno)
    };
    let mut kinds = error.chain().filter_map(kind);
    kinds.any(|kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

fn make_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

/// Makes a directory unless it exists, and checks that only the caller can get into it.
fn own_private_directory(path: &Path) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    let found = match fs::symlink_metadata(path) {
        Err(e) if e.kind() == ErrorKind::NotFound => {
            root_squash::refuse(path, "root's store must belong to root")?;
            // Root's store may be the first in the directory of all stores.
            if let Some(parent) = path.parent().filter(|_| uid == 0) {
                location::make_open_to_all(parent)?;
            }
            make_private_directory(path)?;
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
