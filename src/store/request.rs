//! Asking for an image, and the answers that need no network.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::names::{Names, Pins};
use super::shelf::Shelf;
use super::{Area, ImageId, Store, entry};
use crate::config::Settings;
use crate::image::{Digest, Platform, Source};

/// Tells one run of a job from all others, on all of its nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobKey(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullRequest {
    pub source: Source,
    /// The job keeps the digest that a registry's tag first had for it.
    pub job: Option<JobKey>,
    /// The digest that the caller has resolved the tag to.
    pub pinned: Option<Digest>,
    pub platform: Platform,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Located {
    Stored {
        id: ImageId,
        digest: Digest,
    },
    /// A site image, or one in the shared cache. Such a file is never changed in place.
    File {
        #[serde(with = "crate::bytes_as_text")]
        path: PathBuf,
        digest: Digest,
    },
}

impl Located {
    pub fn digest(&self) -> &Digest {
        match self {
            Self::Stored { digest, .. } | Self::File { digest, .. } => digest,
        }
    }
}

impl PullRequest {
    /// For this machine, outside a job.
    pub fn new(source: Source) -> Self {
        Self {
            source,
            job: None,
            pinned: None,
            platform: Platform::host(),
        }
    }

    /// Fails unless the source is one to pull, and the site allows it.
    pub(super) fn check(&self, settings: &Settings) -> Result<()> {
        if let Source::Squashfs(path) = &self.source {
            bail!("{} is a SquashFS file, and needs no pull", path.display());
        }
        self.source.check_allowed(&settings.registries)
    }

    /// `None` if there is nothing to pin. Files and engines are looked at anew for each step.
    pub(super) fn pin_key(&self) -> Option<String> {
        let job = self.job.as_ref().filter(|_| self.source.is_tag())?;
        Some(entry::key(&[&job.0, &self.source.to_string()]))
    }

    /// The source as `enroot import` takes it.
    pub(super) fn provenance(&self) -> String {
        match &self.source {
            Source::Registry(reference) => format!("docker://{reference}"),
            other => other.to_string(),
        }
    }
}

impl Store {
    /// The image, if its digest is known without asking and it is at hand.
    pub fn find(&self, request: &PullRequest) -> Result<Option<Located>> {
        request.source.check_allowed(&self.settings.registries)?;
        let digest = pin_known_digest(self, request);
        let located = digest.and_then(|digest| self.locate(&digest, &request.platform));
        if let Some(Located::Stored { digest, .. }) =
            located.as_ref().filter(|_| request.pinned.is_some())
        {
            // As after a pull, the image can then stand in for this name during an outage.
            let _ = self.names().set(request, digest);
        }
        Ok(located)
    }

    pub(super) fn locate(&self, digest: &Digest, platform: &Platform) -> Option<Located> {
        let (id, digest) = (ImageId::of(digest, platform), digest.clone());
        if self.has_image(&id) {
            return Some(Located::Stored { id, digest });
        }
        let path = Shelf::all(&self.settings.store).find_map(|shelf| shelf.take(&id))?;
        Some(Located::File { path, digest })
    }

    pub(super) fn names(&self) -> Names {
        Names(self.area(Area::Names))
    }

    pub(super) fn pins(&self) -> Pins {
        Pins(self.area(Area::Pins))
    }
}

/// Returns the image's digest if no registry needs to be asked: the one in the request, which this
/// also pins for the job, or else the job's earlier pin.
pub fn pin_known_digest(store: &Store, request: &PullRequest) -> Option<Digest> {
    let key = request.pin_key();
    let Some(given) = request.source.digest().or(request.pinned.as_ref()) else {
        return store.pins().get(&key?);
    };
    // The caller's digest beats an earlier pin, so that all nodes of a step agree.
    if let Some(key) = key {
        store.pins().set(&key, given);
    }
    Some(given.clone())
}
