//! Pushes a container as its image with one more layer.

use anyhow::{Context, Result};
use tracing::warn;

use super::export::{ContainerLost, count_own_files, without_additions};
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Destination, Digest, Draft, Source};
use crate::progress::Progress;
use crate::progress::display::{Style, show};
use crate::store::built::{Blobs, NewBlob, flat_image, now, read_settings};
use crate::store::container::{Container, Lower, Record};
use crate::store::{
    Described, Files, Layer, Overwrite, PullRequest, Push, Pusher, Store, changes, describe,
};

pub struct Commit<'a> {
    pub store: &'a Store,
    pub caller: (&'a Site, &'a Environment),
    pub container: &'a Container,
    /// Whether no step runs in the container, so that none of its files may vanish.
    pub is_idle: bool,
    pub lower: &'a Lower,
    pub source_date_epoch: Option<i64>,
    pub pusher: Pusher,
    pub style: Style,
}

impl Commit<'_> {
    /// Call [`gain_access`](super::export::gain_access) first.
    pub fn push(&self, destination: &Destination, overwrite: Overwrite) -> Result<Digest> {
        let work = |progress: &Progress| {
            let record = self.container.record()?.context(ContainerLost)?;
            let on_base = |base: Described| {
                let mut blobs = Blobs::new(self.store, self.caller, base.base);
                let draft = Draft::on(&base.documents)?;
                match self.push_on(draft, &mut blobs, (destination, overwrite), progress) {
                    Err(error) if blobs.has_base_failed() => Err(error),
                    outcome => Ok(outcome),
                }
            };
            // The node has the base's files, so the work is not lost with the base's source.
            match self
                .describe_base(&record)
                .and_then(|base| base.map(on_base).transpose())
            {
                Ok(Some(outcome)) => return outcome,
                Ok(None) => {}
                Err(error) => warn!(
                    "pushing the container's image as one layer, for lack of its own: {error:#}"
                ),
            }
            progress.restart(None);
            let (draft, _layer) = flat_image(self.store, self.lower, &record.image, progress)?;
            let blobs = &mut Blobs::new(self.store, self.caller, None);
            self.push_on(draft, blobs, (destination, overwrite), progress)
        };
        let pushed = show(&format!("saving {destination}"), self.style, work);
        let _ = self.store.empty_trash();
        pushed
    }

    fn push_on(
        &self,
        mut draft: Draft,
        blobs: &mut Blobs,
        (destination, overwrite): (&Destination, Overwrite),
        progress: &Progress,
    ) -> Result<Digest> {
        self.add_changes(&mut draft, blobs, progress)?;
        progress.restart(Some("pushing"));
        let push = Push {
            documents: &draft.finish()?,
            blobs,
            overwrite,
            pusher: &self.pusher,
            progress,
        };
        push.to(destination)
    }

    /// Returns `None` if no manifest has the layers under the container, or only an engine has them.
    fn describe_base(&self, record: &Record) -> Result<Option<Described>> {
        let (Some(digest), Lower::Stored(..) | Lower::File(_)) = (&record.digest, self.lower)
        else {
            return Ok(None);
        };
        let source = Source::parse(&record.image, &self.store.settings().registries)?;
        if let Source::Engine { .. } = source {
            return Ok(None);
        }
        let request = PullRequest {
            platform: self.container.platform()?,
            ..PullRequest::new(source)
        };
        describe(self.store, &request, digest, self.caller).map(Some)
    }

    fn add_changes(&self, draft: &mut Draft, blobs: &mut Blobs, progress: &Progress) -> Result<()> {
        let (container, upper) = (self.container, self.container.files());
        container.warn_if_cleaned();
        let own_files = count_own_files(container, self.is_idle, 0)?;
        let mut layers = self.lower.snapshot_layers()?;
        let below = Files::of(&layers)?;
        layers.push(Layer::Directory(upper.clone()));
        let (own, all) = (Files::of(&layers[layers.len() - 1..])?, Files::of(&layers)?);
        let mut edits = without_additions(&container.undo_log(), &upper)?;
        edits.extend(read_settings(&mut draft.config, &own, &all)?);
        let write = |tree| NewBlob::write(self.store, &tree, self.source_date_epoch, progress);
        let written = changes(&upper, &edits, &below).and_then(|tree| tree.map(write).transpose());
        count_own_files(container, self.is_idle, own_files)?;
        let layer = written?.map(|(blob, layer)| {
            blobs.include(blob, &layer.digest);
            layer
        });
        draft.set_time(now(self.source_date_epoch));
        draft.add_step("pyxis: the changes of a container", layer)
    }
}
