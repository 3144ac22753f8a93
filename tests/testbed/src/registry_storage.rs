//! The files that a `docker-registry` serves.

use std::path::{Path, PathBuf};

use crate::{Blob, Manifest, Pushable};

pub(crate) struct Storage(PathBuf);

impl Storage {
    /// `directory` is the server's `rootdirectory`.
    pub fn under(directory: &Path) -> Self {
        Self(directory.join("docker/registry/v2"))
    }

    /// Gives `image` the name `REPOSITORY[:TAG]`, and returns its digest.
    pub fn push(&self, name: &str, image: &impl Pushable) -> String {
        let (repository, tag) = name.split_once(':').unwrap_or((name, "latest"));
        let repository = self.0.join("repositories").join(repository);
        let manifest = image.manifest();
        self.store(&repository, &manifest);
        link(
            &repository.join("_manifests/tags").join(tag).join("current"),
            &manifest.blob,
        );
        manifest.blob.digest
    }

    fn store(&self, repository: &Path, manifest: &Manifest) {
        for child in &manifest.children {
            self.store(repository, child);
        }
        let blobs = manifest.blobs.iter().map(|blob| (blob, "_layers"));
        for (blob, kind) in blobs.chain([(&manifest.blob, "_manifests/revisions")]) {
            if !self.blob_path(blob).exists() {
                blob.write_to(&self.blob_path(blob));
            }
            link(&repository.join(kind).join("sha256").join(blob.hex()), blob);
        }
    }

    pub fn blob_path(&self, blob: &Blob) -> PathBuf {
        let hex = blob.hex();
        self.0
            .join("blobs/sha256")
            .join(&hex[..2])
            .join(hex)
            .join("data")
    }
}

fn link(directory: &Path, blob: &Blob) {
    Blob::new(blob.digest.as_str()).write_to(&directory.join("link"));
}
