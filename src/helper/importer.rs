//! A site's own program for turning a reference into a `.sqsh`: `importer=` in plugstack.conf.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::program::without_loader_variables;
use crate::environment::Environment;
use crate::messages::Importer;
use crate::sys::process::CommandSetup;

impl Importer {
    pub fn new(program: PathBuf, job: &Environment, runtime_path: PathBuf) -> Self {
        let mut variables = without_loader_variables(job);
        variables.set("PYXIS_RUNTIME_PATH", runtime_path);
        variables.set("PYXIS_VERSION", env!("CARGO_PKG_VERSION"));
        Self { program, variables }
    }

    /// The path of the image's file.
    pub fn get(&self, uri: &str) -> Result<PathBuf> {
        // Under Pyxis an importer finds a directory named after the uid in that path.
        if let Some(runtime) = self.variables.path("PYXIS_RUNTIME_PATH") {
            let own = runtime.join(rustix::process::getuid().as_raw().to_string());
            let _ = rustix::fs::mkdir(own, rustix::fs::Mode::RWXU);
        }
        let output = self.call(&["get", uri])?;
        let line = output.trim_ascii_end().rsplit(|&b| b == b'\n').next();
        let path = PathBuf::from(OsStr::from_bytes(line.unwrap_or_default()));
        ensure!(
            path.is_absolute(),
            "the importer {} printed {path:?}, which is not an absolute path",
            self.program.display()
        );
        Ok(path)
    }

    pub fn release(&self) -> Result<()> {
        self.call(&["release"]).map(drop)
    }

    fn call(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let name = self.program.display();
        let mut command = Command::new(&self.program);
        command
            .args(arguments)
            .env_clear()
            .envs(self.variables.iter());
        let output = command
            .stdin(Stdio::null())
            .afresh()
            .dying_with_parent()
            .output();
        let output = output.with_context(|| format!("cannot run the importer {name}"))?;
        ensure!(
            output.status.success(),
            "the importer {name} failed ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(output.stdout)
    }
}
