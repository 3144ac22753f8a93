//! Measures the shares that containers and images have of a disk.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::site::Site;
use crate::store::cache::usage::CacheUsage;
use crate::store::container::ContainerId;
use crate::store::file_system::{nearest_existing, share_a_disk};
use crate::store::image_directory::{ImageDirectory, Owner};
use crate::store::layout::Area;
use crate::store::space::{DiskSpace, Usage};
use crate::store::walk::usage_of;
use crate::store::{Store, ballast};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Content {
    IdleContainers,
    RunningContainers,
    UnusedImages,
    NeededImages,
    UnfinishedWork,
    SiteImages,
    Ballast,
    /// The rest of what the disk holds.
    Other,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Share {
    pub content: Content,
    /// That of a container or an image.
    pub name: Option<String>,
    pub owner: Option<String>,
    pub usage: Usage,
}

#[derive(Serialize, Deserialize)]
pub struct DiskUse {
    /// A directory on the disk.
    pub path: PathBuf,
    pub space: DiskSpace,
    /// Whether the shares are told in inodes, and not in bytes.
    pub lacks_inodes: bool,
    device: u64,
    /// Unlike the capacity less the free room, this leaves out what is reserved for root.
    pub(super) used: Usage,
    pub(super) shares: Vec<Share>,
    /// Whether some files could not be counted, and so seem to be others'.
    pub is_partial: bool,
}

impl DiskUse {
    /// The disk of `path`, with nothing measured yet. `wanted` is the room that it should have free.
    pub fn of(path: &Path, wanted: impl Fn(&DiskSpace) -> Usage) -> Result<Self> {
        let existing = nearest_existing(path);
        let (found, space) = (rustix::fs::statvfs(existing)?, DiskSpace::of(existing)?);
        let lacking = wanted(&space) - space.free;
        Ok(Self {
            path: path.into(),
            space,
            lacks_inodes: lacking.inodes > 0 && lacking.bytes == 0,
            device: existing.metadata()?.dev(),
            used: Usage {
                bytes: found.f_blocks.saturating_sub(found.f_bfree) * found.f_frsize,
                inodes: found.f_files.saturating_sub(found.f_ffree),
            },
            shares: Vec::new(),
            is_partial: false,
        })
    }

    pub fn is_same_disk(&self, other: &Self) -> bool {
        self.device == other.device
    }

    /// Measures the parts of `store` that are on this disk, within about `time`.
    pub fn add_store(&mut self, store: &Store, time: Duration) {
        let end = Instant::now() + time;
        if share_a_disk(store.path(), &self.path) {
            let named = store.container_names().into_iter().flatten();
            let unnamed = store.unnamed_containers().into_iter().flatten();
            for id in unnamed.chain(named.map(ContainerId::Named)) {
                let container = store.container(&id);
                let (content, name) = match (container.is_in_use(), id.is_named()) {
                    (true, _) => (Content::RunningContainers, Some(id.shown_name())),
                    (false, true) => (Content::IdleContainers, Some(id.shown_name())),
                    (false, false) => (Content::UnfinishedWork, None),
                };
                self.add_tree(content, name, end, |deadline| container.usage(deadline));
            }
            let ballast = store.path().join(ballast::DIRECTORY);
            self.add_tree(Content::Ballast, None, end, |deadline| {
                usage_of(&ballast, deadline)
            });
        }
        if share_a_disk(store.cache_path(), &self.path) {
            let cache = CacheUsage::of(store).inspect_err(|_| self.is_partial = true);
            let CacheUsage { images, loose } = cache.unwrap_or_default();
            for image in images {
                let content = if image.is_needed {
                    Content::NeededImages
                } else {
                    Content::UnusedImages
                };
                self.add(content, Some(image.label), image.usage);
            }
            self.add(Content::UnfinishedWork, None, loose);
            for area in [Area::Scratch, Area::Partial, Area::Trash].map(|area| store.area(area)) {
                self.add_tree(Content::UnfinishedWork, None, end, |deadline| {
                    usage_of(&area, deadline)
                });
            }
        }
    }

    /// A tree gets half of the time that is left, so that one with many files does not hide the rest.
    fn add_tree(
        &mut self,
        content: Content,
        name: Option<String>,
        end: Instant,
        measure: impl FnOnce(Option<Instant>) -> Usage,
    ) {
        let now = Instant::now();
        let deadline = now + end.saturating_duration_since(now) / 2;
        self.add(content, name, measure(Some(deadline)));
        self.is_partial |= Instant::now() >= deadline;
    }

    pub fn add_site_images(&mut self, site: &Site) {
        for directory in ImageDirectory::all(&site.settings.store) {
            // The disk's own path may be of a user's choosing, so root does not look at it.
            let is_here = |found: Metadata| found.dev() == self.device;
            if directory.owner() == Owner::Site && directory.path().metadata().is_ok_and(is_here) {
                let bytes = directory.images().iter().map(|image| image.bytes).sum();
                self.add(Content::SiteImages, None, Usage::of_bytes(bytes));
            }
        }
    }

    /// Marks all that has been measured as that user's.
    pub fn assign_to(&mut self, owner: &str) {
        (self.shares.iter_mut()).for_each(|share| share.owner = Some(owner.into()));
    }

    /// Adds the shares of another measurement of the same disk.
    pub fn include(&mut self, other: Self) {
        self.is_partial |= other.is_partial;
        self.shares.extend(other.shares);
    }

    fn add(&mut self, content: Content, name: Option<String>, usage: Usage) {
        self.shares.push(Share {
            content,
            name,
            owner: None,
            usage,
        });
    }
}
