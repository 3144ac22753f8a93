//! Time limits, retries and connections: those of `pyxis.toml`, else Enroot's, else the defaults.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::config::SETTINGS_PATH;
use crate::config::enroot::read;
use crate::config::site::Site;
use crate::environment::Environment;

/// A wait for an answer is not doubled beyond this.
const LONGEST_DOUBLED: Duration = Duration::from_secs(3600);

pub struct Limits {
    pub connect_timeout: TimeLimit,
    pub stall_timeout: TimeLimit,
    pub check_timeout: TimeLimit,
    pub retries: Retries,
    pub layer_retries: Retries,
    /// The most connections for all layers together.
    pub max_connections: Option<NonZeroUsize>,
}

#[derive(Clone, Copy)]
pub struct TimeLimit {
    /// None is no limit.
    pub duration: Option<Duration>,
    setting: Setting,
}

#[derive(Clone, Copy)]
enum Setting {
    Pyxis(&'static str),
    Enroot(&'static str),
}

/// How often in a row a request is made again.
#[derive(Clone, Copy, Default)]
pub struct Retries {
    pub after_faults: u8,
    pub after_silence: u8,
}

impl Limits {
    /// `enroot` holds Enroot's settings in force.
    pub fn new(site: &Site, enroot: &Environment) -> Result<Self> {
        let settings = &site.settings.registries;
        let time_limit = |key, duration, name| {
            anyhow::Ok(match number::<Timeout>(enroot, name)? {
                Some(Timeout(duration)) if !is_set(site, key)? => TimeLimit {
                    duration,
                    setting: Setting::Enroot(name),
                },
                _ => TimeLimit::of_key(key, duration),
            })
        };
        let (connect, stall) = (settings.connect_timeout.0, settings.stall_timeout.0);
        let stall_timeout = time_limit("stall_timeout", stall, "ENROOT_TRANSFER_TIMEOUT")?;
        let mut retries = Retries {
            after_faults: settings.retries,
            after_silence: settings.retries,
        };
        let mut layer_retries = retries;
        if let Some(count) = number::<u64>(enroot, "ENROOT_TRANSFER_RETRIES")?
            && !is_set(site, "retries")?
        {
            let count = count.try_into().unwrap_or(u8::MAX);
            retries = retries.replaced_by(count, stall_timeout);
            // Enroot starts a failed layer a second time, whatever this setting says.
            layer_retries = layer_retries.replaced_by(count.max(1), stall_timeout);
        }
        Ok(Self {
            connect_timeout: time_limit("connect_timeout", connect, "ENROOT_CONNECT_TIMEOUT")?,
            stall_timeout,
            check_timeout: TimeLimit::of_key("check_timeout", settings.check_timeout.0),
            retries,
            layer_retries,
            max_connections: number(enroot, "ENROOT_MAX_CONNECTIONS")?.and_then(NonZeroUsize::new),
        })
    }
}

impl Retries {
    /// Without a time limit of its own Enroot outwaits any silence, so its count is not for that.
    fn replaced_by(self, count: u8, stall_timeout: TimeLimit) -> Self {
        Self {
            after_faults: count,
            after_silence: match stall_timeout.setting {
                Setting::Enroot(_) => count,
                Setting::Pyxis(_) => self.after_silence,
            },
        }
    }
}

impl TimeLimit {
    fn of_key(key: &'static str, duration: Duration) -> Self {
        Self {
            duration: Some(duration),
            setting: Setting::Pyxis(key),
        }
    }

    /// The limit after so many tries that met silence. Enroot's is a maximum, and does not grow.
    pub fn doubled(self, times: u8) -> Self {
        let grow = |first: Duration| match self.setting {
            Setting::Pyxis(_) => (first * (1 << times.min(24))).min(first.max(LONGEST_DOUBLED)),
            Setting::Enroot(_) => first,
        };
        Self {
            duration: self.duration.map(grow),
            ..self
        }
    }
}

/// Continues a sentence such as "no answer".
impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(duration) = self.duration else {
            return f.write_str("in time");
        };
        write!(f, "in {} s; to wait longer, raise ", duration.as_secs_f32())?;
        match self.setting {
            Setting::Pyxis(key) => write!(f, "{key} under [registries] in {SETTINGS_PATH}"),
            Setting::Enroot(name) => f.write_str(name),
        }
    }
}

/// Enroot's seconds, of which 0 is no limit.
struct Timeout(Option<Duration>);

impl FromStr for Timeout {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const YEAR: Duration = Duration::from_secs(365 * 86400);
        let duration = Duration::try_from_secs_f64(text.parse()?)?;
        Ok(Self(Some(duration).filter(|d| !d.is_zero() && *d < YEAR)))
    }
}

fn number<T: FromStr>(enroot: &Environment, name: &str) -> Result<Option<T>> {
    let text = enroot.get(name).unwrap_or_default().to_string_lossy();
    let parse = |text: &str| {
        (text.parse().ok()).with_context(|| {
            format!("{name} is {text:?}: set it to a number from 0 up, in enroot.conf or the shell")
        })
    };
    let text = Some(text.trim()).filter(|text| !text.is_empty());
    text.map(parse).transpose()
}

/// The parsed settings cannot tell a key that the site wrote from its default.
fn is_set(site: &Site, key: &str) -> Result<bool> {
    let file: toml::Table = toml::from_str(&read(&site.paths.settings)?)?;
    Ok((file.get("registries")).is_some_and(|table| table.get(key).is_some()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::site::SitePaths;

    fn limits(toml: &str, enroot: &[(&str, &str)]) -> Result<Limits> {
        let directory = tempfile::tempdir().unwrap();
        let settings = directory.path().join("pyxis.toml");
        std::fs::write(&settings, format!("[registries]\n{toml}")).unwrap();
        let enroot_directory = directory.path().into();
        let site = Site::load(SitePaths {
            settings,
            enroot: enroot_directory,
        })?;
        Limits::new(&site, &enroot.iter().copied().collect())
    }

    #[test]
    fn enroots_settings_rank_between_the_sites_and_the_defaults() {
        let all = |value| {
            ["CONNECT_TIMEOUT", "TRANSFER_TIMEOUT", "TRANSFER_RETRIES"]
                .map(|name| (format!("ENROOT_{name}"), value))
        };
        let defaults = "connect_timeout = 10\nstall_timeout = 30\nretries = 6";
        for (toml, value, seconds, counts) in [
            ("", "", [Some(10), Some(120)], [6, 6, 6]),
            ("", " 45", [Some(45), Some(45)], [45, 45, 45]),
            ("", "0", [None, None], [0, 0, 1]),
            ("", "1000", [Some(1000), Some(1000)], [255, 255, 255]),
            ("stall_timeout = 2000", "0", [None, Some(3600)], [0, 6, 1]),
            (defaults, "0", [Some(10), Some(120)], [6, 6, 6]),
        ] {
            let enroot = all(value);
            let enroot = enroot.each_ref().map(|(name, value)| (&**name, *value));
            let found = limits(toml, &enroot).unwrap();
            let times = [found.connect_timeout, found.stall_timeout.doubled(2)];
            let times = times.map(|limit| limit.duration.map(|d| d.as_secs()));
            let (retries, layers) = (found.retries, found.layer_retries.after_faults);
            let retries = [retries.after_faults, retries.after_silence, layers];
            assert_eq!((times, retries), (seconds, counts), "{toml} {value}");
        }
    }

    #[test]
    fn a_value_that_is_no_number_is_named() {
        for (name, value) in [
            ("ENROOT_CONNECT_TIMEOUT", "-1"),
            ("ENROOT_TRANSFER_TIMEOUT", "5m"),
            ("ENROOT_TRANSFER_RETRIES", "1.5"),
            ("ENROOT_MAX_CONNECTIONS", "many"),
        ] {
            let error = limits("", &[(name, value)]).err().unwrap().to_string();
            assert!(error.starts_with(&format!("{name} is \"{value}\": set")));
        }
    }
}
