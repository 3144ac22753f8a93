//! Changes to the merged layers, which take out what a start has put into a container.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::Errno;

use crate::squashfs::tree::{Attributes, Kind, NodeId, Origin, Tree};
use crate::symlinks::{self, Found};

/// Links among a path's directories are followed within the container, and its last name is not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Omit,
    /// Omits an empty file, or a directory that is empty after all other edits.
    OmitIfEmpty,
    /// Makes missing directories, as does `Symlink`.
    Replace {
        content: Vec<u8>,
        mode: u32,
        mtime: i64,
    },
    Symlink {
        target: PathBuf,
        mtime: i64,
    },
}

pub(super) fn apply(tree: &mut Tree, edits: &[(PathBuf, Edit)]) -> Result<()> {
    let mut if_empty = Vec::new();
    for (path, edit) in edits {
        let (attributes, kind) = match edit {
            Edit::Omit => {
                if let Some((directories, name)) = locate(tree, path, None) {
                    tree.entries_mut(last(&directories)).remove(name);
                }
                continue;
            }
            Edit::OmitIfEmpty => {
                if_empty.extend(locate(tree, path, None));
                continue;
            }
            Edit::Replace {
                content,
                mode,
                mtime,
            } => {
                let (size, origin) = (content.len() as u64, Origin::Memory(content[..].into()));
                (Attributes::new(*mode, *mtime), Kind::File { size, origin })
            }
            Edit::Symlink { target, mtime } => {
                (Attributes::new(0o777, *mtime), Kind::Symlink(target.into()))
            }
        };
        let (directories, name) = locate(tree, path, Some(attributes.mtime.tv_sec))
            .with_context(|| format!("cannot make {}: no directory leads to it", path.display()))?;
        let id = tree.add(attributes, kind);
        tree.entries_mut(last(&directories)).insert(name.into(), id);
    }

    if_empty.sort_by_key(|(directories, _)| Reverse(directories.len()));
    for (directories, name) in if_empty {
        let is_empty = |id| match &tree[id].kind {
            Kind::Directory(entries) => entries.is_empty(),
            Kind::File { size, .. } => *size == 0,
            Kind::Symlink(_) | Kind::Special { .. } => false,
        };
        if tree.child(last(&directories), name).is_some_and(is_empty) {
            tree.entries_mut(last(&directories)).remove(name);
        }
    }
    Ok(())
}

fn last(directories: &[NodeId]) -> NodeId {
    directories.last().copied().unwrap_or(Tree::ROOT)
}

/// The directories below the root that lead to `path`, and its last name. Given a time, this
/// makes those that are missing.
fn locate<'a>(
    tree: &mut Tree,
    path: &'a Path,
    make_at: Option<i64>,
) -> Option<(Vec<NodeId>, &'a OsStr)> {
    let resolved = symlinks::walk(path.parent()?, |lookup| {
        let parent = lookup.parent.copied().unwrap_or(Tree::ROOT);
        let Some(id) = tree.child(parent, lookup.name) else {
            let attributes = Attributes::new(0o755, make_at.ok_or(Errno::NOENT)?);
            let id = tree.subdirectory(parent, lookup.name);
            tree[id].attributes = attributes;
            return Ok(Found::Node(id));
        };
        match &tree[id].kind {
            Kind::Directory(_) => Ok(Found::Node(id)),
            Kind::Symlink(target) => Ok(Found::Link(target.into())),
            _ => Err(std::io::Error::from(Errno::NOTDIR)),
        }
    });
    Some((resolved.ok()?.nodes, path.file_name()?))
}
