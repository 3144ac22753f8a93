//! The items of a plan, and how `PYXIS_DEBUG` prints them.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::config::fstab::FstabEntry;
use crate::config::mount::MountSpec;
use crate::runtime::accounts::AccountEntries;
use crate::runtime::plan::{Mount, Operation, Source};

/// One operation of a start. All paths but those of programs and mount sources are the container's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SetupOp {
    Basic(Operation),
    /// An operation that the container can do without.
    Attempt(Operation),
    /// A mount whose source is recorded, so that the relay can translate paths under it.
    HostMount(Operation),
    /// As `HostMount`. A step that joins also restores it, if it is under `/dev`.
    UserMount(Operation),
    /// As `UserMount`, for a line of an fstab file.
    Fstab(FstabEntry),
    /// As `UserMount`, for the content of the SquashFS file that is the mount's source.
    DataImage(Mount),
    AddAccounts(AccountEntries),
    /// Creates a persistent home from `/etc/skel`, unless the path exists or cannot be created.
    CreateHome(PathBuf),
    /// Opens the mount on a path, if the path exists, before a later mount covers it.
    SaveMount(PathBuf),
    /// Binds a saved mount on its path again.
    RestoreMount(PathBuf),
    /// Restores those of the mounts that were saved, unless the path of one of them exists.
    RestoreIfAllMissing(Vec<PathBuf>),
    /// Writes a stub that runs the host's `program`, and makes `link` lead to it.
    Command {
        program: PathBuf,
        stub: PathBuf,
        link: Option<PathBuf>,
    },
    /// Writes a stub that runs the host's `program` at most `runs` times, and binds it on the
    /// program's own path.
    Prolog {
        program: PathBuf,
        stub: PathBuf,
        runs: u32,
    },
    /// Takes the first candidate that exists as the working directory, or else creates `fallback`.
    FindWorkdir {
        candidates: Vec<PathBuf>,
        fallback: PathBuf,
    },
    /// Makes the root mount read-only, and leaves the mounts on it as they are.
    RemountReadOnly,
}

impl SetupOp {
    /// The operation for a mount as it was written. `home` is what `~` stands for.
    pub fn from_spec(spec: &MountSpec, home: Option<&Path>) -> Result<Self> {
        Ok(match Operation::from_spec(spec, home)? {
            Operation::Mount(mount) if spec.is_data_image() => Self::DataImage(mount),
            operation => Self::UserMount(operation),
        })
    }

    fn user_mount(&self) -> Option<&Mount> {
        match self {
            Self::UserMount(Operation::Mount(mount)) | Self::DataImage(mount) => Some(mount),
            _ => None,
        }
    }

    /// The host's path that a user's mount shows.
    pub(super) fn host_source(&self) -> Option<&Path> {
        match &self.user_mount()?.source {
            Source::Host(path) => Some(path),
            Source::Container(_) | Source::New { .. } => None,
        }
    }

    /// Where a user's mount goes.
    pub fn target(&self) -> Option<&Path> {
        Some(&self.user_mount()?.target)
    }
}

impl fmt::Display for SetupOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |paths: &[PathBuf]| {
            Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(", ")
        };
        match self {
            Self::Basic(operation) | Self::HostMount(operation) | Self::UserMount(operation) => {
                operation.fmt(f)
            }
            Self::Fstab(entry) => entry.fmt(f),
            Self::DataImage(Mount { source, target, .. }) => {
                write!(f, "mount the content of {source} on {}", target.display())
            }
            Self::Attempt(operation) => write!(f, "try to {operation}"),
            Self::AddAccounts(entries) => {
                let lines = [&*entries.lines, &entries.fallbacks].concat();
                write!(f, "add {} to {}", lines.join(" and "), entries.path)
            }
            Self::CreateHome(path) => write!(f, "make the home {} if missing", path.display()),
            Self::SaveMount(path) => write!(f, "save the mount {}", path.display()),
            Self::RestoreMount(path) => write!(f, "restore the mount {}", path.display()),
            Self::RestoreIfAllMissing(paths) => {
                write!(f, "restore the mounts {} if all are missing", list(paths))
            }
            Self::Command {
                program,
                stub,
                link,
            } => {
                let path = link.as_ref().unwrap_or(stub).display();
                write!(f, "relay {path} to the host's {}", program.display())
            }
            Self::Prolog { program, .. } => {
                write!(f, "relay the prolog {} to the host", program.display())
            }
            Self::FindWorkdir {
                candidates,
                fallback,
            } => {
                write!(f, "make the working directory {}", fallback.display())?;
                match candidates.is_empty() {
                    true => Ok(()),
                    false => write!(f, " unless one of these exists: {}", list(candidates)),
                }
            }
            Self::RemountReadOnly => f.write_str("remount / read-only"),
        }
    }
}
