//! The digests that tags have resolved to: at their last pull, and for each job.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::disk::{modified, readable_names_in, remove_where};
use super::image_id::hashed_name;
use super::records::{RecordReader, read_json};
use super::{ImageId, PullRequest};
use crate::config::store::days;
use crate::image::{Digest, Platform};

/// For a pin whose job's end was missed. It must last longer than a job waits between two steps.
const PIN_LIFETIME: Duration = days(30);
const PENDING: &str = ".pending";

/// A directory of the digests that names had when they were last pulled.
pub(super) struct Names(pub PathBuf);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Name {
    pub name: String,
    pub platform: Platform,
    pub digest: Digest,
    /// A build has given the name, and no registry has it. It then outranks the registry's tag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_local: bool,
}

impl Name {
    pub fn image(&self) -> ImageId {
        ImageId::of(&self.digest, &self.platform)
    }
}

impl Names {
    fn path(&self, request: &PullRequest) -> PathBuf {
        let parts = [request.source.to_string(), request.platform.to_string()];
        self.0.join(hashed_name(&[&parts[0], &parts[1]]))
    }

    /// Returns since when the name has had its digest, and that digest.
    pub fn get(&self, request: &PullRequest) -> Option<(SystemTime, Digest)> {
        let path = self.path(request);
        Some((modified(&path)?, read(&path)?.digest))
    }

    /// The digest that a build has given the name, unless the name has been pushed or pulled since.
    pub fn local(&self, request: &PullRequest) -> Option<Digest> {
        let name = read(&self.path(request)).filter(|name| name.is_local)?;
        Some(name.digest)
    }

    /// Records what a registry has said. A name that a build has given stays.
    pub fn set(&self, request: &PullRequest, digest: &Digest) -> Result<()> {
        match self.local(request) {
            Some(_) => Ok(()),
            None => self.replace(request, digest, false),
        }
    }

    pub fn remove(&self, request: &PullRequest) {
        let _ = fs::remove_file(self.path(request));
    }

    pub fn replace(&self, request: &PullRequest, digest: &Digest, is_local: bool) -> Result<()> {
        let path = self.path(request);
        let name = Name {
            name: request.source.to_string(),
            platform: request.platform.clone(),
            digest: digest.clone(),
            is_local,
        };
        if read(&path).as_ref() == Some(&name) {
            return Ok(());
        }
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(&serde_json::to_vec(&name)?)?;
            file.as_file()
                .set_permissions(fs::Permissions::from_mode(0o644))?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write in {}", self.0.display()))
    }

    /// Skips files that are damaged, or beyond the limit for a listing.
    pub fn all(&self) -> Vec<Name> {
        let mut reader = RecordReader::default();
        let read = |file| reader.read(&self.0.join(file)).ok()?;
        readable_names_in(&self.0).filter_map(read).collect()
    }

    /// Removes the names of images that are gone, and the files that a crash has left.
    pub fn retain(&self, exists: impl Fn(&ImageId) -> bool) {
        remove_where(&self.0, |file, age| {
            match read(&self.0.join(file)).filter(|_| !file.starts_with('.')) {
                Some(name) => !exists(&name.image()),
                None => age >= days(1),
            }
        });
    }
}

fn read(path: &Path) -> Option<Name> {
    read_json(path).ok()?
}

/// A directory of the digests that jobs have pinned their tags to. Each pin is a symlink, so the
/// first process to create it wins. Its name is `JOBID.HASH`, or only `HASH` if release 0.1.0 made it.
pub(super) struct Pins(pub PathBuf);

impl Pins {
    pub fn get(&self, key: &str) -> Option<Digest> {
        let target = Self::names(key).find_map(|name| fs::read_link(self.0.join(name)).ok());
        target?.to_str()?.parse().ok()
    }

    fn names(key: &str) -> impl Iterator<Item = &str> {
        std::iter::once(key).chain(key.split_once('.').map(|(_, hash)| hash))
    }

    /// Returns the digest that won. If the disk has no space for a pin, the job's next step asks
    /// the registry again.
    pub fn set(&self, key: &str, digest: &Digest) -> Digest {
        let refused = symlink(digest.to_string(), self.0.join(key)).err();
        refused
            .and_then(|_| self.get(key))
            .unwrap_or_else(|| digest.clone())
    }

    /// Lists `key` among [`Self::keys`] before its digest is known.
    pub fn set_pending(&self, key: &str) {
        let _ = symlink(key, self.pending(key));
    }

    pub fn clear_pending(&self, key: &str) {
        let _ = fs::remove_file(self.pending(key));
    }

    fn pending(&self, key: &str) -> PathBuf {
        self.0.join(format!("{key}{PENDING}"))
    }

    pub fn remove(&self, key: &str) {
        Self::names(key).for_each(|name| drop(fs::remove_file(self.0.join(name))));
        self.clear_pending(key);
    }

    pub fn keys(&self) -> impl Iterator<Item = String> + use<> {
        readable_names_in(&self.0).map(|name| name.trim_end_matches(PENDING).to_owned())
    }

    pub fn expire(&self) {
        remove_where(&self.0, |_, age| age > PIN_LIFETIME);
    }
}
