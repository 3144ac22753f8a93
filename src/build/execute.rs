//! Carries planned stages out. A step comes from the cache if all that it depends on is unchanged.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tracing::info;

use super::copy::{Changes, Copier, Downloads, copy_item};
use super::files::Files;
use super::options::Options;
use super::run::{self, BOUND, Bound};
use super::stage::{Action, Base, Copy, From, Mount, Place, Run, Source, Stage};
use crate::image::layer::{Merged, View};
use crate::image::{Digest, Draft, LayerBlob, Platform};
use crate::progress::Progress;
use crate::progress::display::{Style, show};
use crate::store::built::{self, Blobs, CacheMount, NewBlob, Step, StepKey, now};
use crate::store::{BaseImage, Described, Stacked, Usage, make_room};

/// Raise this when the same inputs come to give another layer.
const CACHE_VERSION: u32 = 1;

type NewLayer = Option<(NewBlob, LayerBlob)>;

/// A stage as far as it has been built.
#[derive(Clone)]
struct Built {
    draft: Draft,
    base: Option<BaseImage>,
    /// The key of the last step. One that makes no layer still decides about those after it.
    last_step: Option<StepKey>,
}

impl Built {
    /// Stands for the stage's files.
    fn fingerprint(&self) -> Value {
        json!(Vec::from_iter(
            self.draft.layers().iter().map(|layer| &layer.digest)
        ))
    }
}

struct Executor<'a> {
    options: &'a Options<'a>,
    stages: RefCell<HashMap<*const Stage, Built>>,
    /// They keep the build's blobs from eviction.
    steps: RefCell<Vec<Step>>,
    /// The cache mounts that `--no-cache` has emptied.
    emptied: RefCell<HashSet<String>>,
}

/// Builds `target` and the stages that it needs, and adds its image to the store.
pub fn execute(options: &Options, target: &Stage, name: &str) -> Result<(Digest, Described)> {
    let executor = Executor {
        options,
        stages: RefCell::default(),
        steps: RefCell::default(),
        emptied: RefCell::default(),
    };
    let built = executor.stage(target)?;
    let digest = show("unpacking the image", Style::Auto, |progress| {
        built::add_image(&built.draft, name, &executor.blobs(&built), progress)
    })?;
    let (documents, base) = (built.draft.finish()?, built.base);
    Ok((digest, Described { documents, base }))
}

impl Executor<'_> {
    fn stage(&self, stage: &Stage) -> Result<Built> {
        if let Some(built) = self.stages.borrow().get(&(stage as *const _)) {
            return Ok(built.clone());
        }
        let mut built = stage.place.blame(self.base(&stage.base))?;
        for step in &stage.steps {
            let act = |action| self.act(&mut built, action, &step.place);
            let layer = step
                .place
                .blame(step.action.as_ref().map(act).transpose())?;
            step.place
                .blame(built.draft.add_step(&step.place.text, layer.flatten()))?;
        }
        built.draft.config = stage.settings.config.clone();
        if let Some(author) = &stage.settings.author {
            built.draft.set_author(author);
        }
        self.stages.borrow_mut().insert(stage, built.clone());
        Ok(built)
    }

    fn base(&self, base: &Base) -> Result<Built> {
        let (draft, base) = match base {
            Base::Stage(stage) => return self.stage(stage),
            Base::Scratch => (Draft::empty(&Platform::host()), None),
            Base::Image { image, .. } => (Draft::on(&image.documents)?, image.base.clone()),
            Base::File(lower, name) => {
                let (draft, step) = show(&format!("packing {name}"), Style::Auto, |progress| {
                    built::flat_image(self.options.store, lower, name, progress)
                })?;
                self.steps.borrow_mut().push(step);
                (draft, None)
            }
        };
        Ok(Built {
            draft,
            base,
            last_step: None,
        })
    }

    fn act(&self, built: &mut Built, action: &Action, place: &Place) -> Result<Option<LayerBlob>> {
        let Options {
            store,
            source_date_epoch,
            ..
        } = *self.options;
        let downloads = Downloads::new(self.options);
        let key = || {
            let inputs = match action {
                Action::Run(run) => self.run_inputs(run)?,
                Action::Copy(copy) => self.copy_inputs(copy, &downloads)?,
                Action::MakeDirectory(path) => json!({ "directory": path }),
            };
            anyhow::Ok(StepKey::of(&json!([
                CACHE_VERSION,
                built.fingerprint(),
                built.last_step,
                source_date_epoch,
                inputs
            ])))
        };
        let before = key()?;
        let cached = self
            .options
            .uses_cache
            .then(|| Step::find(store, &before))
            .flatten();
        info!("{place}{}", if cached.is_some() { " (cached)" } else { "" });
        let step = match cached {
            Some(step) => step,
            None => {
                let layer = self.make_layer(built, action, &downloads)?;
                let _ = store.empty_trash();
                let step = Step::new(store, layer, now(source_date_epoch))?;
                // A file of the context may have changed meanwhile, as a job's own output does.
                match key().is_ok_and(|after| after == before) {
                    true => step.remember(store, &before, &place.to_string())?,
                    false => step,
                }
            }
        };
        built.draft.set_time(step.time);
        built.last_step = Some(before);
        let layer = step.layer.clone();
        self.steps.borrow_mut().push(step);
        Ok(layer)
    }

    fn run_inputs(&self, run: &Run) -> Result<Value> {
        let of_mount = |mount: &Mount| {
            anyhow::Ok(match mount {
                Mount::Bind {
                    from,
                    source,
                    target,
                    is_writable,
                } => {
                    let digest = |files: &Files| files.digest(&[files.named(source)?]);
                    json!([
                        "bind",
                        self.fingerprint(from, digest)?,
                        source,
                        target,
                        is_writable
                    ])
                }
                Mount::Cache { id, target, .. } => json!(["cache", id, target]),
                Mount::Tmpfs { target } => json!(["tmpfs", target]),
                Mount::Secret {
                    id,
                    target,
                    variable,
                    mode,
                } => {
                    json!([
                        "secret",
                        id,
                        target,
                        variable,
                        mode,
                        self.options.secrets.get(id).is_some()
                    ])
                }
            })
        };
        let mounts = run
            .mounts
            .iter()
            .map(of_mount)
            .collect::<Result<Vec<_>>>()?;
        Ok(json!({ "run": run.process, "mounts": mounts, "gpus": self.options.gpu_models }))
    }

    fn copy_inputs(&self, copy: &Copy, downloads: &Downloads) -> Result<Value> {
        let content = |source: &Source| match source {
            Source::Pattern(pattern) => {
                self.fingerprint(&copy.from, |files| files.digest(&files.select(pattern)?))
            }
            Source::Url {
                url,
                checksum: None,
            } => Ok(json!(downloads.fetch(url, None)?.1)),
            Source::Url { .. } | Source::Text { .. } => Ok(Value::Null),
        };
        let contents = copy
            .sources
            .iter()
            .map(content)
            .collect::<Result<Vec<_>>>()?;
        Ok(json!([
            copy.sources,
            contents,
            copy.destination,
            copy.chmod,
            copy.unpacks
        ]))
    }

    /// Stands for files of a stage, or for those of the context that `digest` covers.
    fn fingerprint(&self, from: &From, digest: impl Fn(&Files) -> Result<Digest>) -> Result<Value> {
        match from {
            Some(stage) => Ok(self.stage(stage)?.fingerprint()),
            None => Ok(json!(digest(&Files::of_context(&self.options.context)?)?)),
        }
    }

    fn make_layer(
        &self,
        built: &Built,
        action: &Action,
        downloads: &Downloads,
    ) -> Result<NewLayer> {
        let Options {
            store,
            source_date_epoch,
            ..
        } = *self.options;
        let (stacked, time) = (self.stack(built)?, now(source_date_epoch));
        let below = Merged::open(&stacked.directories())?;
        let mut changes = Changes::new(below.view(), time);
        let _sources = match action {
            Action::Run(run) => {
                let bound = run
                    .mounts
                    .iter()
                    .filter_map(|mount| self.prepare(mount).transpose());
                return run::run(
                    self.options,
                    run,
                    &stacked,
                    &bound.collect::<Result<Vec<_>>>()?,
                );
            }
            Action::MakeDirectory(path) if changes.is_directory(path.as_ref())? => return Ok(None),
            Action::MakeDirectory(path) => changes.directory(path.as_ref()).map(|_| None)?,
            Action::Copy(copy) => {
                let (files, source) = self.files(&copy.from)?;
                let copier = Copier {
                    copy,
                    files: &files,
                    downloads,
                    store,
                    time,
                };
                Some((copier.apply(&mut changes)?, source))
            }
        };
        let write = |tree| {
            show("writing the layer", Style::Auto, |progress| {
                NewBlob::write(store, &tree, source_date_epoch, progress)
            })
        };
        changes.finish().map(write).transpose()
    }

    /// Returns the source of a bind mount.
    fn prepare(&self, mount: &Mount) -> Result<Option<Bound>> {
        let store = self.options.store;
        let (from, source) = match mount {
            Mount::Bind { from, source, .. } => (from, source),
            Mount::Cache { id, .. }
                if !self.options.uses_cache && self.emptied.borrow_mut().insert(id.clone()) =>
            {
                return CacheMount::empty(store, id).map(|()| None);
            }
            _ => return Ok(None),
        };
        let (files, stacked) = self.files(from)?;
        let item = files.named(source)?;
        if let Some(stacked) = stacked {
            return Ok(Some(Bound::Stage(stacked, item.entry.path)));
        }
        let mut changes = Changes::new(View(&[]), 0);
        if item.entry.found.kind().is_dir() {
            let (attributes, kind) = files.node(&item.entry)?;
            changes.add(Path::new(BOUND), attributes, kind)?;
        }
        copy_item(&mut changes, (&files, &item), Path::new(BOUND), None)?;
        let tree = changes.tree;
        make_room(
            store,
            Usage::of_bytes(tree.content_size(&tree.count_names()?)),
        )?;
        let scratch = store.scratch()?;
        tree.extract(scratch.path(), &Progress::default())?;
        Ok(Some(Bound::Copy(scratch)))
    }

    /// The files of a stage last as long as the returned stack.
    fn files(&self, from: &From) -> Result<(Files<'_>, Option<Stacked>)> {
        let Some(stage) = from else {
            return Ok((Files::of_context(&self.options.context)?, None));
        };
        let stacked = self.stack(&self.stage(stage)?)?;
        Ok((Files::of_stage(&stacked.directories())?, Some(stacked)))
    }

    fn stack(&self, built: &Built) -> Result<Stacked> {
        show("unpacking layers", Style::Auto, |progress| {
            built::stack(built.draft.layers(), &self.blobs(built), progress)
        })
    }

    fn blobs(&self, built: &Built) -> Blobs<'_> {
        Blobs::new(self.options.store, self.options.caller, built.base.clone())
    }
}
