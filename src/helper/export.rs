//! Writes a container's files as an image, and makes sure that none has gone missing meanwhile.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::channel::Fd;
use crate::config::save::WriteOptions;
use crate::environment::Environment;
use crate::progress::display::{Style, show};
use crate::runtime::namespaces::enter_user;
use crate::runtime::node::Node;
use crate::runtime::root::Root;
use crate::runtime::undo_log::UndoLog;
use crate::runtime::user_namespace;
use crate::squashfs::Changed;
use crate::store::container::{Container, ImageFile, Lower};
use crate::store::{Edit, Layer, Snapshot, count_names};

#[derive(Debug, thiserror::Error)]
#[error("files of the container have been deleted from the store, as by a cleaner or an epilog")]
pub struct ContainerLost;

pub struct Export<'a> {
    pub container: &'a Container,
    /// Whether no step runs in the container, so that none of its files may vanish.
    pub is_idle: bool,
    pub lower: &'a Lower,
    pub options: WriteOptions,
    pub source_date_epoch: Option<i64>,
    pub style: Style,
}

/// Moves this process, which must have one thread, into a user namespace: there it can read the
/// user's files whatever their modes. An undumpable process must be `given` one.
pub fn gain_access(given: Option<&Fd>) {
    if !rustix::process::geteuid().is_root() {
        // Where that is refused, most containers can be read all the same.
        let _ = match given {
            Some(given) => enter_user(given),
            None => user_namespace::enter_new(false).map(drop),
        };
    }
}

impl Export<'_> {
    /// Fills `file`, which will become `path`. Call [`gain_access`] first.
    pub fn write(&self, file: &File, path: &Path) -> Result<()> {
        self.container.warn_if_cleaned();
        let own_files = self.check_whole(0)?;
        let write = || {
            let mut layers = self.lower.snapshot_layers()?;
            layers.push(Layer::Directory(self.container.files()));
            let edits = without_additions(&self.container.undo_log(), &self.container.files())?;
            let snapshot = Snapshot { layers, edits };
            show(
                &format!("saving {}", path.display()),
                self.style,
                |progress| {
                    snapshot.write_and_sum(file, self.options, self.source_date_epoch, progress)
                },
            )
        };
        // The writer skips a file that has vanished, since a running container may delete any.
        let written = write();
        self.check_whole(own_files).and(written).map(drop)
    }

    /// The same, but takes over the blocks of `original`, which the base was unpacked from, so that they
    /// need not be compressed again. If that file changes or vanishes meanwhile, the base stands in.
    pub fn write_reusing(
        &self,
        original: Option<ImageFile>,
        mut file: &File,
        path: &Path,
    ) -> Result<()> {
        if let Some(original) = original {
            let lower = &Lower::File(original.clone());
            match (Export { lower, ..*self }).write(file, path) {
                Err(error) if error.is::<Changed>() || original.file().is_err() => {}
                outcome => return outcome,
            }
            file.set_len(0)?;
            file.rewind()?;
        }
        self.write(file, path)
    }

    fn check_whole(&self, expected: u64) -> Result<u64> {
        let count = count_own_files(self.container, self.is_idle, expected)?;
        self.lower.check_whole().map(|()| count)
    }
}

/// Returns how many files of its own an idle container has, which must be at least `expected`.
pub(super) fn count_own_files(container: &Container, is_idle: bool, expected: u64) -> Result<u64> {
    let files = container.files();
    let count = is_idle.then(|| count_names(&files)).transpose();
    ensure!(container.exists() && files.is_dir(), ContainerLost);
    let count = count?.unwrap_or_default();
    ensure!(count >= expected, ContainerLost);
    Ok(count)
}

/// The edits that take out what starts have put among a container's files.
pub fn without_additions(undo_log: &Path, files: &Path) -> Result<Vec<(PathBuf, Edit)>> {
    let root = Root::open(files)?;
    let edit = |(path, original): (PathBuf, Node)| {
        let edit = match original {
            Node::Absent if root.is_directory(&path) => Edit::OmitIfEmpty,
            Node::Absent => Edit::Omit,
            Node::Directory { .. } => return None,
            Node::File {
                content,
                mode,
                modified,
            } => Edit::Replace {
                content,
                mode,
                mtime: modified.seconds,
            },
            Node::Symlink { target, modified } => Edit::Symlink {
                target,
                mtime: modified.seconds,
            },
        };
        Some((path, edit))
    };
    let originals = UndoLog::open(undo_log)?.originals(&root)?;
    Ok(originals.into_iter().filter_map(edit).collect())
}

pub fn source_date_epoch(variables: &Environment) -> Result<Option<i64>> {
    let text = variables
        .text("SOURCE_DATE_EPOCH")
        .filter(|text| !text.is_empty());
    let seconds = text.map(str::parse).transpose();
    seconds.context("SOURCE_DATE_EPOCH must be a number of seconds")
}
