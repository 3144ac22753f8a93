//! Writing large files into an image before its tree is known, as while its layers are downloaded.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::Result;

use super::contents::{Contents, Placement};
use super::data;
use super::output::Output;
use crate::progress::Progress;
use crate::squashfs::codec::Codec;
use crate::squashfs::tree::{Attributes, Kind, Origin, Source, Step, Tree};

/// The few files of this size hold most of a large image's bytes. None of them has a fragment.
pub(crate) const EARLY_FILE_BYTES: u64 = 4 << 20;
/// Each stays open.
pub(crate) const MAX_EARLY_FILES: usize = 256;
/// More would add to the download's memory, and only a download that no network slows could use them.
const THREADS: usize = 4;

/// The files by device and inode number. They are open, so no other file can get that number.
#[derive(Default)]
pub(super) struct EarlyFiles(HashMap<(u64, u64), (Arc<File>, Placement)>);

impl EarlyFiles {
    /// The file must not change any more.
    pub fn add(&mut self, file: File, codec: Codec, output: &mut Output) -> Result<()> {
        let (found, file, mut tree) = (file.metadata()?, Arc::new(file), Tree::new());
        let (size, origin) = (found.len(), Origin::Open(file.clone()));
        let id = tree.add(Attributes::new(0, 0), Kind::File { size, origin });
        (tree.entries_mut(Tree::ROOT)).insert(OsStr::new("a large file").into(), id);
        let mut contents = Contents::of(&tree);
        let work = (codec, THREADS);
        data::compress(&tree, work, output, &mut contents, &Progress::default())?;
        let placement = std::mem::take(&mut contents.placements[id]);
        self.0.insert((found.dev(), found.ino()), (file, placement));
        Ok(())
    }

    /// Enters in `contents` those that `tree` has. The blocks of the others stay unused.
    pub fn place(
        mut self,
        tree: &Tree,
        contents: &mut Contents,
        progress: &Progress,
    ) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        tree.walk(|step, path, id| {
            if let (Step::First, Kind::File { size, origin }) = (step, &tree[id].kind)
                && *size >= EARLY_FILE_BYTES
                && let Some(Source::Disk(file)) = origin.open(path)?
                && let found = file.metadata()?
                && let Some((_, placement)) = self.0.remove(&(found.dev(), found.ino()))
            {
                contents.placements[id] = placement;
                progress.advance(*size);
            }
            Ok(())
        })
    }
}
