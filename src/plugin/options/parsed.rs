//! Options as values. Parsing opens no file.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::{JobFacts, JobOptions, Pattern, Setting};
use crate::config::container::TmpPlace;
use crate::config::mount::MountSpec;
use crate::config::registries::RegistrySettings;
use crate::environment::parse_switch;
use crate::image::Source;
use crate::launch::Mode;
use crate::messages::Key;
use crate::runtime::namespaces::Isolation;
use crate::store::container::ContainerName;

/// Slurm drops a variable whose name is longer.
const LONGEST_NAME: usize = 255;

/// Paths are as they were written. Each [`OptionValue`](super::OptionValue) has the directory that they start from.
#[derive(Debug, Default)]
pub struct Options {
    pub image: Option<Source>,
    pub mounts: Vec<MountSpec>,
    pub workdir: Option<PathBuf>,
    pub name: Option<(Pattern, Mode)>,
    pub save: Option<Pattern>,
    /// Without a value, the job's is meant.
    pub env: Vec<(OsString, Option<OsString>)>,
    pub unshare: BTreeSet<Isolation>,
    pub mount_home: Option<bool>,
    pub mount_cwd: Option<bool>,
    pub remap_root: Option<bool>,
    pub writable: Option<bool>,
    pub entrypoint: Option<bool>,
    pub entrypoint_log: Option<bool>,
}

impl Options {
    pub fn parse(job_options: &JobOptions, registries: &RegistrySettings) -> Result<Self> {
        let mut options = Self::default();
        for (setting, value) in job_options.iter() {
            let taken = options.take(setting, &value.text, registries);
            taken.with_context(|| job_options.origin(setting.into()))?;
        }
        Ok(options)
    }

    fn take(
        &mut self,
        setting: Setting,
        text: &OsStr,
        registries: &RegistrySettings,
    ) -> Result<()> {
        check_text(text)?;
        let switch = || switch(text).map(Some);
        match setting {
            Setting::Image => {
                let source = Source::parse(utf8(text)?, registries)?;
                source.check_allowed(registries)?;
                self.image = Some(source);
            }
            Setting::Mounts => self.mounts = list(text, MountSpec::parse)?,
            Setting::Workdir => self.workdir = Some(text.into()),
            Setting::Name => self.name = Some(name(utf8(text)?)?),
            Setting::Save => {
                let (pattern, node) = (Pattern(text.to_owned()), "node".into());
                let any = JobFacts {
                    node,
                    ..JobFacts::default()
                };
                ensure!(
                    pattern.destination(&any, registries)?.is_some()
                        || !text.as_bytes().ends_with(b"/"),
                    "{text:?} is a directory: name a file in it"
                );
                self.save = Some(pattern);
            }
            Setting::Env => self.env = list(text, variable)?,
            Setting::Unshare => self.unshare = list(text, |word| utf8(word)?.parse())?,
            Setting::MountHome => self.mount_home = switch()?,
            Setting::MountCwd => self.mount_cwd = switch()?,
            Setting::RemapRoot => self.remap_root = switch()?,
            Setting::Writable => self.writable = switch()?,
            Setting::Entrypoint => self.entrypoint = switch()?,
            Setting::EntrypointLog => self.entrypoint_log = switch()?,
            Setting::OnHost => {}
        }
        Ok(())
    }
}

/// The options that [`Options`] lacks. Its fields are part of the library's interface.
#[derive(Debug, Default)]
pub(crate) struct FurtherOptions {
    pub slurm_commands: Option<bool>,
    pub tmp: Option<TmpPlace>,
    pub warn_unsaved: Option<bool>,
}

impl FurtherOptions {
    pub fn parse(job_options: &JobOptions) -> Result<Self> {
        let mut options = Self::default();
        for (&key, value) in &job_options.values {
            let taken = options.take(key, &value.text);
            taken.with_context(|| job_options.origin(key))?;
        }
        Ok(options)
    }

    fn take(&mut self, key: Key, text: &OsStr) -> Result<()> {
        check_text(text)?;
        match key {
            Key::SlurmCommands => self.slurm_commands = Some(switch(text)?),
            Key::WarnUnsaved => self.warn_unsaved = Some(switch(text)?),
            Key::Tmp => {
                self.tmp = Some(match text.as_bytes() {
                    b"memory" => TmpPlace::Memory,
                    b"disk" => TmpPlace::Disk,
                    _ => bail!("{text:?} is neither memory nor disk"),
                })
            }
            Key::Environment | Key::Setting(_) => {}
        }
        Ok(())
    }
}

pub(crate) fn check_text(text: &OsStr) -> Result<()> {
    ensure!(!text.is_empty(), "the value is empty");
    ensure!(
        !text.as_bytes().contains(&b'\r'),
        "{text:?} has a carriage return in it: save the script with Unix line endings"
    );
    Ok(())
}

fn switch(text: &OsStr) -> Result<bool> {
    parse_switch(utf8(text)?)
        .with_context(|| format!("{text:?} is not one of 1, 0, true, false, yes and no"))
}

fn utf8(text: &OsStr) -> Result<&str> {
    text.to_str()
        .with_context(|| format!("{text:?} is not UTF-8"))
}

fn list<T, C: FromIterator<T>>(text: &OsStr, parse: impl Fn(&OsStr) -> Result<T>) -> Result<C> {
    let item = |item: &[u8]| {
        ensure!(
            !item.is_empty(),
            "the list has an empty item: remove the extra comma"
        );
        parse(OsStr::from_bytes(item))
    };
    text.as_bytes().split(|&b| b == b',').map(item).collect()
}

fn name(text: &str) -> Result<(Pattern, Mode)> {
    let (name, mode) = text.split_once(':').unwrap_or((text, "auto"));
    ensure!(!name.is_empty(), "the name is empty");
    let pattern = Pattern(name.into());
    ContainerName::for_slurm(
        &pattern.expand(&JobFacts::default()).to_string_lossy(),
        None,
    )?;
    Ok((pattern, mode.parse()?))
}

fn variable(item: &OsStr) -> Result<(OsString, Option<OsString>)> {
    let mut parts = item
        .as_bytes()
        .splitn(2, |&b| b == b'=')
        .map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    check_variable_name(name)?;
    Ok((name.to_owned(), parts.next().map(OsStr::to_owned)))
}

pub(crate) fn check_variable_name(name: &OsStr) -> Result<()> {
    ensure!(
        (1..=LONGEST_NAME).contains(&name.len()),
        "a variable's name must have 1 to {LONGEST_NAME} bytes, unlike {name:?}"
    );
    ensure!(
        !name.as_bytes().iter().any(|byte| b"=\0".contains(byte)),
        "a variable's name cannot have = or NUL in it"
    );
    Ok(())
}
