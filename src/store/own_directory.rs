//! Finds a user's directory, or the site's, in a directory where all users can write.
//!
//! Any user can take another's name there, and only root can undo that. So the rightful owner
//! falls back on `NAME+1`, `NAME+2` and so on.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pyxis_base::directories::FALLBACK_MARK;

use super::disk::readable_names_in;

/// The path in `parent` that `uid` has for `name`, or else the one to create.
pub(super) fn own_directory(parent: &Path, name: &str, uid: u32) -> PathBuf {
    let owner = |path: &Path| fs::symlink_metadata(path).ok().map(|found| found.uid());
    let usual = parent.join(name);
    let is_open = || fs::metadata(parent).is_ok_and(|found| found.mode() & 0o022 != 0);
    if owner(&usual) == Some(uid) || !is_open() {
        return usual;
    }
    // Whoever took the usual name may have given it up since.
    let prefix = format!("{name}{FALLBACK_MARK}");
    let fallbacks = readable_names_in(parent).filter(|other| other.starts_with(&prefix));
    let fallbacks = fallbacks.map(|other| parent.join(other));
    if let Some(found) = fallbacks.filter(|path| owner(path) == Some(uid)).min() {
        return found;
    }
    let further = (1u64..).map(|number| parent.join(format!("{prefix}{number}")));
    let mut candidates = std::iter::once(usual.clone()).chain(further);
    let is_available = |path: &PathBuf| owner(path).is_none_or(|owner| owner == uid);
    candidates.find(is_available).unwrap_or(usual)
}
