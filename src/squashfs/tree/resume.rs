//! Writing a tree into a directory in order, so that another process can go on where this one stops.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crc32fast::Hasher;
use rustix::fs::{self, AtFlags, Mode, OFlags};

use super::extract::{Extraction, apply, at, changed, exists_is_fine, name};
use super::{Kind, NodeId, Source, Step, Tree};
use crate::progress::Progress;
use crate::sys::writeback::start_writeback;

/// A checkpoint follows each piece of a file.
const PIECE: u64 = 1 << 20;

/// Says that all entries before a regular file are written, and that file up to `offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// The file's place among the tree's entries, from 1 on.
    pub entry: u64,
    pub inode: u64,
    pub offset: u64,
    /// The CRC-32 of the file's bytes before `offset`.
    pub checksum: u32,
}

impl Tree {
    /// As [`Tree::extract`], on this thread alone. It goes on from `start`, and tells `reached` of
    /// each later checkpoint. Returns how many names the directory should then have below it.
    pub fn extract_from(
        &self,
        directory: &Path,
        start: Checkpoint,
        mut reached: impl FnMut(Checkpoint) -> Result<()>,
    ) -> Result<u64> {
        let progress = Progress::default();
        let extraction = Extraction::new(self, directory, &progress)?;
        let (mut buffer, mut entry) = (vec![0; PIECE as usize], 0);
        self.walk(|step, path, id| {
            if id == Self::ROOT || step == Step::Leave || self.is_device(id) {
                return Ok(());
            }
            entry += 1;
            let parent = || at(path, || extraction.parent(path));
            match (step, &self[id].kind) {
                _ if entry < start.entry => Ok(()),
                (Step::Enter, _) => at(path, || {
                    exists_is_fine(fs::mkdirat(parent()?, name(path), Mode::RWXU))
                }),
                (Step::First, Kind::File { size, origin }) => {
                    let from = Some(start).filter(|start| start.entry == entry);
                    let target = at(path, || open(&parent()?, path, from.is_some()))?;
                    let copy = FileCopy {
                        source: &origin.open(path)?.with_context(|| changed(path))?,
                        target: &target,
                        path,
                        size: *size,
                    };
                    let first = Checkpoint {
                        entry,
                        inode: target.metadata()?.ino(),
                        ..Checkpoint::default()
                    };
                    copy.run(from.unwrap_or(first), &mut buffer, &mut reached)?;
                    at(path, || apply(&self[id].attributes, &target))
                }
                (Step::First, _) => replace_special(&extraction, &parent()?, path, id),
                (Step::Link | Step::Leave, _) => Ok(()),
            }
        })?;
        extraction.finish_tree(&self.count_names()?).map(|()| entry)
    }
}

/// Opens the file at `path` as a checkpoint has left it, or else a new one in its place.
fn open(parent: &File, path: &Path, is_begun: bool) -> Result<File> {
    let (name, mode) = (name(path), Mode::RUSR | Mode::WUSR);
    let mut flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    if is_begun {
        fs::chmodat(parent, name, mode, AtFlags::empty())?;
    } else {
        let _ = fs::unlinkat(parent, name, AtFlags::empty());
        flags |= OFlags::CREATE | OFlags::EXCL;
    }
    Ok(fs::openat(parent, name, flags, mode)?.into())
}

fn replace_special(extraction: &Extraction, parent: &File, path: &Path, id: NodeId) -> Result<()> {
    let _ = fs::unlinkat(parent, name(path), AtFlags::empty());
    extraction.create(parent, path, id, &mut [])
}

struct FileCopy<'a> {
    source: &'a Source,
    target: &'a File,
    path: &'a Path,
    size: u64,
}

impl FileCopy<'_> {
    fn run(
        &self,
        mut done: Checkpoint,
        buffer: &mut [u8],
        reached: &mut impl FnMut(Checkpoint) -> Result<()>,
    ) -> Result<()> {
        let path = self.path;
        while let Some(data) = self.source.next_data(done.offset, self.size)? {
            skip_hole(&mut done, data.start);
            while done.offset < data.end {
                let piece = &mut buffer[..(data.end - done.offset).min(PIECE) as usize];
                let length = self.source.read_at(piece, done.offset, path)?;
                ensure!(length == piece.len(), changed(path));
                at(path, || Ok(self.target.write_all_at(piece, done.offset)?))?;
                if self.size >= PIECE {
                    start_writeback(self.target.as_fd());
                }
                done.advance(piece);
                reached(done)?;
            }
        }
        if done.offset < self.size {
            at(path, || Ok(self.target.set_len(self.size)?))?;
            skip_hole(&mut done, self.size);
            reached(done)?;
        }
        Ok(())
    }
}

impl Checkpoint {
    /// Moves past `bytes`, which have been written at `offset`.
    pub fn advance(&mut self, bytes: &[u8]) {
        let mut hasher = Hasher::new_with_initial(self.checksum);
        hasher.update(bytes);
        self.checksum = hasher.finalize();
        self.offset += bytes.len() as u64;
    }
}

/// A hole may have terabytes, so this computes the effect of its zeros without summing them.
fn skip_hole(done: &mut Checkpoint, end: u64) {
    // Zeros only shift the CRC's register, which is what `combine` does to the first of two sums.
    let mut register = Hasher::new_with_initial(!done.checksum);
    register.combine(&Hasher::new_with_initial_len(0, end - done.offset));
    (done.checksum, done.offset) = (!register.finalize(), end);
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;
    use crate::squashfs::tree::{Attributes, Origin};

    #[test]
    fn an_extraction_that_stops_after_every_piece_gives_the_same_files() {
        let (mut tree, directory) = (Tree::new(), tempfile::tempdir().unwrap());
        let noise: Vec<u8> = (0..5 * PIECE / 2).map(|_| fastrand::u8(..)).collect();
        let below = tree.subdirectory(Tree::ROOT, "below".as_ref());
        let file = |size: usize| Kind::File {
            size: size as u64,
            origin: Origin::Memory(noise[..size].into()),
        };
        let kinds = [
            file(noise.len()),
            Kind::Symlink("0".into()),
            file(0),
            file(9),
        ];
        for (number, kind) in kinds.into_iter().enumerate() {
            let id = tree.add(Attributes::new(0o444, 7), kind);
            for parent in [Tree::ROOT, below] {
                (tree.entries_mut(parent)).insert(OsStr::new(&number.to_string()).into(), id);
            }
        }
        // Each run writes one piece more than it has recorded.
        let mut recorded = vec![Checkpoint::default()];
        let names = loop {
            let (start, runs) = (recorded[recorded.len() - 1], recorded.len());
            let outcome = tree.extract_from(directory.path(), start, |checkpoint| {
                ensure!(recorded.len() == runs, "killed");
                recorded.push(checkpoint);
                Ok(())
            });
            match outcome {
                Ok(names) => break names,
                Err(error) => assert_eq!(error.to_string(), "killed"),
            }
        };
        assert_eq!((names, recorded.len()), (9, 5));
        assert_eq!(recorded[3].checksum, crc32fast::hash(&noise));
        for (name, size) in [
            ("below/0", noise.len()),
            ("1", noise.len()),
            ("2", 0),
            ("3", 9),
        ] {
            let path = directory.path().join(name);
            assert!(std::fs::read(&path).unwrap() == noise[..size], "{name}");
            let found = path.metadata().unwrap();
            assert_eq!(
                (found.mode() & 0o777, found.mtime(), found.nlink()),
                (0o444, 7, 2)
            );
        }
    }

    #[test]
    fn a_hole_has_the_checksum_of_its_zeros() {
        for (before, zeros) in [("", 0), ("", 5), ("text", 0), ("text", 100_000)] {
            let mut skipped = Checkpoint::default();
            skipped.advance(before.as_bytes());
            let mut summed = skipped;
            summed.advance(&vec![0; zeros]);
            skip_hole(&mut skipped, summed.offset);
            assert_eq!(skipped, summed);
        }
    }
}
