//! File servers that treat root as another user, as NFS does by default.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::location::{is_on_network, nearest_existing};

/// Whether the caller is root, and cannot make files of root's at `path`.
pub fn applies_to(path: &Path) -> bool {
    let directory = nearest_existing(path);
    let probe = || match tempfile::tempfile_in(directory).and_then(|file| file.metadata()) {
        Ok(made) => made.uid() != 0,
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    };
    rustix::process::geteuid().is_root() && is_on_network(directory) && probe()
}

/// Fails if root cannot own what it makes at `path`. `purpose` says why it must.
pub fn refuse(path: &Path, purpose: &str) -> Result<()> {
    ensure!(
        !applies_to(path),
        "{purpose}, and the file server of {} treats root as another user (root_squash): use a host \
         that it exports to with no_root_squash, or a local disk",
        path.display()
    );
    Ok(())
}

/// What lets users have stores in `directory`, where root cannot make theirs.
pub fn advice(directory: &Path) -> String {
    format!(
        "set `path` under [store] in pyxis.toml to a directory on a local disk, or run \
         `install -d -m 1777` for {} on the file server",
        directory.display()
    )
}

/// Adds the likely cause, if `error` is a file server's refusal to make `path` among the users' `stores`.
pub fn explain(error: anyhow::Error, path: &Path, stores: &Path) -> anyhow::Error {
    let kind = error.root_cause().downcast_ref().map(io::Error::kind);
    let is_refused = kind == Some(ErrorKind::PermissionDenied) && path.starts_with(stores);
    if !is_refused || path.exists() || !is_on_network(nearest_existing(path)) {
        return error;
    }
    anyhow::anyhow!(
        "{error:#}: root cannot make a user's directory on a network file system that is exported \
         with root_squash: {}",
        advice(stores)
    )
}
