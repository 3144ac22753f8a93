//! Where a saved image goes. The old file stays whole until the new one is complete and on disk.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;

const PARTIAL_PREFIX: &str = ".pyxis-partial.";
/// Locks may not reach across machines, so another machine's partial file must be this old.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
const NEW_FILE_MODE: Mode = Mode::from_raw_mode(0o666);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overwrite {
    Replace,
    Refuse,
}

#[derive(Debug)]
pub struct SaveTarget {
    directory: OwnedFd,
    path: PathBuf,
}

impl SaveTarget {
    /// Checks that an image can be saved as `path`, or as the file that it links to.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let path = follow_links(path)?;
            let names_directory = ["/", "/.", "/.."]
                .iter()
                .any(|end| path.as_os_str().as_bytes().ends_with(end.as_bytes()));
            let parent = path.parent().filter(|_| !names_directory);
            let parent = parent.context("it is a directory: name a file in it")?;
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let directory = fs::open(parent, flags, Mode::empty())
                .with_context(|| format!("cannot open the directory {}", parent.display()))?;
            let target = Self { directory, path };
            if let Some(old) = target.old_file()? {
                target.check_replaceable(&old)?;
            }
            Partial::create(&target)?;
            anyhow::Ok(target)
        };
        open().with_context(|| format!("cannot save to {}", path.display()))
    }

    pub fn into_parts(self) -> (OwnedFd, PathBuf) {
        (self.directory, self.path)
    }

    pub fn from_parts(directory: OwnedFd, path: PathBuf) -> Self {
        Self { directory, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fails if there is a file to replace, before any work goes into the new one.
    pub fn check_absent(&self) -> Result<()> {
        let check = |old: Option<Stat>| old.map_or(Ok(()), |_| Err(exists()));
        self.old_file()
            .and_then(check)
            .with_context(|| format!("cannot save to {}", self.path.display()))
    }

    /// Has `write` fill an empty file, which then takes the target's name.
    pub fn publish(
        &self,
        overwrite: Overwrite,
        write: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        let publish = || {
            let old = self.old_file()?;
            ensure!(old.is_none() || overwrite == Overwrite::Replace, exists());
            let partial = Partial::create(self)?;
            if partial.name.is_some() {
                self.remove_abandoned();
            }
            if let Some(old) = old {
                // A private image stays private. Some file systems have no modes to set.
                let _ = fs::fchown(&partial.file, None, Some(fs::Gid::from_raw(old.st_gid)));
                let _ = fs::fchmod(&partial.file, Mode::from_raw_mode(old.st_mode & 0o777));
            }
            write(&partial.file)?;
            partial.file.sync_all()?;
            partial.rename(overwrite)?;
            self.sync_directory()
        };
        publish().with_context(|| format!("cannot save to {}", self.path.display()))
    }

    fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    fn old_file(&self) -> Result<Option<Stat>> {
        let old = match fs::statat(&self.directory, self.name(), AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            other => other?,
        };
        match FileType::from_raw_mode(old.st_mode) {
            FileType::RegularFile => Ok(Some(old)),
            FileType::Directory => bail!("it is a directory: name a file in it"),
            _ => bail!("it is not a regular file"),
        }
    }

    fn check_replaceable(&self, old: &Stat) -> Result<()> {
        let directory = fs::fstat(&self.directory)?;
        let sticky = Mode::from_raw_mode(directory.st_mode).contains(Mode::SVTX);
        let user = rustix::process::geteuid().as_raw();
        ensure!(
            !sticky || [0, old.st_uid, directory.st_uid].contains(&user),
            "it belongs to another user, and its directory lets only the owner replace it"
        );
        Ok(())
    }

    fn open_entry(&self, name: &str, flags: OFlags) -> Result<File, Errno> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
        let mode = if creates {
            NEW_FILE_MODE
        } else {
            Mode::empty()
        };
        fs::openat(&self.directory, name, flags, mode).map(File::from)
    }

    fn sync_directory(&self) -> Result<()> {
        match self.open_entry(".", OFlags::RDONLY).and_then(fs::fsync) {
            // A directory without read permission cannot be opened, and not every file system syncs directories.
            Ok(()) | Err(Errno::ACCESS | Errno::INVAL | Errno::NOTSUP) => Ok(()),
            Err(other) => Err(other.into()),
        }
    }

    /// Removes what killed saves have left. A file that stays does not harm this save.
    fn remove_abandoned(&self) {
        let Ok(entries) = self.open_entry(".", OFlags::RDONLY).and_then(fs::Dir::new) else {
            return;
        };
        let local = local_prefix();
        let is_abandoned = |name: &str| {
            let file = self
                .open_entry(name, OFlags::RDWR | OFlags::NONBLOCK)
                .ok()?;
            let found = file.metadata().ok()?;
            // A writer takes its lock before it writes.
            let unlocked = name.starts_with(&local) && found.len() > 0 && file.try_lock().is_ok();
            let age = found.modified().ok()?.elapsed().unwrap_or_default();
            let ours = found.uid() == rustix::process::geteuid().as_raw();
            Some(ours && (unlocked || age > ABANDONED_AFTER))
        };
        for entry in entries.flatten() {
            let name = entry.file_name().to_string_lossy();
            if name.starts_with(PARTIAL_PREFIX) && is_abandoned(&name) == Some(true) {
                let _ = fs::unlinkat(&self.directory, entry.file_name(), AtFlags::empty());
            }
        }
    }
}

/// A file that is being written. Where the file system allows, it has no name, so that nothing
/// remains of it after SIGKILL.
struct Partial<'a> {
    target: &'a SaveTarget,
    file: File,
    name: Option<String>,
}

impl<'a> Partial<'a> {
    fn create(target: &'a SaveTarget) -> Result<Self> {
        match target.open_entry(".", OFlags::RDWR | OFlags::TMPFILE) {
            Ok(file) if proc_path(&file).exists() => Ok(Self {
                target,
                file,
                name: None,
            }),
            _ => Self::create_named(target),
        }
    }

    fn create_named(target: &'a SaveTarget) -> Result<Self> {
        let name = partial_name()?;
        let file = target.open_entry(&name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL);
        let file = file.context("cannot create a file in its directory")?;
        // Where locks fail, they also fail for a save that looks for abandoned files.
        let _ = file.try_lock();
        let name = Some(name);
        Ok(Self { target, file, name })
    }

    fn rename(mut self, overwrite: Overwrite) -> Result<()> {
        let (directory, new) = (&self.target.directory, self.target.name());
        let name = match &self.name {
            Some(name) => name,
            None => {
                let (from, name) = (proc_path(&self.file), partial_name()?);
                fs::linkat(fs::CWD, from, directory, &name, AtFlags::SYMLINK_FOLLOW)?;
                self.name.insert(name)
            }
        };
        let renamed = match overwrite {
            Overwrite::Replace => fs::renameat(directory, name, directory, new),
            Overwrite::Refuse => {
                match fs::renameat_with(directory, name, directory, new, RenameFlags::NOREPLACE) {
                    // NFS has no such rename.
                    Err(Errno::INVAL | Errno::NOSYS) => {
                        fs::linkat(directory, name, directory, new, AtFlags::empty())
                    }
                    other => other,
                }
            }
        };
        match renamed {
            Err(Errno::EXIST) => Err(exists()),
            other => Ok(other?),
        }
    }
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::unlinkat(&self.target.directory, name, AtFlags::empty());
        }
    }
}

fn exists() -> anyhow::Error {
    anyhow!("the file already exists: remove it, or choose another name")
}

fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn local_prefix() -> String {
    let host = crate::sys::host_name().replace('/', "_");
    format!("{PARTIAL_PREFIX}{host}+")
}

/// Tasks are forked from one process, so a generator's state would repeat among them.
fn partial_name() -> Result<String> {
    let now = std::time::UNIX_EPOCH.elapsed()?.as_nanos();
    let thread = rustix::thread::gettid().as_raw_nonzero();
    Ok(format!("{}{thread}.{now:x}", local_prefix()))
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    ensure!(
        !path.as_os_str().as_bytes().ends_with(b"/."),
        "it is a directory: name a file in it"
    );
    let path = std::path::absolute(path)?;
    if !path.is_symlink() {
        return Ok(path);
    }
    let root = Path::new("/");
    let read_link = |path: &Path| anyhow::Ok(root.join(path).read_link().ok());
    Ok(root.join(crate::symlinks::resolve(&path, read_link)?))
}
