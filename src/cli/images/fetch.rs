//! `pull`, `import` and `digest`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use tracing::info;

use crate::cli::Context;
use crate::cli::context::is_called_enroot;
use crate::cli::output::print;
use crate::config::save::WriteOptions;
use crate::config::squash_options::SquashOptions;
use crate::helper::export::source_date_epoch;
use crate::image::{Digest, Origin, Platform, RetryPolicy, Source};
use crate::plugin::job::{is_first_task, step_key};
use crate::processors;
use crate::progress::display::{Style, show};
use crate::store::container::Lower;
use crate::store::{
    self, Overwrite, PullRequest, SaveTarget, SiteScope, Snapshot, Store, TemporarySpace,
};

#[derive(Args)]
pub struct Pull {
    /// The processor to pull for [default: this machine's]
    #[arg(short, long)]
    arch: Option<Platform>,
    /// Pull for all users of this node (root only)
    #[arg(long)]
    site: bool,
    /// With --site, pull for all nodes, into the shared cache
    #[arg(long, requires = "site")]
    shared: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    #[arg(required = true, value_name = "URI")]
    images: Vec<String>,
}

impl Pull {
    pub fn run(self, context: &Context) -> Result<()> {
        let parse = |text: &String| request(text, &self.arch, context);
        let requests: Vec<_> = self.images.iter().map(parse).collect::<Result<_>>()?;
        // Under srun, only the first task shows progress.
        let style = if self.quiet || !is_first_task(&context.environment) {
            Style::Hidden
        } else {
            Style::Auto
        };
        processors::obey(&context.site, &context.environment)?;
        for mut request in requests {
            let digest = if self.site {
                let scope = if self.shared {
                    SiteScope::Cluster
                } else {
                    SiteScope::Node
                };
                store::pull_site(
                    &request,
                    scope,
                    &scope.site(&context.site),
                    &context.environment,
                    style,
                )
                .with_context(|| store::import_failure(&request.source))?
            } else {
                request.job = step_key(&context.environment);
                pull_from_registry(&context.store()?, request, context, style)?
            };
            print(digest)?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Import {
    /// The file to write, which must not exist [default: IMAGE+TAG.sqsh]
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true)]
    output: Option<PathBuf>,
    /// The processor to import for [default: this machine's]
    #[arg(short, long)]
    arch: Option<Platform>,
    uri: String,
}

impl Import {
    pub fn run(self, context: &Context) -> Result<()> {
        let request = request(&self.uri, &self.arch, context)?;
        let Context { site, environment } = context;
        let epoch = source_date_epoch(environment)?;
        let flags = SquashOptions::for_writing(site, environment)?;
        let options = WriteOptions::new(&site.settings.save, flags.as_ref())?;
        processors::obey(site, environment)?;
        let path = self
            .output
            .unwrap_or_else(|| request.source.default_file_name().into());
        let target = SaveTarget::open(&path)?;
        target.check_absent()?;
        let (_, lower) = pull(&context.store()?, &request, context, Style::Auto)?;
        let snapshot = Snapshot::of(lower.snapshot_layers()?);
        show(
            &format!("writing {}", path.display()),
            Style::Auto,
            |progress| {
                target.publish(Overwrite::Refuse, |file| {
                    snapshot.write_and_sum(file, options, epoch, progress)?;
                    lower.check_whole()
                })
            },
        )?;
        // Under Enroot, root's import fills a cache that all users may share.
        if rustix::process::geteuid().is_root() && matches!(request.source, Source::Registry(_)) {
            info!(
                "other users' jobs that name {0} still download it: `pyxis pull --site {0}` fetches it \
                 for all users of this node, and with --shared for all nodes",
                request.source
            );
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Resolve {
    /// Print the digest of this processor's manifest, as `enroot digest` does for this machine's
    /// [default: the digest that `pull` prints, which covers all of an image's processors]
    #[arg(short, long)]
    arch: Option<Platform>,
    /// Ask once, and wait only for `check_timeout`
    #[arg(long, hide = true)]
    brief: bool,
    uri: String,
}

impl Resolve {
    pub fn run(self, context: &Context) -> Result<()> {
        let source = context.parse_source(&self.uri)?;
        let policy = if self.brief {
            RetryPolicy::Brief
        } else {
            RetryPolicy::Full
        };
        let Context { site, environment } = context;
        let scratch = TemporarySpace::for_source(&source, site, environment, || context.store())?;
        let origin = Origin::open(&source, site, environment, scratch.path());
        let platform = self.arch.or(is_called_enroot().then(Platform::host));
        let digest = origin.and_then(|origin| {
            let digest = origin.current_digest(policy)?;
            match platform {
                Some(platform) => origin.manifest_digest(&digest, &platform),
                None => Ok(digest),
            }
        });
        print(digest.with_context(|| format!("cannot resolve {source}"))?)
    }
}

pub(super) fn request(
    text: &str,
    platform: &Option<Platform>,
    context: &Context,
) -> Result<PullRequest> {
    Ok(PullRequest {
        platform: platform.clone().unwrap_or_else(Platform::host),
        ..PullRequest::new(context.parse_source(text)?)
    })
}

/// Unlike a job, this does not take an image that was built under the name, and it ends that one's rank.
fn pull_from_registry(
    store: &Store,
    mut request: PullRequest,
    context: &Context,
    style: Style,
) -> Result<Digest> {
    if store::built_digest(store, &request).is_none() {
        return Ok(pull(store, &request, context, style)?.0);
    }
    let origin = Origin::open(
        &request.source,
        &context.site,
        &context.environment,
        store.path(),
    );
    let current = origin.and_then(|origin| origin.current_digest(RetryPolicy::Full));
    request.pinned = Some(current.with_context(|| store::import_failure(&request.source))?);
    let (digest, _) = pull(store, &request, context, style)?;
    store::set_registry_name(store, &request, &digest).map(|()| digest)
}

fn pull(
    store: &Store,
    request: &PullRequest,
    context: &Context,
    style: Style,
) -> Result<(Digest, Lower)> {
    let caller = (&context.site, &context.environment);
    store::pull_and_open(store, request, caller, style, |_| ())
}
