//! An overlay's upper directory as a layer must have it, with marker files for what it deletes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing::warn;

use super::edit::{self, Edit};
use super::files::{Files, Status};
use super::scan::Scanner;
use crate::image::layer::{OPAQUE_MARKER, marked_by, marker_of};
use crate::squashfs::tree::{Attributes, Kind, Node, NodeId, Origin, Step, Tree, shown};

/// What `upper` changes in `base`, once `edits` have been made. Returns `None` if that is nothing.
pub fn changes(upper: &Path, edits: &[(PathBuf, Edit)], base: &Files) -> Result<Option<Tree>> {
    let (mut tree, mut scanner) = (Tree::new(), Scanner::default());
    scanner.add(&mut tree, upper)?;
    edit::apply(&mut tree, edits)?;
    omit_marker_names(&mut tree)?;

    let edited = edits
        .iter()
        .filter_map(|(path, _)| path.strip_prefix("/").ok());
    let hiding = BTreeSet::from_iter(scanner.hiding.iter().map(PathBuf::as_path));
    // An overlay also marks directories that hide nothing.
    for &path in hiding.union(&edited.clone().collect()) {
        let Some(below) = base.find(path)? else {
            continue;
        };
        match tree.find(path) {
            None => {
                if let Some((parent, name)) = parent_and_name(&tree, path) {
                    add_marker(&mut tree, parent, &marker_of(name));
                }
            }
            Some(id) if hiding.contains(path) && below.kind.is_dir() && is_directory(&tree[id]) => {
                add_marker(&mut tree, id, OPAQUE_MARKER.as_ref());
            }
            Some(_) => {}
        }
    }

    // What an edit has restored is no change, and neither are the directories that led only to it.
    let restored = BTreeSet::from_iter(edited.flat_map(Path::ancestors));
    for path in restored.into_iter().rev() {
        let is_shown = !path.ancestors().any(|above| hiding.contains(above));
        if let Some((id, (parent, name))) = tree.find(path).zip(parent_and_name(&tree, path))
            && is_shown
            && base
                .find(path)?
                .is_some_and(|below| is_same(&tree[id], &below))
        {
            tree.entries_mut(parent).remove(name);
        }
    }
    Ok((!tree.entries_mut(Tree::ROOT).is_empty()).then_some(tree))
}

fn is_directory(node: &Node) -> bool {
    node.kind.file_type().is_dir()
}

fn parent_and_name<'a>(tree: &Tree, path: &'a Path) -> Option<(NodeId, &'a OsStr)> {
    let parent = tree
        .find(path.parent()?)
        .filter(|&id| is_directory(&tree[id]))?;
    Some((parent, path.file_name()?))
}

fn add_marker(tree: &mut Tree, directory: NodeId, name: &OsStr) {
    let origin = Origin::Memory([].into());
    let marker = tree.add(Attributes::new(0o644, 0), Kind::File { size: 0, origin });
    tree.entries_mut(directory).insert(name.into(), marker);
}

/// The undo log restores a file's time, which any change of the user's would have moved.
fn is_same(node: &Node, below: &Status) -> bool {
    let Attributes {
        mode,
        mtime,
        xattrs,
    } = &node.attributes;
    let size = match &node.kind {
        Kind::Directory(entries) => {
            return entries.is_empty()
                && xattrs.is_none()
                && below.kind.is_dir()
                && below.mode == *mode;
        }
        Kind::File {
            size,
            origin: Origin::Memory(_),
        } => *size,
        Kind::Symlink(target) => target.len() as u64,
        _ => return false,
    };
    let own = Status {
        kind: node.kind.file_type(),
        mode: *mode,
        size,
        mtime: mtime.tv_sec,
    };
    own == *below
}

/// In a layer, a file of such a name would delete another.
fn omit_marker_names(tree: &mut Tree) -> Result<()> {
    let mut found = Vec::new();
    tree.walk(|step, path, _| {
        if step != Step::Leave && path.file_name().and_then(marked_by).is_some() {
            found.push(path.to_owned());
        }
        Ok(())
    })?;
    for path in found {
        if let Some((parent, name)) = parent_and_name(tree, &path) {
            let path = shown(&path);
            warn!(
                "leaving out {}: no name in a layer can start with .wh.",
                path.display()
            );
            tree.entries_mut(parent).remove(name);
        }
    }
    Ok(())
}
