//! A request for an image.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::image_id::hashed_name;
use crate::config::Settings;
use crate::image::{Digest, Platform, Source};

/// Identifies one run of a job. All nodes of the job compute the same key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobKey(pub String);

impl JobKey {
    /// A key whose pins go when the job with this id ends.
    pub(crate) fn of_job(job: &str, run: &str) -> Self {
        Self(format!("{job}/{run}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullRequest {
    pub source: Source,
    /// The job keeps the digest that a registry's tag first had for it.
    pub job: Option<JobKey>,
    /// The digest that the caller has resolved the tag to.
    pub pinned: Option<Digest>,
    pub platform: Platform,
}

impl PullRequest {
    /// A request for this machine's platform, outside a job.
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

    /// The name of the job's pin for this image. Only a registry's tag is pinned: each step reads
    /// an archive or a container engine anew.
    pub(super) fn pin_key(&self) -> Option<String> {
        let job = self.job.as_ref().filter(|_| self.source.is_tag())?;
        let hash = |run| hashed_name(&[run, &self.source.to_string()]);
        Some(match job.0.split_once('/') {
            Some((id, run)) if id.parse::<u32>().is_ok() => format!("{id}.{}", hash(run)),
            _ => hash(&job.0),
        })
    }

    /// The source as `enroot import` takes it.
    pub(super) fn provenance(&self) -> String {
        match &self.source {
            Source::Registry(reference) => format!("docker://{reference}"),
            other => other.to_string(),
        }
    }
}
