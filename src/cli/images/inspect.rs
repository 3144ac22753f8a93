//! `inspect`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use indicatif::HumanBytes;
use serde::Serialize;

use super::fetch::request;
use crate::cli::Context;
use crate::cli::output::print;
use crate::image::{Digest, Draft, LayerBlob, Platform, RunConfig, Source};
use crate::store::built::flat_config;
use crate::store::container::{ImageFile, Lower};
use crate::store::{self, PullRequest};

#[derive(Args)]
pub struct Inspect {
    /// The processor to inspect for [default: this machine's]
    #[arg(short, long)]
    arch: Option<Platform>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Any name that --container-image takes. No layer is downloaded
    image: String,
}

#[derive(Serialize)]
struct Report {
    name: String,
    digest: Option<Digest>,
    /// The size of the compressed layers, or of the `.sqsh`.
    bytes: u64,
    layers: Vec<LayerBlob>,
    env: Vec<String>,
    entrypoint: Vec<String>,
    cmd: Vec<String>,
    working_dir: String,
    user: String,
    labels: BTreeMap<String, String>,
}

impl Inspect {
    pub fn run(self, context: &Context) -> Result<()> {
        let request = request(&self.image, &self.arch, context)?;
        let report = match &request.source {
            Source::Squashfs(path) => Report::of_file(path.clone()),
            _ => Report::of_image(&request, context),
        };
        let report = report.with_context(|| format!("cannot inspect {}", request.source))?;
        match self.json {
            true => print(serde_json::to_string_pretty(&report)?),
            false => report.print(),
        }
    }
}

impl Report {
    fn new(name: String, config: &RunConfig) -> Self {
        let parsed = config.parsed();
        Self {
            name,
            digest: None,
            bytes: 0,
            layers: Vec::new(),
            env: parsed.env,
            entrypoint: parsed.entrypoint,
            cmd: parsed.cmd,
            working_dir: parsed.working_dir,
            user: config.text("User").into(),
            labels: parsed.labels,
        }
    }

    fn of_file(path: PathBuf) -> Result<Self> {
        let (name, file) = (path.display().to_string(), ImageFile::open(path)?);
        Ok(Self {
            bytes: file.file()?.metadata()?.len(),
            ..Self::new(name, &flat_config(&Lower::File(file))?)
        })
    }

    fn of_image(request: &PullRequest, context: &Context) -> Result<Self> {
        let (Context { site, environment }, store) = (context, context.store()?);
        let digest = store::resolve(&store, request, site, environment)?;
        let documents = store::describe(&store, request, &digest, (site, environment))?.documents;
        let report = Self::new(request.source.to_string(), &Draft::on(&documents)?.config);
        Ok(Self {
            digest: Some(digest),
            bytes: documents.layers.iter().map(|layer| layer.size).sum(),
            layers: documents.layers,
            ..report
        })
    }

    fn print(&self) -> Result<()> {
        let words =
            |words: &[String]| Vec::from_iter((!words.is_empty()).then(|| format!("{words:?}")));
        let layer = |layer: &LayerBlob| format!("{}  {}", layer.digest, HumanBytes(layer.size));
        let label = |(name, value)| format!("{name}={value}");
        let fields = [
            ("Name", vec![self.name.clone()]),
            (
                "Digest",
                self.digest.iter().map(Digest::to_string).collect(),
            ),
            ("Size", vec![HumanBytes(self.bytes).to_string()]),
            ("Layers", self.layers.iter().map(layer).collect()),
            ("Variables", self.env.clone()),
            ("Entrypoint", words(&self.entrypoint)),
            ("Command", words(&self.cmd)),
            ("Directory", vec![self.working_dir.clone()]),
            ("User", vec![self.user.clone()]),
            ("Labels", self.labels.iter().map(label).collect()),
        ];
        for (mut title, lines) in fields {
            for line in lines.iter().filter(|line| !line.is_empty()) {
                // An image's text must not steer the terminal.
                let line = line.replace(char::is_control, " ");
                print(format_args!("{:12}{line}", std::mem::take(&mut title)))?;
            }
        }
        Ok(())
    }
}
