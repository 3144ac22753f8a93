//! Room for files without a name, such as an archive that has been decompressed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};

use super::disk::make_private_directory;
use super::file_system::nearest_existing;
use super::{Scratch, Store};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::Source;

const SETTING: &str = "ENROOT_TEMP_PATH";

pub(crate) enum TemporarySpace {
    Directory(PathBuf),
    InStore(Scratch),
}

impl TemporarySpace {
    /// The room to open `source` in: `ENROOT_TEMP_PATH` if that is set, and else the store.
    pub fn for_source(
        source: &Source,
        site: &Site,
        environment: &Environment,
        store: impl FnOnce() -> Result<Store>,
    ) -> Result<Self> {
        // A registry's image needs none, and a login node may have no store.
        if let Source::Registry(_) = source {
            return Ok(Self::Directory(std::env::temp_dir()));
        }
        let (own, given) = (
            site.enroot.exported(environment),
            site.enroot.given(environment)?,
        );
        // Only the caller's own value may be relative.
        let Some(directory) = own.get(SETTING).map(Path::new).or(given.path(SETTING)) else {
            return store()?.scratch().map(Self::InStore);
        };
        // The site's directory would belong to its first user, and a file without a name needs only its disk.
        let nearest = nearest_existing(directory);
        if !own.contains(SETTING) && access(nearest, Access::WRITE_OK).is_ok() {
            return Ok(Self::Directory(nearest.to_owned()));
        }
        make_private_directory(directory)
            .with_context(|| format!("cannot create {SETTING}, {}", directory.display()))?;
        Ok(Self::Directory(directory.to_owned()))
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Directory(path) => path,
            Self::InStore(scratch) => scratch.path(),
        }
    }
}
