//! A file, directory or symbolic link of a container, held in memory.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::root::Place;

/// The files that a start replaces are small: account lists, the loader's cache.
pub(crate) const MAX_FILE_SIZE: i64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl Time {
    fn modified(stat: &Stat) -> Self {
        Self {
            seconds: stat.st_mtime,
            nanoseconds: stat.st_mtime_nsec as u32,
        }
    }

    fn set_on(self, directory: BorrowedFd, name: &OsStr) -> io::Result<()> {
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let times = Timestamps {
            last_access: time(0, UTIME_OMIT),
            last_modification: time(self.seconds, self.nanoseconds.into()),
        };
        Ok(fs::utimensat(
            directory,
            name,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    Absent,
    Directory {
        mode: u32,
    },
    File {
        /// The undo log stores this apart, as plain bytes.
        #[serde(skip)]
        content: Vec<u8>,
        mode: u32,
        modified: Time,
    },
    Symlink {
        #[serde(with = "crate::bytes_as_text")]
        target: PathBuf,
        modified: Time,
    },
}

impl Node {
    pub fn read(place: &Place) -> io::Result<Self> {
        let Some(stat) = place.found else {
            return Ok(Self::Absent);
        };
        let (mode, modified) = (stat.st_mode & 0o7777, Time::modified(&stat));
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Ok(Self::Directory { mode }),
            FileType::Symlink => {
                let target = fs::readlinkat(&place.directory, &place.name, Vec::new())?;
                let target = OsString::from_vec(target.into_bytes()).into();
                Ok(Self::Symlink { target, modified })
            }
            FileType::RegularFile if stat.st_size > MAX_FILE_SIZE => Err(Errno::FBIG.into()),
            FileType::RegularFile => {
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let file = fs::openat(&place.directory, &place.name, flags, Mode::empty())?;
                // The file may have grown since its size was checked.
                let mut content = Vec::with_capacity(stat.st_size as usize + 1);
                let mut file = File::from(file).take(MAX_FILE_SIZE as u64 + 1);
                if file.read_to_end(&mut content)? as i64 > MAX_FILE_SIZE {
                    return Err(Errno::FBIG.into());
                }
                Ok(Self::File {
                    content,
                    mode,
                    modified,
                })
            }
            _ => Err(io::Error::other("it is a device, a socket or a FIFO")),
        }
    }

    /// Puts this node at a place whose parent exists. A file or a link replaces another atomically,
    /// since a running container may be reading it.
    pub fn put(&self, place: &Place) -> io::Result<()> {
        let (directory, name) = (place.directory.as_fd(), place.name.as_os_str());
        match (self, place.kind()) {
            (Self::Absent, None) | (Self::Directory { .. }, Some(FileType::Directory)) => Ok(()),
            (Self::Absent, Some(FileType::Directory)) => {
                Ok(fs::unlinkat(directory, name, AtFlags::REMOVEDIR)?)
            }
            (Self::Absent, Some(_)) => Ok(fs::unlinkat(directory, name, AtFlags::empty())?),
            (_, None) => self.create(directory, name),
            (_, Some(_)) => {
                let staged = OsStr::new(".pyxis-draft");
                let _ = fs::unlinkat(directory, staged, AtFlags::empty());
                self.create(directory, staged)
                    .and_then(|()| Ok(fs::renameat(directory, staged, directory, name)?))
                    .inspect_err(|_| _ = fs::unlinkat(directory, staged, AtFlags::empty()))
            }
        }
    }

    /// As [`Node::put`], but a new empty file, such as a mount point, does not get its time set.
    pub fn put_untimed(&self, place: &Place) -> io::Result<()> {
        match self {
            Self::File { content, mode, .. } if content.is_empty() && place.found.is_none() => {
                let (kind, mode) = (FileType::RegularFile, Mode::from_raw_mode(*mode));
                Ok(fs::mknodat(&place.directory, &place.name, kind, mode, 0)?)
            }
            _ => self.put(place),
        }
    }

    /// As [`Node::put`], and restores the parent's time, so that a saved image shows no change there.
    pub fn put_keeping_parent_time(&self, place: &Place) -> io::Result<()> {
        let parent = Time::modified(&fs::fstat(&place.directory)?);
        self.put(place)?;
        let _ = parent.set_on(place.directory.as_fd(), OsStr::new("."));
        Ok(())
    }

    fn create(&self, directory: BorrowedFd, name: &OsStr) -> io::Result<()> {
        match self {
            Self::Absent => Ok(()),
            Self::Directory { mode } => {
                let exact = Mode::from_raw_mode(*mode);
                fs::mkdirat(directory, name, exact)?;
                // The umask has taken some of the other bits, and `mkdir` ignores the rest.
                if mode & !0o1755 != 0 {
                    fs::chmodat(directory, name, exact, AtFlags::empty())?;
                }
                Ok(())
            }
            Self::Symlink { target, modified } => {
                fs::symlinkat(target, directory, name)?;
                modified.set_on(directory, name)
            }
            Self::File {
                content,
                mode,
                modified,
            } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mode = Mode::from_raw_mode(*mode);
                let mut file = File::from(fs::openat(directory, name, flags, mode)?);
                file.write_all(content)?;
                fs::fchmod(&file, mode)?;
                // NFS writes on close, which would move the time.
                drop(file);
                modified.set_on(directory, name)
            }
        }
    }
}
