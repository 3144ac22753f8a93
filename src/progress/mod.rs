//! The progress of a long transfer: counters that workers advance and `display` reads.

pub mod display;

use std::io::{self, Read};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Default)]
pub struct Progress {
    total: AtomicU64,
    done: AtomicU64,
    phase: Mutex<Option<&'static str>>,
}

impl Progress {
    /// Adds to the bytes that the work comprises.
    pub fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    /// Starts the count again, for a second try or for a later `phase` of the work, which is then
    /// shown in place of the work's label.
    pub(crate) fn restart(&self, phase: Option<&'static str>) {
        if let Ok(mut current) = self.phase.lock() {
            *current = phase;
        }
        self.total.store(0, Relaxed);
        self.done.store(0, Relaxed);
    }

    fn phase(&self) -> Option<&'static str> {
        self.phase.lock().ok().and_then(|phase| *phase)
    }

    pub fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    /// Advances by what is read from `reader`.
    pub(crate) fn counting<R: Read>(&self, reader: R) -> Counting<'_, R> {
        Counting(reader, self)
    }

    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }
}

pub(crate) struct Counting<'a, R>(R, &'a Progress);

impl<R: Read> Read for Counting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.0.read(buffer)).inspect(|&count| self.1.advance(count as u64))
    }
}
