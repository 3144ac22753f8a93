//! The store's copies of `.sqsh` files. A copy that is cut off goes on from where it was.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, FlockOperation};
use rustix::io::Errno;

use super::cache::entry;
use super::cache::evict::{Goal, evict};
use super::cache::partial::{Partial, discard_abandoned};
use super::cache::record::{COPY, EntryRecord};
use super::cache::room::{make_room, retry_with_room};
use super::cache::staged;
use super::container::Container;
use super::disk::{is_full_disk, open_regular, unique_name};
use super::lock::pause;
use super::space::Usage;
use super::{Base, Store};
use crate::progress::Progress;
use crate::runtime::root::descriptor_path;
use crate::squashfs::{Checkpoint, FileIdentity, Original};
use crate::sys::writeback::start_writeback;

/// It stays in the processor's cache between the read and the write.
const PIECE: u64 = 512 << 10;
/// A checkpoint follows, and the disk starts to write, after so many pieces.
const PIECES_AT_ONCE: u64 = 16;
/// How long work in the background gets to give way. Its job may be suspended.
const GIVE_WAY_TIMEOUT: Duration = Duration::from_secs(10);

/// What a copy may take of the store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Allowance {
    WithinLimits,
    /// As for a pull. A named container cannot do without its copy.
    DownToFloor,
}

/// Opens the store's copy of a file, which is not evicted while it is open. One that has been deleted
/// or cut short counts as absent.
pub fn find_copy(store: &Store, identity: &FileIdentity) -> Result<Option<File>> {
    let directory = store.copy_path(identity);
    let Some(_entry_lock) = entry::lock(&directory)? else {
        return Ok(None);
    };
    let path = directory.join(COPY);
    let copy = match open_regular(&path) {
        Err(e) if e.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("cannot open {}", path.display()))?,
    };
    if copy.metadata()?.len() != identity.size() {
        return Ok(None);
    }
    rustix::io::retry_on_intr(|| rustix::fs::flock(&copy, FlockOperation::LockShared))?;
    Ok(Some(copy))
}

/// Whether a process that somebody waits for is copying the file that `container` is based on.
pub(crate) fn is_being_copied(store: &Store, container: &Container) -> bool {
    matches!(container.base(), Ok(Base::File { identity, .. }) if store.is_locked(&identity.key()))
}

/// Copies a file once for all callers. Returns `None` if the store has no space for it.
pub fn copy_file(store: &Store, file: &File, identity: &FileIdentity) -> Result<Option<File>> {
    let original = Original::new(file.try_clone()?, identity.clone(), None);
    FileCopy::new(store, &original, Allowance::WithinLimits).run(&Progress::default())
}

/// Each method returns `None` only if the copy must stay within the limits, and does not fit.
pub(crate) struct FileCopy<'a> {
    store: &'a Store,
    original: &'a Original,
    allowance: Allowance,
    key: String,
}

impl<'a> FileCopy<'a> {
    pub fn new(store: &'a Store, original: &'a Original, allowance: Allowance) -> Self {
        Self {
            store,
            original,
            allowance,
            key: original.identity().key(),
        }
    }

    /// Takes the copy's space on the disk, so that it cannot fail for lack of that later.
    pub fn reserve(&self) -> Result<Option<()>> {
        self.explained(|| self.provide(&Partial::path(self.store, &self.key)))
    }

    /// Makes the copy for a caller who waits for it. Work in the background gives way.
    pub fn run(&self, progress: &Progress) -> Result<Option<File>> {
        self.explained(|| {
            let (_lock, start) = (self.store.lock(&self.key)?, Instant::now());
            let mut path = Partial::path(self.store, &self.key);
            loop {
                if let Some(copy) = self.find()? {
                    return Ok(Some(copy));
                } else if self.provide(&path)?.is_none() {
                    return Ok(None);
                } else if let Some(partial) = Partial::try_open(&path)? {
                    return self.complete(partial, progress, || false);
                } else if start.elapsed() > GIVE_WAY_TIMEOUT {
                    path = Partial::path(self.store, &unique_name()?);
                }
                pause(start);
            }
        })
    }

    /// Makes the copy at times when no other process does, or waits to.
    pub fn run_in_background(&self) -> Result<Option<File>> {
        let is_wanted = || self.store.is_locked(&self.key);
        let (path, start) = (Partial::path(self.store, &self.key), Instant::now());
        self.explained(|| {
            loop {
                if let Some(copy) = self.find()? {
                    return Ok(Some(copy));
                } else if !is_wanted() {
                    if self.provide(&path)?.is_none() {
                        return Ok(None);
                    } else if let Some(partial) = Partial::try_open(&path)? {
                        self.complete(partial, &Progress::default(), is_wanted)?;
                        continue;
                    }
                }
                pause(start);
            }
        })
    }

    fn find(&self) -> Result<Option<File>> {
        find_copy(self.store, self.original.identity())
    }

    fn explained<T>(&self, work: impl Fn() -> Result<Option<T>>) -> Result<Option<T>> {
        let outcome = match self.allowance {
            Allowance::WithinLimits => work(),
            Allowance::DownToFloor => retry_with_room(self.store, work),
        };
        match outcome.map_err(|error| self.store.clean_up_after(error)) {
            Err(error) if self.allowance == Allowance::WithinLimits && is_full_disk(&error) => {
                Ok(None)
            }
            other => other,
        }
    }

    /// Makes the partial entry at `path` unless it exists.
    fn provide(&self, path: &Path) -> Result<Option<()>> {
        if Partial::exists(path) {
            return Ok(Some(()));
        }
        discard_abandoned(self.store)?;
        let usage = Usage::of_bytes(self.original.identity().size());
        match self.allowance {
            Allowance::DownToFloor => make_room(self.store, usage)?,
            Allowance::WithinLimits if evict(self.store, Goal::SpaceOrNothing(usage))?.fits => {}
            Allowance::WithinLimits => return Ok(None),
        }
        let allocate = |directory: &Path| {
            let file = File::create_new(directory.join(COPY))?;
            match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, usage.bytes) {
                Err(Errno::OPNOTSUPP) => Ok(()),
                other => other.map_err(io::Error::from),
            }
        };
        Partial::create(self.store, path, (&self.name(), usage), allocate).map(Some)
    }

    /// Returns `None` if it has stopped, as `should_stop` asked.
    fn complete(
        &self,
        mut partial: Partial,
        progress: &Progress,
        should_stop: impl Fn() -> bool,
    ) -> Result<Option<File>> {
        let complete = || -> Result<Option<File>> {
            if let Some(copy) = self.find()? {
                return Ok(Some(copy));
            } else if !self.fill(&mut partial, progress, should_stop)? {
                return Ok(None);
            }
            let record = EntryRecord {
                name: self.name(),
                ..EntryRecord::default()
            };
            let destination = self.store.copy_path(self.original.identity());
            if self.find()?.is_none() {
                self.store.discard(&destination)?;
            }
            let _entry_lock = staged::publish(vec![partial.stage(destination, record)?])?;
            let copy = self.find()?.context("the copy has gone from the store")?;
            Ok(Some(copy))
        };
        let outcome = complete();
        if !matches!(outcome, Ok(None)) {
            partial.discard(self.store)?;
            let _ = self.store.empty_trash();
        }
        outcome
    }

    /// Returns whether it has reached the end.
    fn fill(
        &self,
        partial: &mut Partial,
        progress: &Progress,
        should_stop: impl Fn() -> bool,
    ) -> Result<bool> {
        let mut options = File::options();
        let copy = (options.write(true).create(true)).open(partial.content().join(COPY))?;
        let (found, mut done) = (copy.metadata()?, partial.last_checkpoint());
        // A cleaner may have deleted the file.
        if done.inode != found.ino() || done.offset > found.len() {
            done = Checkpoint {
                inode: found.ino(),
                ..Checkpoint::default()
            };
        }
        let (size, mut buffer) = (self.original.identity().size(), vec![0; PIECE as usize]);
        progress.restart(None);
        progress.expect(size - done.offset);
        while done.offset < size && !should_stop() {
            let end = size.min(done.offset + PIECES_AT_ONCE * PIECE);
            progress.advance(end - done.offset);
            while done.offset < end {
                let piece = &mut buffer[..(end - done.offset).min(PIECE) as usize];
                self.original.read_exact_at(piece, done.offset)?;
                copy.write_all_at(piece, done.offset)?;
                done.advance(piece);
            }
            start_writeback(copy.as_fd());
            partial.record(done)?;
        }
        Ok(done.offset == size)
    }

    fn name(&self) -> String {
        let path = std::fs::read_link(descriptor_path(self.original.file())).unwrap_or_default();
        let name = path.display().to_string();
        name.trim_end_matches(" (deleted)").into()
    }
}
