//! The plugin's arguments in plugstack.conf. A mistake in them fails container jobs only.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use pyxis_base::environment::parse_switch;

use crate::raw::RawHandle;

const DEFAULT_RUNTIME_PATH: &str = "/run/pyxis";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Global,
    /// Named containers end with their job.
    Job,
}

#[derive(Debug)]
pub struct Arguments {
    /// Has a directory for each user's importer.
    pub runtime_path: PathBuf,
    pub execute_entrypoint: Option<bool>,
    pub scope: Scope,
    pub importer: Option<PathBuf>,
}

impl Arguments {
    pub fn of(handle: &RawHandle) -> Result<Self> {
        Self::parse(handle.words())
    }

    pub fn parse(words: &[impl AsRef<OsStr>]) -> Result<Self> {
        let mut arguments = Self {
            runtime_path: DEFAULT_RUNTIME_PATH.into(),
            execute_entrypoint: None,
            scope: Scope::Global,
            importer: None,
        };
        for word in words.iter().map(AsRef::as_ref) {
            let taken = arguments.take(&word.to_string_lossy());
            taken.with_context(|| format!("bad argument {word:?} in plugstack.conf"))?;
        }
        Ok(arguments)
    }

    /// Unlike [`Self::parse`], this looks past a mistake in another argument.
    pub fn supports_sbatch(handle: &RawHandle) -> bool {
        let mut words = handle.words().iter().rev();
        let value = words.find_map(|word| word.to_str()?.strip_prefix("sbatch_support="));
        value.and_then(parse_switch).unwrap_or(true)
    }

    fn take(&mut self, word: &str) -> Result<()> {
        let (name, value) = word.split_once('=').context("write it as NAME=value")?;
        let switch = || parse_switch(value).context("use 1 or 0");
        let path = || {
            ensure!(value.starts_with('/'), "the path must be absolute");
            Ok(PathBuf::from(value))
        };
        match (name, value) {
            ("runtime_path", "") => self.runtime_path = DEFAULT_RUNTIME_PATH.into(),
            ("runtime_path", _) => self.runtime_path = path()?,
            ("importer", "") => self.importer = None,
            ("importer", _) => self.importer = Some(path()?),
            ("execute_entrypoint", _) => self.execute_entrypoint = Some(switch()?),
            ("container_scope", "global") => self.scope = Scope::Global,
            ("container_scope", "job") => self.scope = Scope::Job,
            ("container_scope", _) => bail!("use global or job"),
            ("sbatch_support" | "use_enroot_load" | "use_squashfuse", _) => drop(switch()?),
            _ => bail!(
                "use runtime_path, execute_entrypoint, container_scope, sbatch_support or importer"
            ),
        }
        Ok(())
    }
}
