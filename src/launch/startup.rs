//! An image's `/etc/rc`: its working directory, its entrypoint, and what its user has added.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::mount::UnmountFlags;

use super::drop_ins::MAX_SETTINGS_FILE;
use super::host_programs::stub_at;
use super::request::StartupMode;
use crate::channel::{memory_file, read_whole};
use crate::environment::{Change, Environment, parse_switch};
use crate::helper::relay::exports::is_shell_state;
use crate::image::RunConfig;
use crate::image::settings_files::{Rc, parse_rc};
use crate::runtime::plan::{Mount, Operation, Source};
use crate::runtime::root::Root;
use crate::sys::process::CommandSetup;

const SHELL: &str = "/bin/sh";
const POSIX_SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"];
const RC: &str = "/etc/rc";
const RC_LOCAL: &str = "/etc/rc.local";
/// In `/etc/rc.local` this ends the script before the entrypoint. Pyxis leaves it in saved images.
const RUN_ARGUMENTS: &str = r#"exec "$@""#;
const RC_LOCAL_OVERRIDE: &str = "/.pyxis/rc.local";
const RC_REPLACEMENT: &str = "/.pyxis/rc";
const PROBE: &str = "/.pyxis/pyxis-probe";
const PROBE_REPORT: &str = "/.pyxis/probe";
pub const DEFAULT_PATH: &str = RunConfig::DEFAULT_PATH;

pub struct Startup {
    rc: Rc,
    mode: StartupMode,
    /// Whether the script does more than `rc` says, so that `shell` must run it.
    needs_shell: bool,
    shell: PathBuf,
    /// The script that runs in place of the image's.
    replacement: Option<Vec<u8>>,
    /// The text that the script gets in place of `/etc/rc.local`.
    rc_local_override: Option<&'static str>,
    login_shell: Option<PathBuf>,
}

/// The directory and the variables that the entrypoint has passed on to the probe.
pub struct ProbeReport {
    pub directory: PathBuf,
    pub changes: Vec<Change>,
}

/// The shell that the container's `SHELL` names, if the image has it and it can run our command
/// line. Otherwise it is bash, which images count on to read `BASH_ENV`, or else `/bin/sh`.
fn users_shell<'a>(root: &Root, container: &'a Environment) -> &'a str {
    let is_posix = |shell: &&str| POSIX_SHELLS.iter().any(|n| Path::new(shell).ends_with(n));
    let named = container.text("SHELL").filter(is_posix);
    let mut shells = named.into_iter().chain(["/bin/bash"]);
    (shells.find(|shell| root.kind(shell).is_some())).unwrap_or(SHELL)
}

impl Startup {
    /// `container` has the job's variables merged with the image's, and `exported` has Enroot's.
    pub fn read(
        root: &Root,
        mode: StartupMode,
        exported: &Environment,
        container: &Environment,
    ) -> Result<Self> {
        let script = root.read(RC, MAX_SETTINGS_FILE)?;
        let rc = script.as_deref().map(parse_rc).unwrap_or_default();
        let with_entrypoint = mode != StartupMode::WithoutEntrypoint;
        let local = match with_entrypoint {
            true => root.read(RC_LOCAL, MAX_SETTINGS_FILE)?.unwrap_or_default(),
            false => Vec::new(),
        };
        let is_leftover = local.trim_ascii() == RUN_ARGUMENTS.as_bytes();
        let has_local = !local.trim_ascii().is_empty() && !is_leftover;
        let has_shell = || root.kind(SHELL).is_some();
        let needs_shell = script.is_some() && (!rc.is_stock || has_local) && has_shell();

        let asked = exported.text("ENROOT_LOGIN_SHELL").unwrap_or_default();
        let shell = users_shell(root, container);
        let login_shell = match parse_switch(asked) {
            Some(on) => on.then_some(shell),
            None => Some(asked).filter(|path| path.starts_with('/')),
        };
        Ok(Self {
            rc,
            mode,
            needs_shell,
            shell: shell.into(),
            replacement: None,
            rc_local_override: match (needs_shell, with_entrypoint) {
                (true, false) => Some(RUN_ARGUMENTS),
                (true, true) if is_leftover => Some(""),
                _ => None,
            },
            login_shell: login_shell
                .filter(|shell| root.kind(shell).is_some())
                .map(Into::into),
        })
    }

    /// Has `script` run in place of the image's, in the home directory. An empty one runs only the command.
    pub fn replace_rc(&mut self, script: Vec<u8>, container: &Environment) {
        let script = match str::from_utf8(&script) {
            Ok(text) => text
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n")
                .into_bytes(),
            Err(_) => script,
        };
        self.rc = Rc {
            workdir: container.path("HOME").map(Into::into),
            ..Rc::default()
        };
        self.needs_shell = !script.trim_ascii().is_empty();
        (self.replacement, self.rc_local_override) = (Some(script), None);
    }

    pub fn workdir(&self) -> PathBuf {
        Path::new("/").join(self.rc.workdir.clone().unwrap_or_default())
    }

    /// The words that run `command`, or the image's own command if `command` is empty.
    pub fn command_line(&self, command: &[OsString]) -> Vec<OsString> {
        let mut words: Vec<OsString> = Vec::new();
        if let Some(shell) = &self.login_shell {
            words.push(shell.into());
            words.extend(["-l", "-c", RUN_ARGUMENTS, "sh"].map(Into::into));
        }
        let start = words.len();
        if self.needs_shell {
            let script = self.replacement.as_ref().map_or(RC, |_| RC_REPLACEMENT);
            words.extend([self.shell.clone().into(), script.into()]);
        } else if self.mode != StartupMode::WithoutEntrypoint {
            words.extend_from_slice(&self.rc.entrypoint);
        }
        words.extend_from_slice(match command {
            [] if !self.needs_shell => &self.rc.command,
            // Enroot's script ends in bash's `exec "$@"`, which skips this word.
            [first, rest @ ..] if first == "--" && words.len() == start => rest,
            given => given,
        });
        if words.len() == start {
            words.push(SHELL.into());
        }
        words
    }

    /// The words that run the probe, a stub that stands in for the user's command and reports its
    /// directory and variables. `None` if no script or entrypoint would run before it.
    fn probe_line(&self) -> Option<Vec<OsString>> {
        let words = self.command_line(&[PROBE.into()]);
        (self.mode != StartupMode::LeftToCaller && words.len() > 1).then_some(words)
    }

    pub fn has_probe(&self) -> bool {
        self.probe_line().is_some()
    }

    /// The files that the probe and the script need in the rootfs.
    pub fn operations(&self) -> Vec<Operation> {
        let file = |path: &str, content: &[u8]| Operation::File {
            path: path.into(),
            content: content.into(),
            mode: 0o644,
        };
        let replacement = self.replacement.iter();
        let mut operations = Vec::from_iter(replacement.map(|script| file(RC_REPLACEMENT, script)));
        if self.has_probe() {
            operations.extend([stub_at(PROBE.as_ref()), file(PROBE_REPORT, b"")]);
        }
        if let Some(content) = self.rc_local_override {
            let mount = Mount::new(Source::Container(RC_LOCAL_OVERRIDE.into()), RC_LOCAL);
            operations.extend([file(RC_LOCAL_OVERRIDE, content.as_bytes()), mount.into()]);
        }
        operations
    }

    /// Runs the script or the entrypoint from inside the container.
    pub fn probe(
        &self,
        mut variables: Environment,
        directory: &Path,
    ) -> Result<Option<ProbeReport>> {
        let Some(words) = self.probe_line() else {
            return Ok(None);
        };
        variables.set_default("PATH", DEFAULT_PATH);
        let (name, log) = (words[0].display(), memory_file("entrypoint")?);
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .env_clear()
            .envs(variables.iter())
            .current_dir(directory);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?);
        let status = command.afresh().dying_with_parent().status();
        let status = status.with_context(|| format!("cannot run the image's entrypoint {name}"))?;

        let report = std::fs::read(PROBE_REPORT)?;
        let mut fields = report.split(|&b| b == 0);
        let directory = fields
            .next()
            .filter(|path| status.success() && !path.is_empty());
        if directory.is_none() || self.mode == (StartupMode::ProbeEntrypoint { show_output: true })
        {
            std::io::stderr().write_all(&read_whole(&log)?)?;
        }
        let Some(directory) = directory else {
            bail!(
                "the image's entrypoint ({name}) ended without running its arguments ({status}): \
                 use --no-container-entrypoint, or mend /etc/rc"
            );
        };
        if self.rc_local_override.is_some() {
            rustix::mount::unmount(RC_LOCAL, UnmountFlags::DETACH)?;
        }
        let mut changes = variables.changes_to(&Environment::from_entries(fields));
        changes.retain(|change| !is_shell_state(change.name()));
        let directory = OsStr::from_bytes(directory).into();
        Ok(Some(ProbeReport { directory, changes }))
    }
}
