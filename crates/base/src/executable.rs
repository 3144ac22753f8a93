//! The `pyxis` program, which every helper runs.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};

use crate::channel::Fd;

/// The argument of `pyxis helper`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helper {
    Pull,
    Resolve,
    Unpack,
    Copy,
    CopyFile,
    FinishCopy,
    Background,
    Keeper,
    Reserve,
    Serve,
    CheckPush,
    Save,
    Cleanup,
    EndJob,
    Prune,
}

const NAMES: [(&str, Helper); 15] = [
    ("pull", Helper::Pull),
    ("resolve", Helper::Resolve),
    ("unpack", Helper::Unpack),
    ("copy", Helper::Copy),
    ("copy-file", Helper::CopyFile),
    ("finish-copy", Helper::FinishCopy),
    ("background", Helper::Background),
    ("keeper", Helper::Keeper),
    ("reserve", Helper::Reserve),
    ("serve", Helper::Serve),
    ("check-push", Helper::CheckPush),
    ("save", Helper::Save),
    ("cleanup", Helper::Cleanup),
    ("end-job", Helper::EndJob),
    ("prune", Helper::Prune),
];

impl Helper {
    pub fn name(self) -> &'static str {
        let found = NAMES.iter().find(|(_, helper)| *helper == self);
        found.expect("every helper has a name").0
    }
}

impl std::str::FromStr for Helper {
    type Err = anyhow::Error;

    fn from_str(word: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(name, _)| *name == word);
        Ok(found
            .context("the plugin is of another release than this program: install both together")?
            .1)
    }
}

/// The program is held open, so an upgrade during a step changes nothing for that step.
#[derive(Clone)]
pub struct Executable(Fd);

static OPENED_EARLY: OnceLock<Executable> = OnceLock::new();

impl Executable {
    pub fn this() -> Result<Self> {
        Self::open(Path::new("/proc/self/exe")).context("cannot open this program")
    }

    /// Opens the program for [`Self::for_plugin`], before another plugin changes this process's root.
    /// If it is missing, that looks again and reports it.
    pub fn open_early() {
        let _ = Self::for_plugin().map(|found| OPENED_EARLY.set(found));
    }

    pub fn for_plugin() -> Result<Self> {
        match OPENED_EARLY.get() {
            Some(found) => Ok(found.clone()),
            None => Self::for_library(crate::sys::own_path().as_deref()),
        }
    }

    /// Looks beside the plugin, under the plugin's prefix, and where packages put it.
    pub fn for_library(library: Option<&Path>) -> Result<Self> {
        let library = library.and_then(|path| path.canonicalize().ok());
        let mut places: Vec<PathBuf> = Vec::new();
        if let Some(directory) = library.as_deref().and_then(Path::parent) {
            places.push(directory.to_owned());
            let is_lib = |path: &&Path| path.ends_with("lib") || path.ends_with("lib64");
            let prefix = directory.ancestors().find(is_lib).and_then(Path::parent);
            places.extend(prefix.map(|prefix| prefix.join("bin")));
        }
        places.extend(["/usr/local/bin", "/usr/bin"].map(PathBuf::from));
        let mut files = places.iter().map(|place| place.join("pyxis"));
        match files.find(|file| file.is_file()) {
            Some(file) => Self::open(&file).with_context(|| format!("cannot open {file:?}")),
            None => {
                bail!("the program `pyxis` is in none of {places:?}: install it with the plugin")
            }
        }
    }

    fn open(path: &Path) -> std::io::Result<Self> {
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(path)?;
        Ok(Self(Fd::new(file)))
    }

    /// A helper with no variables, which reads its request from its standard input.
    pub fn command(&self, helper: Helper, input: impl Into<OwnedFd>) -> Command {
        let mut command = Command::new(format!("/proc/self/fd/{}", self.as_fd().as_raw_fd()));
        command.arg0("pyxis").args(["helper", helper.name()]);
        command.env_clear().current_dir("/");
        command.stdin(input.into()).stdout(Stdio::null());
        command
    }
}

impl AsFd for Executable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
