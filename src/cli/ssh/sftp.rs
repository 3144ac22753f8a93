//! Version 3 of SFTP on the container's files, as OpenSSH's clients speak it.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata, ReadDir};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use russh_sftp::protocol::{
    self, Attrs, Data, FileAttributes, Handle, Name, OpenFlags, Packet, Status, StatusCode, Version,
};
use russh_sftp::server::{Handler, StatusReply};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::block_in_place;

use crate::runtime::root::descriptor_path;

/// A rename that replaces its target.
const POSIX_RENAME: &str = "posix-rename@openssh.com";
/// OpenSSH's clients refuse a packet of more than 256 KiB.
const MAX_READ: u32 = 255 << 10;
const NAMES_PER_REPLY: usize = 100;

/// Returns when `input` has ended, and all of its requests have been answered.
pub async fn serve(
    mut input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    // The library drops its stream at the end. The channel must stay open for the exit status.
    let (ours, theirs) = tokio::io::duplex(MAX_READ as usize);
    russh_sftp::server::run(theirs, Files::default()).await;
    let (mut replies, mut requests) = tokio::io::split(ours);
    let asked = async {
        tokio::io::copy(&mut input, &mut requests).await?;
        requests.shutdown().await
    };
    tokio::try_join!(asked, tokio::io::copy(&mut replies, &mut output)).map(drop)
}

#[derive(Default)]
struct Files {
    files: HashMap<String, File>,
    directories: HashMap<String, ReadDir>,
    handles_given: u64,
}

struct Failure(io::Error);

type Reply<T> = Result<T, Failure>;

impl From<Failure> for StatusReply {
    fn from(Failure(error): Failure) -> Self {
        let status_code = match error.kind() {
            ErrorKind::UnexpectedEof => StatusCode::Eof,
            ErrorKind::NotFound | ErrorKind::NotADirectory => StatusCode::NoSuchFile,
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                StatusCode::PermissionDenied
            }
            ErrorKind::Unsupported => StatusCode::OpUnsupported,
            _ => StatusCode::Failure,
        };
        Self {
            status_code,
            error_message: Some(error.to_string()),
            language_tag: None,
        }
    }
}

/// A slow file server must not hold up the connection's other channels.
fn blocking<T>(work: impl FnOnce() -> io::Result<T>) -> Reply<T> {
    block_in_place(work).map_err(Failure)
}

fn status(id: u32, work: impl FnOnce() -> io::Result<()>) -> Reply<Status> {
    blocking(work).map(|()| Status {
        id,
        status_code: StatusCode::Ok,
        error_message: "Success".into(),
        language_tag: String::new(),
    })
}

fn stat(id: u32, work: impl FnOnce() -> io::Result<Metadata>) -> Reply<Attrs> {
    let attrs = attributes(&blocking(work)?);
    Ok(Attrs { id, attrs })
}

fn one_name(id: u32, work: impl FnOnce() -> io::Result<PathBuf>) -> Reply<Name> {
    let files = vec![protocol::File::dummy(blocking(work)?.to_string_lossy())];
    Ok(Name { id, files })
}

fn attributes(found: &Metadata) -> FileAttributes {
    FileAttributes {
        // The library's own would make a socket or a FIFO look like a file.
        permissions: Some(found.mode()),
        ..found.into()
    }
}

/// `OpenOptions` refuses some combinations that the kernel takes, such as creating a file to read it.
fn open_flags(wanted: OpenFlags) -> OFlags {
    let mut flags = match (
        wanted.contains(OpenFlags::READ),
        wanted.contains(OpenFlags::WRITE),
    ) {
        (true, true) => OFlags::RDWR,
        (false, true) => OFlags::WRONLY,
        (_, false) => OFlags::RDONLY,
    };
    flags.set(OFlags::APPEND, wanted.contains(OpenFlags::APPEND));
    flags.set(OFlags::CREATE, wanted.contains(OpenFlags::CREATE));
    flags.set(OFlags::TRUNC, wanted.contains(OpenFlags::TRUNCATE));
    flags.set(OFlags::EXCL, wanted.contains(OpenFlags::EXCLUDE));
    flags | OFlags::CLOEXEC | OFlags::NOCTTY
}

fn describe(entry: io::Result<fs::DirEntry>) -> io::Result<protocol::File> {
    let entry = entry?;
    let known = entry.metadata().map(|found| attributes(&found));
    let mut file = protocol::File::new(
        entry.file_name().to_string_lossy(),
        known.unwrap_or_default(),
    );
    // The library's line for `ls -l` knows only files and directories.
    if file.attrs.file_type().is_symlink() {
        file.longname.replace_range(..1, "l");
    }
    Ok(file)
}

/// The library has replaced the bytes that are not UTF-8, so the file would get another name.
fn new_name(path: &str) -> io::Result<&str> {
    match path.contains(char::REPLACEMENT_CHARACTER) {
        true => Err(io::Error::other("the name is not UTF-8: use tar or rsync")),
        false => Ok(path),
    }
}

/// The container has one owner, so that is left as it is.
fn set_attributes(path: &Path, wanted: &FileAttributes) -> io::Result<()> {
    if let Some(mode) = wanted.permissions {
        fs::set_permissions(path, PermissionsExt::from_mode(mode & 0o7777))?;
    }
    if let Some((accessed, modified)) = wanted.atime.zip(wanted.mtime) {
        let time = |seconds: u32| Timespec {
            tv_sec: seconds.into(),
            tv_nsec: 0,
        };
        let times = Timestamps {
            last_access: time(accessed),
            last_modification: time(modified),
        };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?;
    }
    Ok(())
}

/// Clients also ask about a name that they are about to create.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = Path::new(".").join(path);
    path.canonicalize()
        .or_else(|error| match path.parent().zip(path.file_name()) {
            Some((parent, name)) => Ok(parent.canonicalize()?.join(name)),
            None => Err(error),
        })
}

fn unknown_handle() -> io::Error {
    io::Error::other("the handle is not open")
}

impl Files {
    fn new_handle(&mut self, id: u32) -> Handle {
        self.handles_given += 1;
        let handle = self.handles_given.to_string();
        Handle { id, handle }
    }

    fn file(&self, handle: &str) -> io::Result<&File> {
        self.files.get(handle).ok_or_else(unknown_handle)
    }
}

impl Handler for Files {
    type Error = Failure;

    fn unimplemented(&self) -> Failure {
        Failure(ErrorKind::Unsupported.into())
    }

    async fn init(&mut self, _: u32, _: HashMap<String, String>) -> Reply<Version> {
        Ok(Version {
            extensions: [(POSIX_RENAME.into(), "1".into())].into(),
            ..Version::new()
        })
    }

    async fn open(
        &mut self,
        id: u32,
        path: String,
        flags: OpenFlags,
        wanted: FileAttributes,
    ) -> Reply<Handle> {
        let mode = Mode::from_raw_mode(wanted.permissions.unwrap_or(0o666) & 0o7777);
        let file =
            blocking(|| Ok(rustix::fs::open(new_name(&path)?, open_flags(flags), mode)?))?.into();
        let handle = self.new_handle(id);
        self.files.insert(handle.handle.clone(), file);
        Ok(handle)
    }

    async fn close(&mut self, id: u32, handle: String) -> Reply<Status> {
        status(id, || match self.files.remove(&handle) {
            // A file server may report a failed write only now.
            Some(file) => Ok(nix::unistd::close(file)?),
            None => (self.directories.remove(&handle).map(drop)).ok_or_else(unknown_handle),
        })
    }

    async fn read(&mut self, id: u32, handle: String, offset: u64, length: u32) -> Reply<Data> {
        let mut data = vec![0; length.min(MAX_READ) as usize];
        match blocking(|| self.file(&handle)?.read_at(&mut data, offset))? {
            0 => return Err(Failure(ErrorKind::UnexpectedEof.into())),
            length => data.truncate(length),
        }
        Ok(Data { id, data })
    }

    async fn write(
        &mut self,
        id: u32,
        handle: String,
        offset: u64,
        data: Vec<u8>,
    ) -> Reply<Status> {
        status(id, || self.file(&handle)?.write_all_at(&data, offset))
    }

    async fn stat(&mut self, id: u32, path: String) -> Reply<Attrs> {
        stat(id, || fs::metadata(path))
    }

    async fn lstat(&mut self, id: u32, path: String) -> Reply<Attrs> {
        stat(id, || fs::symlink_metadata(path))
    }

    async fn fstat(&mut self, id: u32, handle: String) -> Reply<Attrs> {
        stat(id, || self.file(&handle)?.metadata())
    }

    async fn setstat(&mut self, id: u32, path: String, wanted: FileAttributes) -> Reply<Status> {
        status(id, || {
            if let Some(size) = wanted.size {
                File::options().write(true).open(&path)?.set_len(size)?;
            }
            set_attributes(path.as_ref(), &wanted)
        })
    }

    async fn fsetstat(&mut self, id: u32, handle: String, wanted: FileAttributes) -> Reply<Status> {
        status(id, || {
            let file = self.file(&handle)?;
            wanted.size.map_or(Ok(()), |size| file.set_len(size))?;
            set_attributes(&descriptor_path(file), &wanted)
        })
    }

    async fn opendir(&mut self, id: u32, path: String) -> Reply<Handle> {
        let directory = blocking(|| fs::read_dir(path))?;
        let handle = self.new_handle(id);
        self.directories.insert(handle.handle.clone(), directory);
        Ok(handle)
    }

    async fn readdir(&mut self, id: u32, handle: String) -> Reply<Name> {
        let files: Vec<_> = blocking(|| {
            let directory = self
                .directories
                .get_mut(&handle)
                .ok_or_else(unknown_handle)?;
            directory.take(NAMES_PER_REPLY).map(describe).collect()
        })?;
        match files.is_empty() {
            true => Err(Failure(ErrorKind::UnexpectedEof.into())),
            false => Ok(Name { id, files }),
        }
    }

    async fn remove(&mut self, id: u32, path: String) -> Reply<Status> {
        status(id, || fs::remove_file(path))
    }

    async fn mkdir(&mut self, id: u32, path: String, wanted: FileAttributes) -> Reply<Status> {
        let mode = wanted.permissions.unwrap_or(0o777) & 0o7777;
        status(id, || DirBuilder::new().mode(mode).create(new_name(&path)?))
    }

    async fn rmdir(&mut self, id: u32, path: String) -> Reply<Status> {
        status(id, || fs::remove_dir(path))
    }

    async fn realpath(&mut self, id: u32, path: String) -> Reply<Name> {
        one_name(id, || real_path(path.as_ref()))
    }

    async fn rename(&mut self, id: u32, old: String, new: String) -> Reply<Status> {
        status(id, || match fs::symlink_metadata(&new) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => fs::rename(old, new_name(&new)?),
        })
    }

    async fn readlink(&mut self, id: u32, path: String) -> Reply<Name> {
        one_name(id, || fs::read_link(path))
    }

    /// OpenSSH, which all clients follow, has the two paths in the other order than the standard.
    async fn symlink(&mut self, id: u32, target: String, path: String) -> Reply<Status> {
        status(id, || std::os::unix::fs::symlink(target, new_name(&path)?))
    }

    async fn extended(&mut self, id: u32, request: String, data: Vec<u8>) -> Reply<Packet> {
        #[derive(Deserialize)]
        struct Paths {
            old: String,
            new: String,
        }
        let paths = russh_sftp::de::from_bytes(&mut data.into()).ok();
        let Some(Paths { old, new }) = paths.filter(|_| request == POSIX_RENAME) else {
            return Err(self.unimplemented());
        };
        status(id, || fs::rename(old, new_name(&new)?)).map(Packet::Status)
    }
}
