//! Opens and reads the files that a user names, without waiting on a FIFO or opening a device.

use std::fs::{File, FileType, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

/// Fails with `InvalidInput` for anything but a regular file.
pub fn open(path: &Path) -> io::Result<File> {
    open_if(path, FileType::is_file)
}

/// Reads a regular file of at most `limit` bytes, which is a whole number of MiB. `/dev/null` is
/// the usual way to name no file, so it reads as empty.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_if(path, limit, FileType::is_file)
}

/// Like [`read`], but also reads a pipe. It fails with `WouldBlock` if the pipe still has a writer.
pub fn read_file_or_pipe(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_if(path, limit, |kind| kind.is_file() || kind.is_fifo())
}

fn open_if(path: &Path, is_allowed: fn(&FileType) -> bool) -> io::Result<File> {
    let check = |metadata: Metadata| match is_allowed(&metadata.file_type()) {
        true => Ok(()),
        false => Err(io::Error::new(
            ErrorKind::InvalidInput,
            "it is not a regular file",
        )),
    };
    check(path.metadata()?)?;
    // The flags and the second check cover a path that has been replaced since the first.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    check(file.metadata()?)?;
    Ok(file)
}

fn read_if(path: &Path, limit: u64, is_allowed: fn(&FileType) -> bool) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if path != Path::new("/dev/null") {
        let file = open_if(path, is_allowed)?;
        file.take(limit + 1).read_to_end(&mut content)?;
    }
    if content.len() as u64 > limit {
        let message = format!("it is larger than the limit of {} MiB", limit >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    #[test]
    fn only_a_regular_file_within_the_limit_is_read() {
        let directory = tempfile::tempdir().unwrap();
        let at = |name| directory.path().join(name);
        for (name, size) in [("full", 1 << 20), ("over", (1 << 20) + 1)] {
            File::create(at(name)).unwrap().set_len(size).unwrap();
        }
        mkfifoat(CWD, at("fifo"), Mode::RWXU).unwrap();
        std::os::unix::fs::symlink("full", at("link")).unwrap();
        for (name, expected) in [
            ("full", Ok(1 << 20)),
            ("link", Ok(1 << 20)),
            ("/dev/null", Ok(0)),
            ("over", Err(ErrorKind::FileTooLarge)),
            ("fifo", Err(ErrorKind::InvalidInput)),
            ("/dev/zero", Err(ErrorKind::InvalidInput)),
            (".", Err(ErrorKind::InvalidInput)),
            ("missing", Err(ErrorKind::NotFound)),
        ] {
            let length = read(&at(name), 1 << 20).map(|content| content.len());
            assert_eq!(length.map_err(|error| error.kind()), expected, "{name}");
        }
    }
}
