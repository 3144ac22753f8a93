//! Image layers.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use flate2::write::GzEncoder;

use crate::blob::{Blob, copy_and_digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Plain,
}

#[derive(Clone)]
pub struct Layer {
    pub blob: Blob,
    /// The digest of the archive before compression.
    pub diff_id: String,
    pub compression: Compression,
}

impl Layer {
    pub fn from_tar(tar: &[u8], compression: Compression) -> Self {
        let mut bytes = Vec::new();
        let diff_id = compress(tar, compression, &mut bytes);
        Self {
            blob: Blob::new(bytes),
            diff_id,
            compression,
        }
    }

    /// Held in memory. For a large tree see [`crate::fixtures::layer`].
    pub fn from_directory(directory: &Path, compression: Compression) -> Self {
        let mut bytes = Vec::new();
        let diff_id = archive(directory, compression, &mut bytes);
        Self {
            blob: Blob::new(bytes),
            diff_id,
            compression,
        }
    }
}

/// Writes `directory` as a layer, and returns its diff id.
pub(crate) fn archive(directory: &Path, compression: Compression, to: impl Write) -> String {
    let mut tar = Command::new("tar")
        .args(["--create", "--sort=name", "--numeric-owner", "."])
        .current_dir(directory)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let diff_id = compress(tar.stdout.take().unwrap(), compression, to);
    assert!(tar.wait().unwrap().success(), "tar failed in {directory:?}");
    diff_id
}

fn compress(tar: impl Read, compression: Compression, to: impl Write) -> String {
    match compression {
        Compression::Plain => copy_and_digest(tar, to),
        Compression::Gzip => {
            let mut encoder = GzEncoder::new(to, flate2::Compression::default());
            let diff_id = copy_and_digest(tar, &mut encoder);
            encoder.finish().unwrap();
            diff_id
        }
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(to, 0).unwrap();
            let diff_id = copy_and_digest(tar, &mut encoder);
            encoder.finish().unwrap();
            diff_id
        }
    }
}
