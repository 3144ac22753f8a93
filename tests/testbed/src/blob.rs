//! Content with its digest.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ring::digest::{Context, SHA256};
use serde_json::{Value, json};

/// What a registry stores. A test may change `digest` or `size` to make them lie.
#[derive(Clone)]
pub struct Blob {
    /// `sha256:...`
    pub digest: String,
    pub size: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Memory(Arc<[u8]>),
    File(PathBuf),
}

impl Blob {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self {
            digest: copy_and_digest(&bytes[..], io::sink()),
            size: bytes.len() as u64,
            content: Content::Memory(bytes.into()),
        }
    }

    pub(crate) fn in_file(path: PathBuf, digest: String) -> Self {
        let size = fs::metadata(&path).unwrap().len();
        Self {
            digest,
            size,
            content: Content::File(path),
        }
    }

    /// The digest without `sha256:`.
    pub fn hex(&self) -> &str {
        self.digest.trim_start_matches("sha256:")
    }

    pub fn bytes(&self) -> Vec<u8> {
        match &self.content {
            Content::Memory(bytes) => bytes.to_vec(),
            Content::File(path) => fs::read(path).unwrap(),
        }
    }

    /// Puts the content at `path`, which may then be a link to a fixture: replace it, never edit it.
    pub fn write_to(&self, path: &Path) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let temporary = tempfile::Builder::new().make_in(path.parent().unwrap(), |temporary| {
            match &self.content {
                Content::Memory(bytes) => fs::write(temporary, bytes),
                Content::File(file) => {
                    fs::hard_link(file, temporary).or_else(|_| fs::copy(file, temporary).map(drop))
                }
            }
        });
        temporary.unwrap().persist(path).unwrap();
    }

    pub fn descriptor(&self, media_type: &str) -> Value {
        json!({ "mediaType": media_type, "digest": self.digest, "size": self.size })
    }
}

pub(crate) fn copy_and_digest(mut from: impl Read, mut to: impl Write) -> String {
    let mut hash = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 17];
    while let length @ 1.. = from.read(&mut buffer).unwrap() {
        hash.update(&buffer[..length]);
        to.write_all(&buffer[..length]).unwrap();
    }
    let hex: String = hash
        .finish()
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("sha256:{hex}")
}
