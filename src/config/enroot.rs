//! What a site and its users keep in Enroot's directories.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use pyxis_base::enroot_conf::{self, Setting, files, is_literal};
pub use pyxis_base::enroot_conf::{SITE_DIRECTORY, lines, read};
use pyxis_base::site::{ENROOT_CACHE_PATH, ENROOT_DATA_PATH};

pub(crate) use super::enroot_value::{Caller, Outcome};
use super::enroot_value::{Scope, is_key};
use super::expand::expand;
use crate::environment::Environment;

/// Files that Enroot ships, for work that is built in here.
const STOCK_FILES: [&str; 12] = [
    "10-aptfix.sh",
    "10-cgroups.sh",
    "10-devices.sh",
    "10-home.sh",
    "10-localtime.sh",
    "10-shadow.sh",
    "50-slurm-pmi.sh",
    "50-slurm-pytorch.sh",
    "98-nvidia.sh",
    "99-mellanox.sh",
    "10-system.fstab",
    "20-config.fstab",
];

/// A job's own values of these do not count, as under Pyxis.
const SITE_PATHS: [&str; 6] = [
    ENROOT_CACHE_PATH,
    ENROOT_DATA_PATH,
    "ENROOT_LIBRARY_PATH",
    "ENROOT_RUNTIME_PATH",
    "ENROOT_SYSCONF_PATH",
    "ENROOT_TEMP_PATH",
];

/// `enroot.conf` and `enroot.conf.d`.
#[derive(Clone, Debug, Default)]
pub struct EnrootSettings {
    directory: PathBuf,
    settings: Vec<Setting>,
    values: Environment,
    caller: Caller,
    /// The last evaluation, and the variables that it was made with. It may have run programs.
    evaluated: Arc<Mutex<Option<(Environment, Environment)>>>,
}

/// The kinds of file that add to every container.
#[derive(Clone, Copy)]
pub enum DropIn {
    Variables,
    Mounts,
    Hooks,
}

impl EnrootSettings {
    pub fn load(directory: &Path) -> Result<Self> {
        let settings = enroot_conf::settings(directory)?;
        let given = settings.iter().filter(|one| !one.bare_text().is_empty());
        Ok(Self {
            directory: directory.to_owned(),
            values: (given.rev().map(|one| (&one.name, one.bare_text()))).collect(),
            settings,
            ..Self::default()
        })
    }

    /// The caller is a job until this is called.
    pub(crate) fn set_caller(&mut self, caller: Caller) {
        (self.caller, self.evaluated) = (caller, Arc::default());
    }

    pub(crate) fn caller(&self) -> Caller {
        self.caller
    }

    /// The first value of each name, not evaluated.
    pub fn values(&self) -> &Environment {
        &self.values
    }

    /// Every line that is no comment, in order.
    pub(crate) fn settings(&self) -> &[Setting] {
        &self.settings
    }

    /// The part of a path that is the same for all users. Nothing is evaluated for it.
    pub(crate) fn common_directory(&self, name: &str) -> Option<&Path> {
        enroot_conf::first(&self.settings, name)?.literal_directory()
    }

    /// The settings that the caller has in their own variables. These outrank the files.
    pub(crate) fn exported(&self, environment: &Environment) -> Environment {
        let counts = |name: &str| {
            is_key(name) && (self.caller == Caller::Command || !SITE_PATHS.contains(&name))
        };
        (environment.iter())
            .filter(|(name, value)| !value.is_empty() && name.to_str().is_some_and(counts))
            .collect()
    }

    /// Goes through the files as Enroot does, and returns the settings that result. `note` is told
    /// what becomes of each line.
    pub(crate) fn evaluate(
        &self,
        environment: &Environment,
        mut note: impl FnMut(&Setting, Outcome),
    ) -> Result<Environment> {
        let mut found = self.exported(environment);
        for setting in &self.settings {
            let outcome = if !is_key(&setting.name) {
                Outcome::NoKey
            } else if found.contains(&setting.name) {
                Outcome::Outranked
            } else {
                let scope = Scope {
                    settings: &found,
                    environment,
                    caller: self.caller,
                };
                let Setting { file, line, .. } = setting;
                let value = scope.evaluate(&setting.text);
                value.with_context(|| format!("{}:{line}", file.display()))?
            };
            if let Outcome::Value(value) = &outcome
                && !value.is_empty()
            {
                found.set(&setting.name, value);
            }
            note(setting, outcome);
        }
        Ok(found)
    }

    /// The settings that the files or the caller give a value.
    pub(crate) fn given(&self, environment: &Environment) -> Result<Environment> {
        if self.settings.is_empty() {
            return Ok(self.exported(environment));
        }
        let mut last = (self.evaluated.lock()).unwrap_or_else(PoisonError::into_inner);
        if let Some((_, found)) = last.as_ref().filter(|(then, _)| then == environment) {
            return Ok(found.clone());
        }
        let found = self.evaluate(environment, |_, _| ())?;
        *last = Some((environment.clone(), found.clone()));
        Ok(found)
    }

    /// Takes over what [`Self::given`] has returned in another process, which could run programs.
    pub(crate) fn assume_given(&self, environment: &Environment, given: &Environment) {
        let mut last = (self.evaluated.lock()).unwrap_or_else(PoisonError::into_inner);
        *last = Some((environment.clone(), given.clone()));
    }

    /// As [`Self::given`], with Enroot's defaults for its paths.
    pub(crate) fn in_force(&self, environment: &Environment) -> Result<Environment> {
        let mut found = self.given(environment)?;
        let in_home = |path| Some(environment.path("HOME")?.join(path));
        for (name, variable, default) in [
            (ENROOT_CACHE_PATH, "XDG_CACHE_HOME", in_home(".cache")),
            ("ENROOT_CONFIG_PATH", "XDG_CONFIG_HOME", in_home(".config")),
            (ENROOT_DATA_PATH, "XDG_DATA_HOME", in_home(".local/share")),
            (
                "ENROOT_RUNTIME_PATH",
                "XDG_RUNTIME_DIR",
                Some("/run".into()),
            ),
        ] {
            if let Some(parent) = environment.path(variable).map(Into::into).or(default) {
                found.set_default(name, parent.join("enroot"));
                found.set(variable, parent);
            }
        }
        let temporary = environment.path("TMPDIR").unwrap_or("/tmp".as_ref());
        found.set_default("ENROOT_TEMP_PATH", temporary);
        found.set_default("ENROOT_LIBRARY_PATH", "/usr/lib/enroot");
        found.set_default("ENROOT_SYSCONF_PATH", &self.directory);
        Ok(found)
    }

    /// A yes-or-no setting: the job's, else `preferred` from `pyxis.toml`, else Enroot's.
    pub fn switch(
        &self,
        name: &str,
        job: &Environment,
        preferred: Option<bool>,
    ) -> Result<Option<bool>> {
        if let Some(on) = parse_switch(name, job.get(name))?.or(preferred) {
            return Ok(Some(on));
        }
        // A plain word needs no evaluation of the lines before it.
        let value = match self.values.text(name) {
            None => None,
            Some(word) if word.chars().all(is_literal) => Some(word.into()),
            Some(_) => self.given(job)?.remove(name),
        };
        parse_switch(name, value.as_deref()).context("enroot.conf")
    }

    /// A directory that the site set, evaluated for this user.
    pub fn path(&self, name: &str, job: &Environment) -> Result<Option<PathBuf>> {
        if !self.values.contains(name) {
            return Ok(None);
        }
        let found = if self.exported(job).contains(name) {
            let mut others = job.clone();
            others.remove(name);
            self.given(&others)?
        } else {
            self.given(job)?
        };
        Ok(found.path(name).map(Into::into))
    }

    /// What release 0.1.0 made of a path: it took the last value, and knew few forms.
    pub(crate) fn path_in_first_release(&self, name: &str, job: &Environment) -> Option<PathBuf> {
        let text = self.settings.iter().rfind(|one| one.name == name)?;
        let mut variables: Environment = (job.iter())
            .filter(|(name, _)| name.to_str().is_some_and(|name| text.text.contains(name)))
            .collect();
        if let Some(home) = job.path("HOME") {
            variables.set_default("XDG_CONFIG_HOME", home.join(".config"));
            variables.set_default("XDG_DATA_HOME", home.join(".local/share"));
        }
        let path = PathBuf::from(expand(text.bare_text(), &variables).ok()?);
        path.is_absolute().then_some(path)
    }

    /// The user's own directory, `~/.config/enroot` by default.
    pub fn user_directory(&self, job: &Environment) -> Result<Option<PathBuf>> {
        if let Some(path) = job.path("ENROOT_CONFIG_PATH") {
            return Ok(Some(path.to_owned()));
        }
        Ok(self
            .path("ENROOT_CONFIG_PATH", job)?
            .or_else(|| Some(job.path("XDG_CONFIG_HOME")?.join("enroot")))
            .or_else(|| Some(job.path("HOME")?.join(".config/enroot"))))
    }

    /// The site's files of one kind and then the user's, each in name order.
    pub fn drop_ins(&self, kind: DropIn, job: &Environment) -> Result<Vec<PathBuf>> {
        let mut found = self.all_drop_ins(kind, job)?;
        found.retain(|path| !STOCK_FILES.iter().any(|stock| path.ends_with(stock)));
        Ok(found)
    }

    /// The site's directory of drop-ins.
    pub(crate) fn site_directory(&self, job: &Environment) -> Result<PathBuf> {
        let moved = match self.exported(job).contains("ENROOT_SYSCONF_PATH") {
            true => None,
            false => self.path("ENROOT_SYSCONF_PATH", job)?,
        };
        Ok(moved.unwrap_or_else(|| self.directory.clone()))
    }

    /// As [`Self::drop_ins`], with Enroot's own files.
    pub(crate) fn all_drop_ins(&self, kind: DropIn, job: &Environment) -> Result<Vec<PathBuf>> {
        let (folder, extension) = match kind {
            DropIn::Variables => ("environ.d", "env"),
            DropIn::Mounts => ("mounts.d", "fstab"),
            DropIn::Hooks => ("hooks.d", "sh"),
        };
        let mut found = files(&self.site_directory(job)?.join(folder), extension)?;
        if let Some(own) = self.user_directory(job)? {
            found.extend(files(&own.join(folder), extension)?);
        }
        Ok(found)
    }
}

/// Enroot takes every word but a few for yes, even `off`. That is refused here, not guessed at.
pub(crate) fn parse_switch(name: &str, value: Option<&OsStr>) -> Result<Option<bool>> {
    let word = value.unwrap_or_default().to_ascii_lowercase();
    match word.to_str() {
        Some("t" | "on") => Ok(Some(true)),
        Some("f") => Ok(Some(false)),
        _ => Environment::from_iter(value.map(|value| (name, value))).switch(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(main: &str, extra: &str) -> EnrootSettings {
        let site = tempfile::tempdir().unwrap();
        std::fs::write(site.path().join("enroot.conf"), main).unwrap();
        std::fs::create_dir(site.path().join("enroot.conf.d")).unwrap();
        std::fs::write(site.path().join("enroot.conf.d/1.conf"), extra).unwrap();
        EnrootSettings::load(site.path()).unwrap()
    }

    #[test]
    fn the_first_value_wins_and_both_spellings_read() {
        let main = "\u{feff}ENROOT_REMAP_ROOT \t y # why\r\n#ENROOT_X n\r\nENROOT_MOUNT_HOME=n\r\n\
                    SSL_CERT_FILE /ca.pem\r\nhttp_proxy\r\nno_proxy $UNSET\r\nOTHER 1\r\n";
        let extra = "ENROOT_MOUNT_HOME yes\nhttp_proxy = \"http://p:1\"\nno_proxy a";
        let expected = Environment::from_iter([
            ("ENROOT_MOUNT_HOME", "n"),
            ("ENROOT_REMAP_ROOT", "y"),
            ("SSL_CERT_FILE", "/ca.pem"),
            ("http_proxy", "http://p:1"),
            ("no_proxy", "a"),
        ]);
        let (settings, none) = (load(main, extra), Environment::default());
        assert_eq!(settings.given(&none).unwrap(), expected);
        let mount_home = settings.switch("ENROOT_MOUNT_HOME", &none, None);
        assert_eq!(mount_home.unwrap(), Some(false));
    }

    #[test]
    fn a_value_sees_earlier_keys_and_only_the_command_can_move_a_path() {
        let main = "ENROOT_TEMP_PATH /site\nENROOT_DATA_PATH $ENROOT_TEMP_PATH/data\n\
                    ENROOT_CACHE_PATH $(dirname $ENROOT_DATA_PATH)/cache\nENROOT_MOUNT_HOME n";
        let own = [("ENROOT_TEMP_PATH", "/own"), ("ENROOT_MOUNT_HOME", "y")];
        let (mut settings, own) = (load(main, ""), Environment::from_iter(own));
        for (caller, top) in [(Caller::Job, "/site"), (Caller::Command, "/own")] {
            settings.set_caller(caller);
            let expected = Environment::from_iter([
                ("ENROOT_TEMP_PATH", top.to_owned()),
                ("ENROOT_DATA_PATH", format!("{top}/data")),
                ("ENROOT_CACHE_PATH", format!("{top}/cache")),
                ("ENROOT_MOUNT_HOME", "y".to_owned()),
            ]);
            assert_eq!(settings.given(&own).unwrap(), expected);
        }
    }

    #[test]
    fn a_switch_is_evaluated_and_a_word_of_unclear_meaning_is_refused() {
        let job = Environment::from_iter([("WISH", "F")]);
        let switch = |text: &str| {
            let outcome = load(&format!("ENROOT_X {text}"), "").switch("ENROOT_X", &job, None);
            outcome.map_err(|error| format!("{error:#}"))
        };
        assert_eq!(switch("$WISH"), Ok(Some(false)));
        assert_eq!(switch("$(test -d / && echo True)"), Ok(Some(true)));
        assert_eq!(switch("$UNSET"), Ok(None));
        assert!(switch("off").unwrap_err().contains("ENROOT_X is \"off\""));
        assert!(
            switch("$(echo")
                .unwrap_err()
                .contains("enroot.conf:1: bash cannot")
        );
    }
}
