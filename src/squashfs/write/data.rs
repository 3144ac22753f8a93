//! Compressing the content of files on all cores.
//!
//! A file smaller than a block shares a fragment block with its neighbours. A larger one has only
//! blocks of its own. A running container may change a file meanwhile: then the image gets as
//! much of it as there still is, up to the size that it had in the tree.

use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use tracing::warn;

use super::contents::{Contents, State};
use super::output::Output;
use crate::config::save::Uncompressed;
use crate::pipeline::{self, JOBS_PER_THREAD, Submit};
use crate::processors;
use crate::progress::Progress;
use crate::squashfs::codec::{Codec, Encoder};
use crate::squashfs::format::inode::Tail;
use crate::squashfs::format::{Block, SizeWord};
use crate::squashfs::tree::{Kind, NodeId, Origin, Source, Step, Table, Tree, is_zero, shown};

/// The memory that all threads and their jobs may take together.
const MEMORY: usize = 96 << 20;
/// The most that one job reads, unless a block is larger.
const JOB_BYTES: u64 = 256 << 10;
const MAX_TAILS: usize = 1024;

/// A range of a file.
struct Piece {
    id: NodeId,
    path: PathBuf,
    range: Range<u64>,
}

enum Job<'a> {
    Blocks(Piece, Arc<Source>),
    Fragment(Vec<(Piece, &'a Origin)>),
    /// An outcome that needs no work, but must be collected in order.
    Known(Outcome),
}

enum Outcome {
    Blocks {
        piece: Piece,
        length: u64,
        size_words: Vec<SizeWord>,
        stored: Vec<u8>,
    },
    Fragment {
        /// Each tail with the length that was read, or `None` if its file has vanished.
        tails: Vec<(Piece, Option<u32>)>,
        size_word: SizeWord,
        stored: Vec<u8>,
    },
    Hole(Piece),
    Vanished(Piece),
}

/// Writes all content that `contents` lacks.
pub(super) fn compress(
    tree: &Tree,
    (codec, max_threads): (Codec, usize),
    output: &mut Output,
    contents: &mut Contents,
    progress: &Progress,
) -> Result<()> {
    let block_size = u64::from(codec.block_size.bytes());
    let job_bytes = JOB_BYTES.max(block_size);
    let thread_memory = codec.memory() + (JOBS_PER_THREAD + 1) * job_bytes as usize;
    let mut workers = Vec::new();
    let threads = processors::available().min(max_threads);
    for _ in 0..threads.min(MEMORY / thread_memory).max(1) {
        let mut worker = Worker {
            encoder: codec.encoder()?,
            buffer: vec![0; job_bytes as usize],
            block_size: block_size as usize,
        };
        workers.push(move |job| worker.work(job));
    }
    let mut states = tree.table(State::Unwritten);
    for (id, _) in tree.nodes() {
        states[id] = contents.placements[id].state;
    }
    let mut collector = Collector {
        output,
        contents,
        block_size,
        progress,
    };
    pipeline::run(
        workers,
        |submit| plan(tree, &states, block_size, submit),
        |outcome| collector.collect(outcome),
    )
}

fn plan<'a>(
    tree: &'a Tree,
    states: &Table<State>,
    block_size: u64,
    submit: Submit<Job<'a>>,
) -> Result<()> {
    let (mut tails, mut tails_bytes) = (Vec::new(), 0);
    tree.walk(|step, path, id| {
        let (Step::First, &Kind::File { size, ref origin }) = (step, &tree[id].kind) else {
            return Ok(());
        };
        if size == 0 || states[id] == State::Written {
            return Ok(());
        }
        if size >= block_size && states[id] == State::Unwritten {
            return plan_blocks(id, path, size, origin, block_size, submit);
        }
        let length = size % block_size;
        if tails_bytes + length > block_size || tails.len() == MAX_TAILS {
            tails_bytes = 0;
            submit(Job::Fragment(mem::take(&mut tails)))?;
        }
        let (path, range) = (path.to_owned(), size - length..size);
        tails.push((Piece { id, path, range }, origin));
        tails_bytes += length;
        Ok(())
    })?;
    submit(Job::Fragment(tails))
}

fn plan_blocks(
    id: NodeId,
    path: &Path,
    size: u64,
    origin: &Origin,
    block_size: u64,
    submit: Submit<Job>,
) -> Result<()> {
    let piece = |range| Piece {
        id,
        path: path.to_owned(),
        range,
    };
    let Some(source) = origin.open(path)?.map(Arc::new) else {
        return submit(Job::Known(Outcome::Vanished(piece(0..size))));
    };
    let (job_bytes, mut offset) = (JOB_BYTES.max(block_size), 0);
    while let Some(data) = source.next_data(offset, size)? {
        let start = data.start - data.start % block_size;
        if offset < start {
            submit(Job::Known(Outcome::Hole(piece(offset..start))))?;
        }
        offset = data.end.next_multiple_of(block_size).min(size);
        for start in (start..offset).step_by(job_bytes as usize) {
            let range = start..offset.min(start + job_bytes);
            submit(Job::Blocks(piece(range), source.clone()))?;
        }
    }
    if offset < size {
        submit(Job::Known(Outcome::Hole(piece(offset..size))))?;
    }
    Ok(())
}

struct Worker {
    encoder: Encoder,
    buffer: Vec<u8>,
    block_size: usize,
}

impl Worker {
    fn work(&mut self, job: Job) -> Result<Outcome> {
        match job {
            Job::Blocks(piece, source) => {
                let length = self.read(&source, &piece, 0)?;
                let (mut size_words, mut stored) = (Vec::new(), Vec::with_capacity(length));
                for block in self.buffer[..length].chunks(self.block_size) {
                    size_words.push(match is_zero(block) {
                        true => SizeWord::HOLE,
                        false => store(&mut self.encoder, Uncompressed::DATA, block, &mut stored)?,
                    });
                }
                Ok(Outcome::Blocks {
                    piece,
                    length: length as u64,
                    size_words,
                    stored,
                })
            }
            Job::Fragment(pieces) => {
                let (mut tails, mut filled, mut stored) = (Vec::new(), 0, Vec::new());
                for (piece, origin) in pieces {
                    let source = origin.open(&piece.path)?;
                    let length = source.map(|s| self.read(&s, &piece, filled)).transpose()?;
                    filled += length.unwrap_or(0);
                    tails.push((piece, length.map(|length| length as u32)));
                }
                let size_word = match filled {
                    0 => SizeWord::HOLE,
                    _ => store(
                        &mut self.encoder,
                        Uncompressed::FRAGMENTS,
                        &self.buffer[..filled],
                        &mut stored,
                    )?,
                };
                Ok(Outcome::Fragment {
                    tails,
                    size_word,
                    stored,
                })
            }
            Job::Known(outcome) => Ok(outcome),
        }
    }

    fn read(&mut self, source: &Source, piece: &Piece, at: usize) -> Result<usize> {
        let out = &mut self.buffer[at..][..piece.length() as usize];
        source.read_at(out, piece.range.start, &piece.path)
    }
}

fn store(
    encoder: &mut Encoder,
    part: Uncompressed,
    block: &[u8],
    stored: &mut Vec<u8>,
) -> Result<SizeWord> {
    let compressed = encoder.compress(part, block)?;
    let bytes = compressed.unwrap_or(block);
    stored.extend_from_slice(bytes);
    Ok(SizeWord::new(bytes.len(), compressed.is_some()))
}

impl Piece {
    fn length(&self) -> u64 {
        self.range.end - self.range.start
    }
}

struct Collector<'a, 'b> {
    output: &'a mut Output<'b>,
    contents: &'a mut Contents,
    block_size: u64,
    progress: &'a Progress,
}

impl Collector<'_, '_> {
    fn collect(&mut self, outcome: Outcome) -> Result<()> {
        match outcome {
            Outcome::Blocks {
                piece,
                length,
                size_words,
                stored,
            } => self.add_blocks(&piece, length, size_words.into_iter(), &stored)?,
            Outcome::Hole(piece) => {
                let size_words =
                    (0..piece.length().div_ceil(self.block_size)).map(|_| SizeWord::HOLE);
                self.add_blocks(&piece, piece.length(), size_words, &[])?;
            }
            Outcome::Fragment {
                tails,
                size_word,
                stored,
            } => {
                let (fragment, mut offset) = (self.contents.fragments.len() as u32, 0);
                if !size_word.is_hole() {
                    let start = self.output.append(&stored)?;
                    self.contents.fragments.push(Block { start, size_word });
                }
                for (piece, length) in tails {
                    if self.grow(&piece, length.map(u64::from))
                        && let Some(length @ 1..) = length
                    {
                        let layout = &mut self.contents.placements[piece.id].layout;
                        layout.tail = Some(Tail { fragment, offset });
                        offset += length;
                    }
                }
            }
            Outcome::Vanished(piece) => drop(self.grow(&piece, None)),
        }
        Ok(())
    }

    fn add_blocks(
        &mut self,
        piece: &Piece,
        length: u64,
        size_words: impl Iterator<Item = SizeWord>,
        stored: &[u8],
    ) -> Result<()> {
        if !self.grow(piece, Some(length)) {
            return Ok(());
        }
        let start = self.output.append(stored)?;
        let placement = &mut self.contents.placements[piece.id];
        if piece.range.start == 0 {
            placement.layout.start = start;
        }
        for (size_word, offset) in size_words.zip((0..).step_by(self.block_size as usize)) {
            if size_word.is_hole() {
                placement.layout.sparse += self.block_size.min(length - offset);
            }
            placement.size_words.push(size_word);
        }
        Ok(())
    }

    /// Adds what was found of `piece` to its file's size, unless an earlier piece was the end.
    fn grow(&mut self, piece: &Piece, found: Option<u64>) -> bool {
        self.progress.advance(piece.length());
        let placement = &mut self.contents.placements[piece.id];
        if placement.layout.size != piece.range.start {
            return false;
        }
        if found != Some(piece.length()) {
            warn!(
                "{} changed while it was saved",
                shown(&piece.path).display()
            );
        }
        placement.layout.size += found.unwrap_or(0);
        placement.state = found.map_or(State::Vanished, |_| State::Written);
        true
    }
}
