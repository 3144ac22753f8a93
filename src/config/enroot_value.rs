//! What bash makes of one value of enroot.conf, which Enroot passes to `eval echo` under `set -u`.
//!
//! Starting bash takes longer than starting a container. So the forms that nearly all sites write
//! are filled in here, and bash gets each value that has any other.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pyxis_base::channel::memory_file;
use pyxis_base::enroot_conf::is_literal;
use pyxis_base::sys::{CommandSetup, HelperSetup};
use serde::{Deserialize, Serialize};

use super::expand::output_of;
use crate::environment::Environment;
use crate::sys::programs::are_programs_forbidden;

const TIME_LIMIT: Duration = Duration::from_secs(15);
const MAX_VALUE_BYTES: u64 = 64 << 10;
/// As under Pyxis, a job's `PATH` does not choose the site's programs.
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// bash gives these a value of its own, as it does those that start with `BASH`.
const BASH_VARIABLES: &str = "_ COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID GROUPS HISTCMD \
    HOSTTYPE IFS LINENO MACHTYPE OLDPWD OPTERR OPTIND OSTYPE PATH PIPESTATUS PPID PS4 PWD RANDOM SECONDS \
    SHELL SHELLOPTS SHLVL SRANDOM TERM";

/// Whose variables the files are evaluated with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Caller {
    #[default]
    Job,
    /// The inspection, which works outside the job's cgroups. No variable may make it run the user's code.
    OutsideJob,
    Command,
}

/// What becomes of a line.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Value(OsString),
    /// The evaluation has failed for this reason, which leaves the key unset.
    Failed(String),
    /// An earlier line or a variable has given the key a value.
    Outranked,
    /// Enroot skips a line with this name.
    NoKey,
}

pub(super) fn is_key(name: &str) -> bool {
    let prefixes = ["ENROOT_", "NVIDIA_", "MELLANOX_", "SSL_CERT_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix)) || name.ends_with("_proxy")
}

/// The variables that a value can refer to.
pub(super) struct Scope<'a> {
    /// The keys that have a value so far. Those in `environment` do not count.
    pub settings: &'a Environment,
    pub environment: &'a Environment,
    pub caller: Caller,
}

enum Stop {
    Unset(String),
    NeedsBash,
}

impl Scope<'_> {
    pub fn evaluate(&self, text: &str) -> Result<Outcome> {
        match self.fill_in(text) {
            Ok(value) => Ok(Outcome::Value(value.into())),
            Err(Stop::Unset(name)) => Ok(Outcome::Failed(format!("{name}: unbound variable"))),
            Err(Stop::NeedsBash) => self.ask_bash(text),
        }
    }

    fn fill_in(&self, text: &str) -> Result<String, Stop> {
        let (mut value, mut rest) = (String::new(), text);
        let mut is_quoted = false;
        while let Some(c) = rest.chars().next() {
            rest = &rest[c.len_utf8()..];
            match c {
                '"' if !rest.starts_with('"') => is_quoted = !is_quoted,
                '$' => value += &self.substitute(&mut rest)?,
                ' ' | '\t' if !is_quoted => {
                    rest = rest.trim_start_matches([' ', '\t']);
                    if rest.starts_with('#') {
                        break;
                    }
                    value.push(' ');
                }
                c if is_literal(c) => value.push(c),
                _ => return Err(Stop::NeedsBash),
            }
        }
        let first = value.split(' ').next().and_then(|w| w.strip_prefix('-'));
        let is_for_echo = first.is_some_and(|flags| flags.chars().all(|c| "neE".contains(c)));
        match is_quoted || is_for_echo {
            true => Err(Stop::NeedsBash),
            false => Ok(value),
        }
    }

    /// Consumes what follows a `$`. The result is one word that bash would neither split nor glob.
    fn substitute(&self, rest: &mut &str) -> Result<String, Stop> {
        let enclosed = |open, close| rest.strip_prefix(open)?.split_once(close);
        let (value, after) = if let Some((command, after)) = enclosed('(', ')') {
            (self.output_of(command).ok_or(Stop::NeedsBash)?, after)
        } else if let Some((inner, after)) = enclosed('{', '}') {
            let value = match inner.split_once(":-") {
                None => self.variable(inner)?,
                Some((_, default)) if !default.chars().all(is_literal) => {
                    return Err(Stop::NeedsBash);
                }
                Some((name, default)) => match self.variable(name) {
                    Err(Stop::Unset(_)) => default.into(),
                    other => other?,
                },
            };
            (value, after)
        } else {
            let (name, after) = rest.split_at(rest.find(|c| !is_in_name(c)).unwrap_or(rest.len()));
            (self.variable(name)?, after)
        };
        *rest = after;
        match !value.is_empty() && value.chars().all(is_literal) {
            true => Ok(value),
            false => Err(Stop::NeedsBash),
        }
    }

    fn output_of(&self, command: &str) -> Option<String> {
        if command != "nproc" {
            return output_of(command).ok();
        }
        // nproc prefers these to the count of the processors.
        let limits = ["OMP_NUM_THREADS", "OMP_THREAD_LIMIT"];
        let cpus = rustix::thread::sched_getaffinity(None).ok()?;
        (!limits.iter().any(|name| self.environment.contains(name)))
            .then(|| cpus.count().to_string())
    }

    fn variable(&self, name: &str) -> Result<String, Stop> {
        let is_name = name.chars().all(is_in_name) && name.starts_with(|c: char| !c.is_numeric());
        if !is_name || name.starts_with("BASH") || BASH_VARIABLES.split(' ').any(|own| own == name)
        {
            return Err(Stop::NeedsBash);
        }
        let variables = if is_key(name) {
            self.settings
        } else {
            self.environment
        };
        match (name, variables.get(name)) {
            ("UID", None) => Ok(rustix::process::getuid().as_raw().to_string()),
            ("HOSTNAME", None) => Ok(crate::sys::host_name()),
            (_, None) => Err(Stop::Unset(name.into())),
            (_, Some(value)) => value.to_str().map(Into::into).ok_or(Stop::NeedsBash),
        }
    }

    fn ask_bash(&self, text: &str) -> Result<Outcome> {
        ensure!(
            !are_programs_forbidden(),
            "only a job can have bash evaluate this"
        );
        let (output, errors) = (memory_file("value")?, memory_file("errors")?);
        let mut bash = Command::new("/bin/bash");
        // With -p, bash takes no functions, options or start-up file from the environment.
        bash.args(["-p", "-u", "-c", r#"eval echo "$1""#, "bash", text]);
        let passed = self.environment.iter();
        let passed = passed.filter(|(name, _)| self.passes(name, text));
        bash.env_clear().env("PATH", SYSTEM_PATH).envs(passed);
        bash.envs(self.settings.iter()).stdin(Stdio::null());
        bash.stdout(output.try_clone()?).stderr(errors.try_clone()?);
        bash.afresh().dying_with_parent().ending_after(TIME_LIMIT);
        let status = bash.status().context("this value needs /bin/bash")?;
        let errors = content(errors)?;
        let errors = errors.to_string_lossy();
        let cause = errors.lines().next().unwrap_or_default();
        let cause = cause.split_once("line 1: ").map_or(cause, |(_, rest)| rest);
        match status.code() {
            Some(0) => Ok(Outcome::Value(content(output)?)),
            Some(2) => bail!("bash cannot read the value: {cause}"),
            Some(_) => Ok(Outcome::Failed(cause.into())),
            None => bail!(
                "bash was stopped ({status}): a value may take {} s",
                TIME_LIMIT.as_secs()
            ),
        }
    }

    /// Whether bash gets this variable of the caller's for the value `text`.
    fn passes(&self, name: &OsStr, text: &str) -> bool {
        let Some(name) = name.to_str().filter(|name| !is_key(name)) else {
            return false;
        };
        let chooses_code = name == "PATH" || name.starts_with("LD_") || name.starts_with("BASH");
        let is_needed = || {
            ["HOME", "USER", "LOGNAME"].contains(&name)
                || text.split(|c| !is_in_name(c)).any(|word| word == name)
        };
        match self.caller {
            Caller::Command => true,
            Caller::Job => !chooses_code,
            Caller::OutsideJob => !chooses_code && is_needed(),
        }
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// What a program has written to `file`, without the newlines at its end.
fn content(mut file: File) -> Result<OsString> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_VALUE_BYTES).read_to_end(&mut bytes)?;
    while bytes.pop_if(|byte| *byte == b'\n').is_some() {}
    Ok(OsString::from_vec(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_scope<T>(caller: Caller, work: impl FnOnce(Scope) -> T) -> T {
        let environment = Environment::from_iter([
            ("HOME", "/home/a"),
            ("EMPTY", ""),
            ("SPACED", "a  b"),
            ("ENROOT_TEMP_PATH", "/ignored"),
            ("BASH_ENV", "/home/a/code"),
            ("PYTHONPATH", "/home/a"),
        ]);
        work(Scope {
            settings: &Environment::from_iter([("ENROOT_DATA_PATH", "/data")]),
            environment: &environment,
            caller,
        })
    }

    #[test]
    fn the_usual_forms_need_no_bash_and_mean_what_they_do_there() {
        for text in [
            "",
            "/tmp/enroot-data-${UID}",
            "/raid/user-$(id -u)/group-$(id -g)/$(id -un)",
            "\"$HOME/.cache\"/$HOSTNAME-$(hostname -s) \t # why",
            "${TMPDIR:-/tmp}/${HOME:-/no}",
            "$ENROOT_DATA_PATH/cache",
            "$ENROOT_TEMP_PATH",
            "-noI   -noD\t-b 1M",
            "$(nproc)",
            "${XDG_RUNTIME_DIR}/enroot",
            "http://proxy:3128,10.0.0.0/8",
        ] {
            with_scope(Caller::Job, |scope| {
                assert!(
                    !matches!(scope.fill_in(text), Err(Stop::NeedsBash)),
                    "{text}"
                );
                let of_bash = scope.ask_bash(text).unwrap();
                assert_eq!(scope.evaluate(text).unwrap(), of_bash, "{text}");
            });
        }
    }

    #[test]
    fn bash_evaluates_all_other_forms() {
        for (text, expected) in [
            ("~/enroot", "/home/a/enroot"),
            ("'$HOME' \"a  b\" $SPACED", "$HOME a  b a b"),
            ("${HOME##*/}-$((2 * 3))-`echo x`", "a-6-x"),
            ("${EMPTY:-$HOME}$EMPTY${EMPTY-no}", "/home/a"),
            ("$(test -d /no/such && echo /raid || echo /tmp)/e", "/tmp/e"),
            ("/a$(no-such-program)", "/a"),
            ("-e skipped", "skipped"),
            ("a#b", "a#b"),
        ] {
            let value = with_scope(Caller::Job, |scope| scope.evaluate(text).unwrap());
            assert_eq!(value, Outcome::Value(expected.into()), "{text}");
        }
    }

    #[test]
    fn a_job_cannot_make_the_sites_programs_run_its_code() {
        for (caller, expected) in [
            (Caller::Command, "BASH_ENV HOME PYTHONPATH"),
            (Caller::Job, "HOME PYTHONPATH"),
            (Caller::OutsideJob, "HOME"),
        ] {
            let text = "$(env | grep /home/a | cut -d= -f1 | sort)";
            let value = with_scope(caller, |scope| scope.evaluate(text).unwrap());
            assert_eq!(value, Outcome::Value(expected.into()), "{caller:?}");
        }
    }
}
