//! An image that Docker or Podman holds, taken through that engine's command.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use super::{DockerArchive, Files};
use crate::environment::Environment;
use crate::image::{Digest, Documents, Engine, Layer, Manifest, Platform, program};
use crate::sys::programs::are_programs_forbidden;

pub struct EngineImage {
    program: &'static str,
    name: String,
    environment: Environment,
    scratch: PathBuf,
    saved: Mutex<Option<DockerArchive>>,
}

impl EngineImage {
    pub fn new(engine: Engine, name: &str, environment: &Environment, scratch: &Path) -> Self {
        Self {
            program: match engine {
                Engine::Docker => "docker",
                Engine::Podman => "podman",
            },
            name: name.into(),
            environment: environment.clone(),
            scratch: scratch.into(),
            saved: Mutex::default(),
        }
    }

    fn scratch_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.scratch)
            .with_context(|| format!("cannot write in {}", self.scratch.display()))
    }

    /// Runs the engine's command by `run`, and turns its standard error into an error.
    fn run<T>(
        &self,
        arguments: &[&str],
        run: impl FnOnce(&mut Command) -> std::io::Result<(ExitStatus, T)>,
    ) -> Result<T> {
        let (program, mut stderr) = (self.program, self.scratch_file()?);
        ensure!(!are_programs_forbidden(), "only a job can run {program}");
        let mut command = program::command(program, &self.environment);
        let (status, output) = run(command.args(arguments).stderr(stderr.try_clone()?))
            .with_context(|| format!("cannot run {program} on this node"))?;
        if status.success() {
            return Ok(output);
        }
        let mut text = Vec::new();
        stderr.rewind()?;
        stderr.take(1024).read_to_end(&mut text)?;
        let text = String::from_utf8_lossy(&text).replace(char::is_control, " ");
        let command = arguments.join(" ");
        bail!("{program} {command} failed ({status}): {}", text.trim())
    }

    pub fn current_digest(&self) -> Result<Digest> {
        let arguments = ["image", "inspect", "--format={{.Id}}", &self.name];
        let id = self.run(&arguments, |command| program::ask(command, ""))?;
        // Podman leaves the algorithm out.
        let hex = id.trim().trim_start_matches("sha256:");
        let digest = format!("sha256:{hex}").parse();
        digest.with_context(|| format!("{} gave no image id", self.program))
    }

    /// Saves by id, so the content is that of `digest` even if the name has moved since.
    pub fn manifest(&self, digest: &Digest, platform: &Platform) -> Result<(Manifest, Documents)> {
        let file = self.scratch_file()?;
        self.run(&["save", &digest.to_string()], |command| {
            Ok((command.stdout(file.try_clone()?).status()?, ()))
        })?;
        let archive = DockerArchive::new(Files::tar(file)?, None)?;
        let manifest = archive.image(platform)?;
        *self.saved.lock().unwrap_or_else(PoisonError::into_inner) = Some(archive);
        Ok(manifest)
    }

    pub fn layer(&self, layer: &Layer) -> Result<Box<dyn Read + Send>> {
        let saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        let archive = saved.as_ref().context("the image has not been saved")?;
        archive.layer(layer)
    }
}
