//! Decompresses the blocks around a read on other cores, before they are asked for.
//!
//! The kernel reads a mapped library one fault at a time, and most faults land near an earlier one.
//! The blocks only go into our own cache. Pushing them into the kernel's would wait for pages that
//! only this process can unlock, and a kill at that moment would leave it stuck for good.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use super::cached::DataKey;
use super::content::Keep;
use super::{Image, ImageFile};

/// How far to look on either side of a read.
const WINDOW: u64 = 512 << 10;
/// Beyond this many queued blocks the oldest are dropped, as their reader has moved on.
const MAX_QUEUED: usize = 32;
const MAX_SEEN: usize = 1 << 15;

/// Its threads end when it is dropped.
pub struct ReadAhead {
    shared: Arc<Shared>,
    has_threads: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The blocks to load, with the most urgent last.
    queue: VecDeque<DataKey>,
    /// The blocks that were loaded before. The kernel probably still has them, even if our cache
    /// has not.
    seen: HashSet<DataKey>,
    has_ended: bool,
}

impl ReadAhead {
    pub fn start(image: &Image, threads: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let start = |_: &usize| {
            let (shared, image) = (shared.clone(), image.clone());
            // An error is dropped here: the read that needs the damaged block reports it.
            let work = move || {
                std::iter::from_fn(|| shared.take()).for_each(|key| drop(image.cached(key)))
            };
            std::thread::Builder::new().spawn(work).is_ok()
        };
        let has_threads = (0..threads).filter(start).count() > 0;
        Self {
            shared,
            has_threads,
        }
    }

    /// As [`ImageFile::read_at`].
    pub fn read_at(&self, file: &ImageFile, out: &mut [u8], offset: u64) -> Result<usize> {
        if !self.has_threads {
            return file.read_at(out, offset);
        }
        let read = offset..offset.saturating_add(out.len() as u64);
        if let Some((first, others)) = nearby_blocks(file, read).unwrap_or_default().split_first() {
            self.shared.enqueue(*first, others);
        }
        file.read_keeping(out, offset, Keep::All)
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.shared.lock().has_ended = true;
        self.shared.has_changed.notify_all();
    }
}

impl Shared {
    /// Queues the blocks around a read. The caller loads the block `own` itself.
    fn enqueue(&self, own: DataKey, nearest_first: &[DataKey]) {
        let mut state = self.lock();
        if state.seen.len() > MAX_SEEN {
            state.seen.clear();
        }
        state.seen.insert(own);
        for key in nearest_first.iter().rev() {
            if !state.seen.contains(key) {
                state.queue.retain(|other| other != key);
                state.queue.push_back(*key);
            }
        }
        let excess = state.queue.len().saturating_sub(MAX_QUEUED);
        state.queue.drain(..excess);
        let has_work = !state.queue.is_empty();
        drop(state);
        if has_work {
            self.has_changed.notify_all();
        }
    }

    fn take(&self) -> Option<DataKey> {
        let mut state = self.lock();
        while !state.has_ended {
            match state.queue.pop_back() {
                Some(key) if state.seen.insert(key) => return Some(key),
                Some(_) => {}
                None => {
                    state = self
                        .has_changed
                        .wait(state)
                        .unwrap_or_else(PoisonError::into_inner)
                }
            }
        }
        None
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The compressed blocks of a read, in order, and then those around it, nearest first. The files
/// of a directory lie side by side, so for a small one that is the next fragment block.
fn nearby_blocks(file: &ImageFile, read: Range<u64>) -> Result<Vec<DataKey>> {
    let (image, layout) = (file.image(), file.layout());
    let block_size = image.block_size();
    if let Some(tail) = layout
        .tail
        .filter(|_| read.start >= layout.body_size(block_size))
    {
        let fragments = tail.fragment..image.superblock().fragment_count;
        return Ok(fragments.take(2).map(DataKey::Fragment).collect());
    }
    let (first, last) = (
        read.start / block_size,
        read.end.saturating_sub(1) / block_size,
    );
    let window = (WINDOW / block_size).clamp(1, 4);
    let around = first.saturating_sub(window)..=last.saturating_add(window);
    let mut blocks = Vec::new();
    for (index, block) in around.clone().zip(file.blocks(*around.start())?) {
        let (block, distance) = (
            block?,
            first.saturating_sub(index) + index.saturating_sub(last),
        );
        if block.size_word.is_compressed() {
            blocks.push(((distance, index < first), DataKey::Block(block)));
        }
    }
    blocks.sort_by_key(|(rank, _)| *rank);
    // A read of stored blocks is no sign that their compressed neighbours will be wanted.
    if !matches!(blocks.first(), Some(((0, _), _))) {
        return Ok(Vec::new());
    }
    Ok(blocks.into_iter().map(|(_, key)| key).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_read_is_served_first_and_no_block_twice() {
        let (shared, key) = (Shared::default(), DataKey::Fragment);
        shared.enqueue(key(0), &[1, 2, 3].map(key));
        assert!(shared.take() == Some(key(1)));
        shared.enqueue(key(2), &[1, 0, 7, 8].map(key));
        assert!([(); 3].map(|()| shared.take().unwrap()) == [7, 8, 3].map(key));
        assert!(shared.lock().queue.is_empty());
    }
}
