//! A set of environment variables, and changes to one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

/// The variables of a job, an image or a process. Neither names nor values need be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(OsString, OsString)>", into = "Vec<(OsString, OsString)>")]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// This process's variables. Inside slurmstepd these are slurmd's, not the job's.
    pub fn of_process() -> Self {
        std::env::vars_os().collect()
    }

    /// Reads `NAME=value` entries, and skips those without a name.
    pub fn from_entries<'a>(entries: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let split = |entry: &'a [u8]| {
            let equals = entry.iter().position(|&b| b == b'=').filter(|&at| at > 0)?;
            let (name, value) = (&entry[..equals], &entry[equals + 1..]);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(value)))
        };
        entries.into_iter().filter_map(split).collect()
    }

    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.get(name.as_ref()).map(OsString::as_os_str)
    }

    /// The value, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str()
    }

    /// The value, if it is an absolute path.
    pub fn path(&self, name: &str) -> Option<&Path> {
        self.get(name).map(Path::new).filter(|p| p.is_absolute())
    }

    /// The value of a yes-or-no variable. An empty one counts as unset.
    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        let Some(value) = self.get(name).filter(|value| !value.is_empty()) else {
            return Ok(None);
        };
        match value.to_str().and_then(parse_switch) {
            Some(on) => Ok(Some(on)),
            None => bail!("{name} is {value:?}: use 1, true, yes or y, or 0, false, no or n"),
        }
    }

    pub fn contains(&self, name: impl AsRef<OsStr>) -> bool {
        self.0.contains_key(name.as_ref())
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    /// Sets a variable unless it has a value.
    pub fn set_default(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.entry(name.into()).or_insert_with(|| value.into());
    }

    pub fn remove(&mut self, name: impl AsRef<OsStr>) -> Option<OsString> {
        self.0.remove(name.as_ref())
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&OsStr) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(n, v)| (n.as_os_str(), v.as_os_str()))
    }

    pub fn apply(&mut self, changes: &[Change]) {
        for change in changes {
            match change {
                Change::Set(name, value) => self.set(name, value),
                Change::Unset(name) => drop(self.remove(name)),
            }
        }
    }

    /// The changes that turn `self` into `target`.
    pub fn changes_to(&self, target: &Self) -> Vec<Change> {
        let removed = self.iter().filter(|(name, _)| !target.contains(name));
        let altered = target.iter().filter(|&(n, v)| self.get(n) != Some(v));
        removed
            .map(|(name, _)| Change::unset(name))
            .chain(altered.map(|(name, value)| Change::set(name, value)))
            .collect()
    }
}

impl<N: Into<OsString>, V: Into<OsString>> Extend<(N, V)> for Environment {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(n, v)| self.set(n, v));
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut environment = Self::default();
        environment.extend(pairs);
        environment
    }
}

impl From<Vec<(OsString, OsString)>> for Environment {
    fn from(pairs: Vec<(OsString, OsString)>) -> Self {
        pairs.into_iter().collect()
    }
}

impl From<Environment> for Vec<(OsString, OsString)> {
    fn from(environment: Environment) -> Self {
        environment.0.into_iter().collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Set(OsString, OsString),
    Unset(OsString),
}

impl Change {
    pub fn name(&self) -> &OsStr {
        let (Self::Set(name, _) | Self::Unset(name)) = self;
        name
    }

    pub fn set(name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        Self::Set(name.into(), value.into())
    }

    pub fn unset(name: impl Into<OsString>) -> Self {
        Self::Unset(name.into())
    }
}

/// Reads the spellings of yes and no that Pyxis and Enroot accept.
pub fn parse_switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "y" => Some(true),
        "0" | "false" | "no" | "n" => Some(false),
        _ => None,
    }
}
