//! The operations that set up a container's rootfs, as plain data.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, MountPropagationFlags};

pub use crate::config::mount::FileSystem;
use crate::config::mount::{MountSource, MountSpec};

/// A tmpfs in every container for files that belong to one step, such as the GPU driver.
/// A step that joins a running container gets a new, empty one.
pub const STEP_DIRECTORY: &str = "/.pyxis";

/// One change to the rootfs. Operations are applied in order, before `pivot_root`.
///
/// A `target` or `path` is resolved inside the root, whatever links the image has, and missing
/// parents are made. What an operation adds to the container's own files is left out of a saved
/// image, and what it replaces is restored there. A file that is a mount point is not replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Mounts something on `target`, which is created as a file or a directory to match.
    Mount(Mount),
    /// Unmounts whatever is on `target`.
    Detach { target: PathBuf },
    /// Makes a directory unless it exists.
    Directory { path: PathBuf, mode: u32 },
    /// Makes a symbolic link, in place of any file or link at `path`.
    Symlink { path: PathBuf, target: PathBuf },
    /// Writes a file, in place of any file or link at `path`.
    File {
        path: PathBuf,
        content: Vec<u8>,
        mode: u32,
    },
}

impl Operation {
    /// The operation for a mount as it was written. `home` is what `~` stands for.
    pub fn from_spec(spec: &MountSpec, home: Option<&Path>) -> Result<Self> {
        let target = spec.target.clone().unwrap_or_default();
        let mount = match &spec.source {
            MountSource::Detach => return Ok(Self::Detach { target }),
            MountSource::New(kind) => Mount::file_system(*kind, target, &spec.options.join(",")),
            MountSource::Path(path) => {
                let source: PathBuf = match path.strip_prefix("~") {
                    Ok(rest) => home
                        .with_context(|| format!("cannot mount {path:?}: HOME is not set"))?
                        .join(rest)
                        .components()
                        .collect(),
                    Err(_) => path.clone(),
                };
                Mount::bind(&source, spec.target.as_ref().unwrap_or(&source))
            }
        };
        Ok(Self::Mount(Mount {
            flags: spec.flags,
            propagation: spec.propagation,
            optional: spec.optional,
            ..mount
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub source: Source,
    pub target: PathBuf,
    pub flags: MountFlags,
    pub propagation: Option<MountPropagationFlags>,
    /// Whether the container starts without this mount if it cannot be made with all of its flags.
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A path on the host, with the mounts under it.
    Host(PathBuf),
    /// A path inside the root.
    Container(PathBuf),
    /// A new file system.
    New { kind: FileSystem, options: String },
}

impl Mount {
    pub fn new(source: Source, target: impl Into<PathBuf>) -> Self {
        Self {
            source,
            target: target.into(),
            flags: MountFlags::empty(),
            propagation: None,
            optional: false,
        }
    }

    pub fn bind(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self::new(Source::Host(source.into()), target)
    }

    /// Binds a host path at the same path. A device node needs no more than this.
    pub fn mirror(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::bind(path.clone(), path)
    }

    pub fn file_system(kind: FileSystem, target: impl Into<PathBuf>, options: &str) -> Self {
        let options = options.to_owned();
        Self::new(Source::New { kind, options }, target)
    }

    pub fn with(mut self, flags: MountFlags) -> Self {
        self.flags |= flags;
        self
    }

    pub fn read_only(self) -> Self {
        self.with(MountFlags::RDONLY)
    }

    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }
}

impl From<Mount> for Operation {
    fn from(mount: Mount) -> Self {
        Self::Mount(mount)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mount(mount) => {
                write!(f, "mount {} on {}", mount.source, mount.target.display())?;
                match mount.flags.contains(MountFlags::RDONLY) {
                    true => f.write_str(", read-only"),
                    false => Ok(()),
                }
            }
            Self::Detach { target } => write!(f, "unmount {}", target.display()),
            Self::Directory { path, .. } => write!(f, "make the directory {}", path.display()),
            Self::File { path, .. } => write!(f, "write {}", path.display()),
            Self::Symlink { path, target } => {
                write!(f, "link {} to {}", path.display(), target.display())
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(path) => write!(f, "{}", path.display()),
            Self::Container(path) => write!(f, "the container's {}", path.display()),
            Self::New { kind, .. } => f.write_str(kind.name()),
        }
    }
}
