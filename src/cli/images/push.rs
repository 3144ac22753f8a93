//! `push`.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use clap::Args;

use crate::cli::Context;
use crate::cli::containers::export::export;
use crate::cli::containers::lookup::{advice_on_missing, require};
use crate::cli::output::print;
use crate::cli::target::{Target, TargetKind};
use crate::image::{Destination, Digest, Source};
use crate::plugin::job::own_job_key;
use crate::processors;
use crate::progress::display::{Style, show};
use crate::store::built::{Blobs, flat_image};
use crate::store::container::{ImageFile, Lower};
use crate::store::{self, Described, Overwrite, PullRequest, Pusher, Store};

#[derive(Args)]
pub struct Push {
    /// A named container, a .sqsh file, or an image that was built or can be pulled
    source: String,
    /// REGISTRY/IMAGE:TAG, oci:DIRECTORY[:NAME] or oci-archive:FILE[:NAME] [default: SOURCE]
    destination: Option<String>,
}

impl Push {
    pub fn run(self, context: &Context) -> Result<()> {
        let Context { site, environment } = context;
        let (store, name) = (context.store()?, &self.source);
        processors::obey(site, environment)?;
        let container = require(&store, name).ok();
        let source = match Path::new(name).is_file() {
            true => Ok(Source::Squashfs(std::path::absolute(name)?)),
            false => context.parse_source(name),
        };
        let is_tag = container.is_none() && source.as_ref().is_ok_and(Source::is_tag);
        let text = (self.destination.as_ref().or(is_tag.then_some(name)))
            .context("name where to push it: pyxis push SOURCE REGISTRY/IMAGE:TAG")?;
        let destination = Destination::parse(text, &site.settings.registries)?;
        let target = Target::push(destination, Overwrite::Replace, context)?;
        if let Some(id) = container {
            return export(context, &store, (&id, name), false, target);
        }
        let TargetKind::Push(destination) = &target.kind else {
            unreachable!("the target was made from a destination");
        };
        let digest = match source? {
            Source::Squashfs(path) => {
                let lower = Lower::File(ImageFile::open(path.clone())?);
                let (draft, _layer) = show(&format!("packing {name}"), Style::Auto, |progress| {
                    flat_image(&store, &lower, &path.to_string_lossy(), progress)
                })?;
                let (documents, base) = (draft.finish()?, None);
                push_image(context, &store, &Described { documents, base }, destination)?
            }
            source => {
                let request = PullRequest::new(source);
                check_not_onto_itself(&store, &request, destination, context)?;
                let image = find_image(context, &store, request).with_context(|| {
                    let advice = advice_on_missing(&store, name);
                    format!("found no such container ({advice}), file or image")
                })?;
                push_image(context, &store, &image, destination)?
            }
        };
        print(digest)
    }
}

/// That would report success for an image that was built on another node, or move the tag back.
fn check_not_onto_itself(
    store: &Store,
    request: &PullRequest,
    destination: &Destination,
    context: &Context,
) -> Result<()> {
    let name = request.source.to_string();
    if !matches!(destination, Destination::Registry(target) if target.to_string() == name) {
        return Ok(());
    }
    let is_built = |digest: Digest| {
        let image = store::describe(
            store,
            request,
            &digest,
            (&context.site, &context.environment),
        );
        image.is_ok_and(|image| image.base.is_none_or(|base| base.digest != digest))
    };
    ensure!(
        store::last_digest(store, request).is_some_and(is_built),
        "{name} has not been built on this machine: push it from the node that built it, or build with --push"
    );
    Ok(())
}

/// What this node has under the name comes first, since that is what its user has tried.
fn find_image(context: &Context, store: &Store, request: PullRequest) -> Result<Described> {
    let Context { site, environment } = context;
    let stored = store::last_digest(store, &request).filter(|_| request.source.is_tag());
    let digest = match stored {
        Some(digest) => digest,
        None => store::resolve(store, &request, site, environment)?,
    };
    store::describe(store, &request, &digest, (site, environment))
}

pub fn push_image(
    context: &Context,
    store: &Store,
    image: &Described,
    destination: &Destination,
) -> Result<Digest> {
    let Context { site, environment } = context;
    show(&format!("pushing {destination}"), Style::Auto, |progress| {
        let push = store::Push {
            documents: &image.documents,
            blobs: &Blobs::new(store, (site, environment), image.base.clone()),
            overwrite: Overwrite::Replace,
            pusher: &Pusher::current(store, own_job_key(environment)),
            progress,
        };
        push.to(destination)
    })
}
