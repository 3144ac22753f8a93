//! What tags pointed to: when last asked, and for each job.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::entry::{self, age, modified, names_in};
use super::{ImageId, PullRequest};
use crate::config::store::days;
use crate::image::{Digest, Platform};

/// Longer than a job waits between two steps.
const PIN_LIFE: Duration = days(30);

/// A directory of the digests that names had when they were last pulled.
pub(super) struct Names(pub PathBuf);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Name {
    pub name: String,
    pub platform: Platform,
    pub digest: Digest,
}

impl Name {
    pub fn image(&self) -> ImageId {
        ImageId::of(&self.digest, &self.platform)
    }
}

impl Names {
    fn path(&self, request: &PullRequest) -> PathBuf {
        let parts = [request.source.to_string(), request.platform.to_string()];
        self.0.join(entry::key(&[&parts[0], &parts[1]]))
    }

    /// The digest, and since when the name has had it.
    pub fn get(&self, request: &PullRequest) -> Option<(SystemTime, Digest)> {
        let path = self.path(request);
        Some((modified(&path)?, read(&path)?.digest))
    }

    pub fn set(&self, request: &PullRequest, digest: &Digest) -> Result<()> {
        let path = self.path(request);
        let name = Name {
            name: request.source.to_string(),
            platform: request.platform.clone(),
            digest: digest.clone(),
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

    pub fn all(&self) -> Vec<Name> {
        let files = names_in(&self.0).unwrap_or_default();
        files
            .iter()
            .filter_map(|file| read(&self.0.join(file)))
            .collect()
    }

    /// Drops the names of images that are gone, and files that a crash has left.
    pub fn retain(&self, exists: impl Fn(&ImageId) -> bool) {
        for file in names_in(&self.0).unwrap_or_default() {
            let path = self.0.join(&file);
            let is_wanted = match read(&path).filter(|_| !file.starts_with('.')) {
                Some(name) => exists(&name.image()),
                None => modified(&path).is_some_and(|time| age(time) < days(1)),
            };
            if !is_wanted {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn read(path: &Path) -> Option<Name> {
    entry::read_json(path).ok()?
}

/// A directory of the digests that jobs have settled on. Each is a link's target, so the first
/// to be made holds.
pub(super) struct Pins(pub PathBuf);

impl Pins {
    pub fn get(&self, key: &str) -> Option<Digest> {
        fs::read_link(self.0.join(key)).ok()?.to_str()?.parse().ok()
    }

    /// Returns the digest that holds. Without room for a pin, the job's next step asks again.
    pub fn set(&self, key: &str, digest: &Digest) -> Digest {
        let refused = symlink(digest.to_string(), self.0.join(key)).err();
        refused
            .and_then(|_| self.get(key))
            .unwrap_or_else(|| digest.clone())
    }

    pub fn remove(&self, key: &str) {
        let _ = fs::remove_file(self.0.join(key));
    }

    pub fn expire(&self) {
        for key in names_in(&self.0).unwrap_or_default() {
            if modified(&self.0.join(&key)).is_some_and(|time| age(time) > PIN_LIFE) {
                self.remove(&key);
            }
        }
    }
}
