//! `build`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;

use super::Context;
use super::images::push::push_image;
use super::output::print;
use super::target::{Target, TargetKind};
use crate::build::{self, Gpus, Secrets};
use crate::helper::export::source_date_epoch;
use crate::image::{Destination, Platform, Reference, Source};
use crate::plugin::gres;
use crate::plugin::job::is_in_job;
use crate::processors;
use crate::progress::display::{Style, show};
use crate::store::{self, Overwrite, PullRequest, Snapshot};

#[derive(Args)]
pub struct Build {
    /// The Dockerfile, or - for standard input [default: CONTEXT/Dockerfile or CONTEXT/Containerfile]
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true)]
    file: Option<PathBuf>,
    /// Name the image. Jobs on this node then start from it without a registry
    #[arg(short, long, value_name = "REGISTRY/IMAGE:TAG")]
    tag: Vec<String>,
    /// Push the image under each of its names
    #[arg(long, requires = "tag")]
    push: bool,
    /// Also write the image as a .sqsh file, or to oci:DIRECTORY or oci-archive:FILE
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Set an ARG, by default to the variable of its name
    #[arg(long, value_name = "NAME[=VALUE]")]
    build_arg: Vec<String>,
    /// Build this stage [default: the last]
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Offer a file or a variable to RUN --mount=type=secret
    #[arg(long, value_name = "id=ID[,src=FILE|,env=NAME]")]
    secret: Vec<String>,
    /// Run every step anew
    #[arg(long)]
    no_cache: bool,
    /// The directory that COPY and ADD read from
    context: PathBuf,
}

impl Build {
    pub fn run(self, context: &Context) -> Result<()> {
        let Context { site, environment } = context;
        processors::obey(site, environment)?;
        let name = |text: &String| parse_name(text, context).context("--tag");
        let names: Vec<_> = self.tag.iter().map(name).collect::<Result<_>>()?;
        let argument = |text: &String| match text.split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value.to_owned())),
            None => Some((text.clone(), environment.text(text)?.to_owned())),
        };
        let store = context.store()?;
        let options = build::Options {
            context: build::Context::open(&self.context, self.file.as_deref())?,
            arguments: self.build_arg.iter().filter_map(argument).collect(),
            target: self.target.clone(),
            secrets: Secrets::read(&self.secret, environment)?,
            uses_cache: !self.no_cache,
            gpu_models: gpus(context)
                .map(|gpus| gpus.allocation.models())
                .unwrap_or_default(),
            source_date_epoch: source_date_epoch(environment)?,
            store: &store,
            caller: (site, environment),
        };
        let targets = self.targets(&names, context)?;
        let label = names
            .first()
            .map_or("pyxis build".into(), Reference::to_string);
        let (digest, image) = build::build(&options, &label)?;
        let lower = store::open_pulled(&store, &digest, &Platform::host())?;
        let lower = lower.context("the image has gone from the store")?;
        for name in names {
            store::set_built_name(&store, &PullRequest::new(Source::Registry(name)), &digest)?;
        }
        for target in targets {
            match target.kind {
                TargetKind::Push(destination) => {
                    _ = push_image(context, &store, &image, &destination)?
                }
                TargetKind::File(file, format) => {
                    let snapshot = Snapshot::of(lower.snapshot_layers()?);
                    show(
                        &format!("writing {}", file.path().display()),
                        Style::Auto,
                        |progress| {
                            file.publish(target.overwrite, |written| {
                                snapshot.write_and_sum(
                                    written,
                                    format,
                                    options.source_date_epoch,
                                    progress,
                                )?;
                                lower.check_whole()
                            })
                        },
                    )?;
                }
            }
        }
        print(digest)
    }

    /// They are checked before the build, which may take hours.
    fn targets(&self, names: &[Reference], context: &Context) -> Result<Vec<Target>> {
        let output = |path: &PathBuf| {
            ensure!(
                !path.to_string_lossy().starts_with("type="),
                "--output takes no type=: name FILE.sqsh, oci:DIRECTORY or oci-archive:FILE"
            );
            Target::open(path, Overwrite::Replace, context)
        };
        let pushed = names
            .iter()
            .filter(|_| self.push)
            .cloned()
            .map(Destination::Registry);
        let pushed =
            pushed.map(|destination| Target::push(destination, Overwrite::Replace, context));
        self.output.iter().map(output).chain(pushed).collect()
    }
}

fn parse_name(text: &str, context: &Context) -> Result<Reference> {
    match Destination::parse(text, &context.site.settings.registries)? {
        Destination::Registry(reference) => Ok(reference),
        other => bail!("{other} is no image's name: give it to --output"),
    }
}

/// As under Docker, a build outside a job has none.
fn gpus(Context { site, environment }: &Context) -> Option<Gpus> {
    let allocation =
        is_in_job(environment).then(|| gres::of_caller(environment, &site.settings.devices))?;
    (!allocation.models().is_empty()).then(|| Gpus {
        allocation,
        binding: gres::binding(environment),
    })
}

/// The process that a build starts for each `RUN`.
pub fn step(context: &Context) -> Result<()> {
    build::serve_step(gpus(context), (&context.site, &context.environment))
}
