//! How a layer's directory records what the layer deletes.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Mode, Stat, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub const WHITEOUT_PREFIX: &str = ".wh.";
pub const OPAQUE_MARKER: &str = ".wh..wh..opq";
const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhiteoutFormat {
    /// Devices numbered 0:0 and `user.overlay.opaque`, as an overlay with `userxattr` reads them.
    Overlay,
    /// Files named `.wh.*`, as in the archive. Any file system can hold them.
    Markers,
}

impl WhiteoutFormat {
    /// Finds the format that an empty directory's file system can hold. It leaves the directory
    /// as it was.
    pub fn probe(directory: &Path) -> io::Result<Self> {
        let directory = File::open(directory)?;
        let (directory, name) = (directory.as_fd(), OsStr::new("probe"));
        let attempt = || {
            Self::Overlay.make_whiteout(directory, name)?;
            fs::unlinkat(directory, name, AtFlags::empty())?;
            Self::Overlay.make_opaque(directory)?;
            fs::fremovexattr(directory, OPAQUE_ATTRIBUTE)
        };
        match attempt() {
            Ok(()) => Ok(Self::Overlay),
            Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP | Errno::NOSYS | Errno::INVAL) => {
                Ok(Self::Markers)
            }
            Err(other) => Err(other.into()),
        }
    }

    pub(super) fn make_whiteout(self, directory: BorrowedFd, name: &OsStr) -> Result<(), Errno> {
        match self {
            Self::Overlay => fs::mknodat(directory, name, FileType::CharacterDevice, Mode::RUSR, 0),
            Self::Markers => make_marker(directory, &marker_of(name)),
        }
    }

    pub(super) fn make_opaque(self, directory: BorrowedFd) -> Result<(), Errno> {
        match self {
            Self::Overlay => fs::fsetxattr(directory, OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty()),
            Self::Markers => make_marker(directory, OPAQUE_MARKER.as_ref()),
        }
    }

    pub(super) fn is_opaque(self, directory: &Path) -> bool {
        match self {
            Self::Overlay => fs::lgetxattr(directory, OPAQUE_ATTRIBUTE, &mut [0; 1]) == Ok(1),
            Self::Markers => directory.join(OPAQUE_MARKER).exists(),
        }
    }
}

fn make_marker(directory: BorrowedFd, name: &OsStr) -> Result<(), Errno> {
    fs::mknodat(directory, name, FileType::RegularFile, Mode::RUSR, 0)
}

pub fn marker_of(name: &OsStr) -> OsString {
    OsString::from_iter([WHITEOUT_PREFIX.as_ref(), name])
}

/// The name that a marker file deletes.
pub fn marked_by(name: &OsStr) -> Option<&OsStr> {
    let rest = name.as_bytes().strip_prefix(WHITEOUT_PREFIX.as_bytes());
    rest.map(OsStr::from_bytes)
}

/// Layers hold no devices but whiteouts.
pub fn is_whiteout(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice
}
