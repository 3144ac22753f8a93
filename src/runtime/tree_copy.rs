//! The operations that copy a small tree of the image to another place, or onto a mount that covers it.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::node::Node;
use super::plan::Operation;
use super::root::{Last, Root};

const MAX_ENTRIES: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Files {
    Copy,
    Skip,
}

/// Copies what is in the directory `from`, parents first. What cannot be read is left out.
pub(super) fn copy_tree(root: &Root, from: &Path, to: &Path, files: Files) -> Vec<Operation> {
    let read = |path: &Path| {
        let place = root.locate(path, Last::Keep).ok()?;
        let is_skipped = files == Files::Skip && place.kind() == Some(FileType::RegularFile);
        (!is_skipped).then(|| Node::read(&place).ok())?
    };
    let mut operations = Vec::new();
    let mut directories: Vec<(PathBuf, PathBuf)> = vec![(from.into(), to.into())];
    while let Some((from, to)) = directories.pop() {
        let limit = MAX_ENTRIES.saturating_sub(operations.len());
        for name in root.list(&from).unwrap_or_default().into_iter().take(limit) {
            let (source, path) = (from.join(&name), to.join(&name));
            operations.push(match read(&source) {
                Some(Node::File { content, mode, .. }) => Operation::File {
                    path,
                    content,
                    mode,
                },
                Some(Node::Symlink { target, .. }) => Operation::Symlink { path, target },
                Some(Node::Directory { mode }) => {
                    directories.push((source, path.clone()));
                    Operation::Directory { path, mode }
                }
                Some(Node::Absent) | None => continue,
            });
        }
    }
    operations
}
