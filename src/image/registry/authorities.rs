//! Reads the certificates of authorities from PEM files and from directories of them.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs::UTF_8;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tracing::warn;

use crate::image::regular_file;

/// A distribution's bundle takes about 220 KiB.
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 4096;

pub type Certificates = Vec<CertificateDer<'static>>;

/// Reads the `ca` that the site has set for a registry, which must hold a certificate.
pub fn read_required(path: &Path) -> Result<Certificates> {
    let (name, mut reader) = (path.display(), Reader::default());
    (reader.add(path)).with_context(|| format!("cannot read the site's ca {name}"))?;
    ensure!(
        !reader.certificates.is_empty(),
        "the site's ca {name} holds no certificate in PEM form"
    );
    Ok(reader.certificates)
}

/// Reads those of `paths` that are usable. The limits hold for all of them together.
pub fn read_optional(paths: &[PathBuf]) -> Certificates {
    let mut reader = Reader::default();
    for path in paths {
        match reader.add(path) {
            // A job's variables often name paths that only the login node has.
            Err(error) if is_absent(&error) => {}
            Err(error) => warn!("ignoring certificates in {}: {error}", path.display()),
            Ok(()) => {}
        }
        if reader.check_limits().is_err() {
            break;
        }
    }
    reader.certificates
}

fn is_absent(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}

#[derive(Default)]
struct Reader {
    certificates: Certificates,
    files: usize,
    bytes: usize,
}

impl Reader {
    fn add(&mut self, path: &Path) -> io::Result<()> {
        let Ok(entries) = std::fs::read_dir(path) else {
            let added = self.add_file(path);
            return self.check_limits().and(added);
        };
        for entry in entries {
            let path = entry?.path();
            // A grid site keeps OpenSSL's revocation lists here, whose size would use up the limit.
            if path.extension().is_some_and(|extension| extension == "r0") {
                continue;
            }
            // A directory may also hold subdirectories, dangling links and private keys.
            let _ = self.add_file(&path);
            self.check_limits()?;
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> io::Result<()> {
        self.files += 1;
        let content = regular_file::read(path, MAX_FILE_BYTES).inspect_err(|error| {
            if error.kind() == ErrorKind::FileTooLarge {
                self.bytes += MAX_FILE_BYTES as usize;
            }
        })?;
        self.bytes += content.len();
        let (text, ..) = UTF_8.decode(&content);
        let certificates = CertificateDer::pem_slice_iter(text.as_bytes());
        self.certificates.extend(certificates.flatten());
        Ok(())
    }

    fn check_limits(&self) -> io::Result<()> {
        match self.files <= MAX_FILES && self.bytes <= MAX_TOTAL_BYTES {
            true => Ok(()),
            false => Err(io::Error::other(format!(
                "the certificates exceed the limit of {MAX_FILES} files or {} MiB",
                MAX_TOTAL_BYTES >> 20
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

    #[test]
    fn files_and_directories_are_read_within_limits() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        let zeros = |name: &str, size| File::create(at(name)).unwrap().set_len(size).unwrap();
        for directory in ["mixed", "mixed/below", "many", "heavy"] {
            fs::create_dir(at(directory)).unwrap();
        }
        fs::write(at("mixed/two"), format!("\u{feff}{PEM}{PEM}")).unwrap();
        mkfifoat(CWD, at("mixed/fifo"), Mode::RWXU).unwrap();
        std::os::unix::fs::symlink("/dev/zero", at("mixed/device")).unwrap();
        zeros("mixed/large", MAX_FILE_BYTES + 1);
        (0..5).for_each(|n| zeros(&format!("mixed/{n}.r0"), MAX_FILE_BYTES));
        (0..=MAX_FILES).for_each(|n| zeros(&format!("many/{n}"), 0));
        (0..5).for_each(|n| zeros(&format!("heavy/{n}"), 1 << 30));

        let over = "the certificates exceed the limit of 4096 files or 16 MiB";
        for (name, expected) in [
            ("mixed/two", Ok(2)),
            ("mixed", Ok(2)),
            ("mixed/fifo", Err("it is not a regular file")),
            ("mixed/device", Err("it is not a regular file")),
            ("mixed/large", Err("it is larger than the limit of 4 MiB")),
            ("many", Err(over)),
            ("heavy", Err(over)),
        ] {
            let count = read_required(&at(name)).map(|certificates| certificates.len());
            let count = count.map_err(|error| error.root_cause().to_string());
            assert_eq!(count, expected.map_err(String::from), "{name}");
        }
        for (names, expected) in [
            (
                &["missing", "mixed/fifo", "mixed/large", "mixed/two"][..],
                2,
            ),
            (&["mixed/two", "many", "mixed/two"], 2),
            (&["mixed/two"; 5000], 2 * (MAX_FILES + 1)),
        ] {
            let paths: Vec<_> = names.iter().map(|name| at(name)).collect();
            assert_eq!(read_optional(&paths).len(), expected);
        }
    }
}
