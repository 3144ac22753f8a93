//! Sends an image to a registry, or writes it as an OCI layout or archive.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tracing::warn;

use super::built::Blobs;
use super::disk::make_private_directory;
use super::image_directory::ImageDirectory;
use super::image_id::hashed_name;
use super::layout::Area;
use super::names::Pins;
use super::tags::set_registry_name;
use super::{JobKey, Overwrite, PullRequest, SaveTarget, Store};
use crate::config::registries::is_repository_part;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::layout_writer::{self, check_directory};
use crate::image::{Body, Destination, Digest, Documents, LayerBlob, Reference, Source, Uploader};
use crate::pipeline;
use crate::progress::Progress;
use crate::runtime::user_namespace::Ids;

/// A layer that comes from another registry has buffers of its own, so this bounds the memory.
const LAYERS_AT_ONCE: usize = 2;

/// Fails if a push would be refused, before any work goes into the image.
pub(crate) fn check_destination(
    destination: &Destination,
    overwrite: Overwrite,
    (site, environment): (&Site, &Environment),
) -> Result<()> {
    let checked = match destination {
        Destination::Registry(reference) => {
            Uploader::new(reference, site, environment).and_then(|uploader| uploader.check_access())
        }
        Destination::Layout(path, _) => check_directory(path),
        Destination::Archive(path, _) => {
            let target = SaveTarget::open(path)?;
            return match overwrite {
                Overwrite::Refuse => target.check_absent(),
                Overwrite::Replace => Ok(()),
            };
        }
    };
    checked.with_context(|| format!("cannot push to {destination}"))
}

/// What a push must know of its caller, and cannot find out in a user namespace.
pub(crate) struct Pusher {
    ids: Ids,
    /// The job whose later steps are to see that a tag has moved.
    job: Option<JobKey>,
    pins: Vec<Pins>,
}

impl Pusher {
    pub fn current(store: &Store, job: Option<JobKey>) -> Self {
        let shared = job
            .as_ref()
            .and_then(|_| ImageDirectory::of_caller(&store.settings().store));
        Self {
            ids: Ids::current(),
            job,
            pins: shared
                .map(|shared| shared.pins())
                .into_iter()
                .chain([store.pins()])
                .collect(),
        }
    }
}

pub(crate) struct Push<'a> {
    pub documents: &'a Documents,
    pub blobs: &'a Blobs<'a>,
    /// Whether an archive may replace a file.
    pub overwrite: Overwrite,
    pub pusher: &'a Pusher,
    pub progress: &'a Progress,
}

impl Push<'_> {
    /// Returns the digest that the image has at `destination`.
    pub fn to(&self, destination: &Destination) -> Result<Digest> {
        let pushed = match destination {
            Destination::Registry(reference) => self.upload(reference),
            Destination::Layout(path, name) => {
                self.write_as_oci(name.as_deref(), |image| image.write_directory(path))
            }
            Destination::Archive(path, name) => {
                let owner = (self.pusher.ids.uid, self.pusher.ids.gid);
                return self.write_as_oci(name.as_deref(), |image| {
                    let write = |file: &_| image.write_archive(file, owner);
                    SaveTarget::open(path)?.publish(self.overwrite, write)
                });
            }
        };
        pushed.with_context(|| format!("cannot push to {destination}"))
    }

    fn write_as_oci(
        &self,
        name: Option<&str>,
        write: impl FnOnce(layout_writer::Image) -> Result<()>,
    ) -> Result<Digest> {
        let documents = &self.documents.in_oci_format();
        write(layout_writer::Image {
            documents,
            name,
            open: &|layer: &LayerBlob| self.blobs.open(&layer.into()),
            progress: self.progress,
        })?;
        Ok(documents.digest())
    }

    fn upload(&self, reference: &Reference) -> Result<Digest> {
        let (site, environment) = self.blobs.caller;
        let uploader = &Uploader::new(reference, site, environment)?;
        let (mut missing, mut seen) = (Vec::new(), HashSet::new());
        for layer in (self.documents.layers.iter()).filter(|layer| seen.insert(&layer.digest)) {
            if uploader.has_blob(&layer.digest)? || self.mount(uploader, reference, layer) {
                self.note_location(reference, layer);
            } else {
                self.progress.expect(layer.size);
                missing.push(layer);
            }
        }
        let send = |layer: &LayerBlob| {
            let sent = self.send(uploader, layer);
            sent.with_context(|| format!("layer {}", layer.digest))?;
            self.note_location(reference, layer);
            Ok(())
        };
        pipeline::run(
            vec![send; LAYERS_AT_ONCE],
            |submit| missing.into_iter().try_for_each(submit),
            Ok,
        )?;
        uploader.put_image(self.documents)?;
        let digest = self.documents.digest();
        let request = PullRequest {
            job: self.pusher.job.clone(),
            ..PullRequest::new(Source::Registry(reference.clone()))
        };
        if let Some(key) = request.pin_key() {
            self.pusher.pins.iter().for_each(|pins| pins.remove(&key));
        }
        if let Err(error) = set_registry_name(self.blobs.store, &request, &digest) {
            warn!("{reference} may stand for another image on this node: {error:#}");
        }
        Ok(digest)
    }

    fn send(&self, uploader: &Uploader, layer: &LayerBlob) -> Result<()> {
        let furthest = Cell::new(0);
        let body = Body {
            size: layer.size,
            open: &|| self.blobs.open(&layer.into()),
            on_progress: &|sent| {
                let before = furthest.replace(furthest.get().max(sent));
                self.progress.advance(furthest.get() - before);
            },
        };
        uploader.put_blob(&layer.digest, &body)
    }

    /// Tries the registry's other repositories that are known to have had the layer.
    fn mount(&self, uploader: &Uploader, target: &Reference, layer: &LayerBlob) -> bool {
        let noted = fs::read_link(self.location(target, layer)).ok();
        let noted = noted.and_then(|path| path.into_os_string().into_string().ok());
        let of_base = match self.blobs.base.as_ref().map(|base| &base.source) {
            Some(Source::Registry(base)) if base.registry() == target.registry() => {
                Some(base.repository())
            }
            _ => None,
        };
        let of_base = of_base.filter(|_| self.blobs.open_own(&layer.digest).is_none());
        let mut candidates = Vec::from_iter(noted.as_deref().into_iter().chain(of_base));
        candidates.dedup();
        candidates
            .retain(|from| *from != target.repository() && from.split('/').all(is_repository_part));
        candidates
            .iter()
            .any(|from| uploader.mount(&layer.digest, from))
    }

    /// A symlink to the repository of the registry that was last seen to have the layer.
    fn location(&self, target: &Reference, layer: &LayerBlob) -> PathBuf {
        let name = hashed_name(&[target.registry().as_str(), layer.digest.hex()]);
        self.blobs.store.area(Area::Locations).join(name)
    }

    /// A failure only costs a later push an upload.
    fn note_location(&self, target: &Reference, layer: &LayerBlob) {
        let path = self.location(target, layer);
        let _ = make_private_directory(&self.blobs.store.area(Area::Locations));
        let _ = fs::remove_file(&path);
        let _ = symlink(target.repository(), path);
    }
}
