//! Links a store with containers and a store with their images, where those are two.
//!
//! Each has a symlink to the other. Eviction follows them to the containers that need an image, and a
//! container follows them to an image in a cache that is no longer the caller's. A user's usual
//! directory also links to each store that their jobs have had in its place.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::disk::{MAX_NAMES, make_private_directory, readable_names_in, remove_where};
use super::image_id::hashed_name;
use super::location::is_store;
use crate::config::store::days;

const LINKS: &str = "links";

pub(super) fn join(one: &Path, other: &Path) -> io::Result<()> {
    add(one, other)?;
    add(other, one)
}

pub(super) fn add(from: &Path, to: &Path) -> io::Result<()> {
    let directory = from.join(LINKS);
    make_private_directory(&directory)?;
    match symlink(to, directory.join(hashed_name(&[&to.to_string_lossy()]))) {
        Err(e) if e.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// The stores that `store` has been used with. Some may have been deleted.
pub(super) fn of(store: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let directory = store.join(LINKS);
    let names = readable_names_in(&directory).take(MAX_NAMES);
    names.flat_map(move |name| fs::read_link(directory.join(name)))
}

/// A site may give each job a data path of its own.
pub(super) fn remove_dead(store: &Path) {
    let directory = store.join(LINKS);
    remove_where(&directory, |name, age| {
        age > days(1) && !is_store(&directory.join(name))
    });
}
