//! The leader's part of `--container-save`: it checks the target, and prepares the save's request.

use std::fs::File;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, Result};
use pyxis_spank::StepKind;
use tracing::info;

use super::request::StepContext;
use crate::channel::Fd;
use crate::config::squash_options::SquashOptions;
use crate::helper::Program;
use crate::helper::export::source_date_epoch;
use crate::helper::save::note::{self, Place};
use crate::helper::save::peers::Peers;
use crate::image::Destination;
use crate::launch::{ImageRequest, Launched};
use crate::messages::{CheckPush, Lifetime, Save, SaveNode, SavePush, Setting};
use crate::plugin::arguments::Scope;
use crate::plugin::job::{job_key, step_key};
use crate::processors;
use crate::store::SaveTarget;
use crate::store::container::ContainerId;

/// What must be opened on the host, before the container starts.
pub struct PlannedSave {
    directory: Fd,
    path: PathBuf,
    source_date_epoch: Option<i64>,
    squash_options: Option<SquashOptions>,
    max_processors: Option<NonZero<usize>>,
    note: Option<PathBuf>,
    note_place: Option<Place>,
    /// srun makes an empty file where it looks for the notes.
    is_note_seen: bool,
    /// Unless the save is confirmed, the node withdraws from among its peers.
    node: Option<SaveNode>,
    push: Option<SavePush>,
}

impl PlannedSave {
    pub fn of(context: &StepContext, image: Option<&ImageRequest>) -> Result<Option<Self>> {
        let Some(pattern) = &context.step.options.save else {
            return Ok(None);
        };
        let (facts, directory) = (context.facts(), context.directory_of(Setting::Save));
        let registries = &context.step.site.settings.registries;
        let mut node = save_node(context)?;
        let (push, (directory, path)) = match pattern.destination(&facts, registries)? {
            None => {
                let path = pattern.path(&facts, &directory, context.job);
                (None, SaveTarget::open(&path)?.into_parts())
            }
            Some(_) if node.is_some() && context.task.node_index()? > 0 => return Ok(None),
            Some(destination) => {
                let destination = destination.relative_to(&directory, context.job.path("HOME"));
                if node.take().is_some() {
                    info!(
                        "{destination} will get only the first node's container: put %N in the name \
                         to save each node's"
                    );
                }
                let path = PathBuf::from(destination.to_string());
                let directory = File::open(directory).or_else(|_| File::open("/"))?;
                (
                    Some(check_push(context, destination, image)?),
                    (directory.into(), path),
                )
            }
        };
        let note = context.step.component.failure_note.as_ref();
        let note = note.map(|start| PathBuf::from(format!("{}{}", start.display(), facts.node)));
        let planned = Self {
            directory: Fd::new(directory),
            path,
            source_date_epoch: source_date_epoch(context.job)?,
            squash_options: SquashOptions::for_writing(&context.step.site, context.job)?,
            max_processors: processors::limit_of(&context.step.site, context.job)?,
            note_place: note.as_deref().and_then(Place::of),
            is_note_seen: (context.step.component.failure_note.as_ref())
                .is_some_and(|start| start.exists()),
            note,
            node,
            push,
        };
        planned.peers().as_ref().map(Peers::sign).transpose()?;
        Ok(Some(planned))
    }

    fn peers(&self) -> Option<Peers<'_>> {
        Some(Peers::new(&self.directory, &self.path, self.node.as_ref()?))
    }

    pub fn request(&self, context: &StepContext, launched: &Launched) -> Result<Save> {
        let (setup_lock, step) = (&launched.setup_lock, context.step.id.to_string());
        let lifetime = match (&setup_lock.id, context.step.arguments.scope) {
            (ContainerId::Named(_), Scope::Global) => Lifetime::Persistent,
            (ContainerId::Unnamed(_), _) if launched.is_new => Lifetime::ThisStep,
            _ => Lifetime::OtherStepOrJob,
        };
        if lifetime != Lifetime::Persistent {
            setup_lock.expect_save(&step)?;
        }
        let umask = rustix::process::umask(rustix::fs::Mode::empty());
        rustix::process::umask(umask);
        Ok(Save {
            store: launched.keep.store.clone(),
            container: setup_lock.id.clone(),
            step,
            lifetime,
            image: launched.image.clone(),
            namespaces: launched.join_info.namespaces.clone(),
            container_use: launched.keep.container_use.clone(),
            directory: self.directory.clone(),
            path: self.path.clone(),
            source_date_epoch: self.source_date_epoch,
            umask: umask.as_raw_mode(),
            failure_note: self.note.clone(),
            style: context.progress_style(),
            node: self.node.clone(),
            squash_options: self.squash_options.clone(),
            max_processors: self.max_processors,
            push: self.push.clone(),
        })
    }

    /// Call this once slurmstepd has the request.
    pub fn confirm(mut self, request: &Save) {
        self.peers().inspect(Peers::confirm);
        self.node = None;
        note::create(self.note_place.take(), self.is_note_seen, request);
    }
}

impl Drop for PlannedSave {
    fn drop(&mut self) {
        self.peers().inspect(Peers::withdraw);
    }
}

fn check_push(
    context: &StepContext,
    destination: Destination,
    image: Option<&ImageRequest>,
) -> Result<SavePush> {
    let step = context.step;
    let check = CheckPush {
        site: step.site.paths.clone(),
        destination,
        image: image.map(|image| image.pull.source.clone()),
    };
    Ok(SavePush {
        access: Program::new(step.prepared.executable().clone()).ask(&check, context.job)?,
        destination: check.destination,
        job: Some(job_key(step.id.job, context.job)),
    })
}

/// Returns `None` if no other node can have the same target.
fn save_node(context: &StepContext) -> Result<Option<SaveNode>> {
    let (step, job) = (context.step, context.job);
    let count = job
        .text("SLURM_STEP_NUM_NODES")
        .and_then(|text| text.parse().ok());
    let is_common = (step.options.save.as_ref()).is_some_and(|path| !path.differs_by_node());
    let (Some(node_count @ 2..), StepKind::Ordinary, true) = (count, step.id.kind(), is_common)
    else {
        return Ok(None);
    };
    // The step may come from an srun without the plugin, or of release 0.1.0.
    let by_step = || step_key(job).map(|key| crc32fast::hash(key.0.as_bytes()).to_string());
    let save_id = step.component.save_id.clone().or_else(by_step);
    Ok(Some(SaveNode {
        save_id: save_id.unwrap_or_default(),
        // SPANK's own index starts anew in each component.
        rank: (job.text("SLURM_NODEID").and_then(|text| text.parse().ok()))
            .context("Slurm has not told the node's index in the step")?,
        node_count,
    }))
}
