//! A layer's bytes in order, over as many connections as it takes to keep its reader busy.
//!
//! A download starts as one request. If the reader spends most of its time waiting for it, the
//! rest is fetched in parts, several at once, into buffers that all layers of the pull share.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::failure::{Failure, Kind};
use super::mirrors::ServerId;
use super::stream::{Blob, IfNoRanges, Stream};
use crate::image::Verified;
use crate::image::layer::Rewound;

const PART_SIZE: u64 = 8 << 20;
const MAX_BUFFERS: usize = 8;
/// How long one connection's speed is measured before more connections are opened.
const WINDOW: Duration = Duration::from_millis(200);

/// The memory for parts. Buffers are used again, so the allocator cannot hoard them.
pub struct Buffers(Mutex<Vec<Vec<u8>>>);

impl Default for Buffers {
    fn default() -> Self {
        Self(Mutex::new(vec![Vec::new(); MAX_BUFFERS]))
    }
}

struct Buffer {
    bytes: Vec<u8>,
    pool: Arc<Buffers>,
}

impl Buffers {
    fn take(self: &Arc<Self>) -> Option<Buffer> {
        let bytes = self.0.lock().ok()?.pop()?;
        let pool = self.clone();
        Some(Buffer { bytes, pool })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut free = self.pool.0.lock().unwrap_or_else(PoisonError::into_inner);
        free.push(std::mem::take(&mut self.bytes));
    }
}

/// A verified layer. Wrong content ends in [`Rewound`], at most as often as there are servers.
pub struct Download {
    content: Verified<Pieces>,
    rewinds_left: usize,
    is_complete: bool,
}

impl Download {
    pub fn start(blob: Blob, buffers: Arc<Buffers>, connections: usize) -> Self {
        Self {
            rewinds_left: blob.mirrors.count(),
            content: Pieces::verified(blob, buffers, connections),
            is_complete: false,
        }
    }

    fn rewind(&mut self, error: io::Error) -> io::Error {
        let pieces = self.content.get_ref();
        if let Some(server) = pieces.server {
            let failure = Kind::Corrupt.because(error.to_string());
            pieces.blob.mirrors.demote(server, &failure);
        }
        pieces.blob.redirect.forget();
        if self.rewinds_left == 0 {
            return error;
        }
        self.rewinds_left -= 1;
        let (blob, buffers) = (pieces.blob.clone(), pieces.buffers.clone());
        self.content = Pieces::verified(blob, buffers, pieces.connections);
        io::Error::other(Rewound)
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.content.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(self.rewind(error)),
            other => other.inspect(|&count| self.is_complete = count == 0),
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let blob = &self.content.get_ref().blob;
        blob.has_pull_failed.fetch_or(!self.is_complete, Relaxed);
    }
}

struct Pieces {
    blob: Blob,
    server: Option<ServerId>,
    current: Piece,
    /// The parts that follow `current`, each with its offset.
    ahead: VecDeque<(u64, JoinHandle<Result<Buffer, Failure>>)>,
    /// The offset at which the last of those parts ends.
    unassigned: u64,
    buffers: Arc<Buffers>,
    connections: usize,
    window: Window,
    cancelled: Arc<AtomicBool>,
}

enum Piece {
    Direct(Box<Stream>),
    Buffered { buffer: Buffer, taken: usize },
}

impl Pieces {
    fn verified(blob: Blob, buffers: Arc<Buffers>, connections: usize) -> Verified<Self> {
        let (digest, size) = (blob.digest.clone(), blob.size);
        let stream = Stream::new(&blob, 0..size, IfNoRanges::SkipAhead);
        let pieces = Self {
            server: None,
            current: Piece::Direct(Box::new(stream)),
            ahead: VecDeque::new(),
            unassigned: size,
            window: Window::new(),
            cancelled: Arc::default(),
            blob,
            buffers,
            connections,
        };
        Verified::new(pieces, &digest, size)
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Failure> {
        loop {
            let count = match &mut self.current {
                Piece::Buffered { buffer, taken } => {
                    let count = into.len().min(buffer.bytes.len() - *taken);
                    into[..count].copy_from_slice(&buffer.bytes[*taken..][..count]);
                    *taken += count;
                    count
                }
                Piece::Direct(stream) => {
                    if stream.server.is_none() && !stream.range.is_empty() {
                        // The wait for an answer says nothing about its speed.
                        stream.connect()?;
                        self.window = Window::new();
                    }
                    let start = Instant::now();
                    let count = stream.read(into)?;
                    self.server = stream.server.or(self.server);
                    if self.window.is_network_bound_after(start.elapsed()) {
                        self.split();
                    }
                    count
                }
            };
            if count > 0 || !self.advance()? {
                return Ok(count);
            }
        }
    }

    /// Limits the current connection to one more part, and fetches the rest over new connections.
    fn split(&mut self) {
        let Piece::Direct(stream) = &self.current else {
            return;
        };
        let Range { start, end } = stream.range;
        if end != self.blob.size || end - start < 2 * PART_SIZE {
            return;
        }
        self.unassigned = start + PART_SIZE;
        self.fetch_ahead(1);
        match (&mut self.current, self.ahead.is_empty()) {
            (Piece::Direct(stream), false) => stream.range.end = start + PART_SIZE,
            _ => self.unassigned = end,
        }
    }

    /// Moves on to the next piece; false if there is none.
    fn advance(&mut self) -> Result<bool, Failure> {
        // Replacing `current` frees its buffer. If no buffer is free, one connection takes the
        // rest.
        self.stream(self.unassigned..self.unassigned);
        self.fetch_ahead(0);
        let start = match self.ahead.pop_front() {
            None => self.unassigned,
            Some((start, part)) => match part.join().expect("a download does not panic") {
                Ok(buffer) => {
                    self.current = Piece::Buffered { buffer, taken: 0 };
                    self.fetch_ahead(0);
                    return Ok(true);
                }
                // The server may allow no ranges, or no second connection.
                Err(_) => {
                    self.cancelled.store(true, Relaxed);
                    self.ahead.clear();
                    self.connections = 1;
                    start
                }
            },
        };
        self.unassigned = self.blob.size;
        self.stream(start..self.blob.size);
        Ok(start < self.blob.size)
    }

    fn stream(&mut self, range: Range<u64>) {
        let stream = Stream::new(&self.blob, range, IfNoRanges::SkipAhead);
        self.current = Piece::Direct(Box::new(stream));
        self.window = Window::new();
    }

    /// Starts parts on all connections but the `busy` ones.
    fn fetch_ahead(&mut self, busy: usize) {
        while self.unassigned < self.blob.size
            && self.ahead.len() + busy < self.blob.share.grow_to(self.connections)
        {
            let Some(buffer) = self.buffers.take() else {
                return;
            };
            let start = self.unassigned;
            let end = self.blob.size.min(start + PART_SIZE);
            let stream = Stream::new(&self.blob, start..end, IfNoRanges::Fail);
            let cancelled = self.cancelled.clone();
            let Ok(part) = thread::Builder::new().spawn(move || fill(buffer, stream, &cancelled))
            else {
                return;
            };
            self.ahead.push_back((start, part));
            self.unassigned = end;
        }
    }
}

fn fill(mut buffer: Buffer, mut stream: Stream, cancelled: &AtomicBool) -> Result<Buffer, Failure> {
    let length = (stream.range.end - stream.range.start) as usize;
    buffer
        .bytes
        .reserve_exact((PART_SIZE as usize).saturating_sub(buffer.bytes.len()));
    buffer.bytes.resize(length, 0);
    let mut filled = 0;
    while filled < length {
        if cancelled.load(Relaxed) {
            return Err(Kind::Refused.because("the download was cancelled"));
        }
        filled += stream.read(&mut buffer.bytes[filled..])?;
    }
    Ok(buffer)
}

impl Read for Pieces {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if into.is_empty() {
            return Ok(0);
        }
        Pieces::read(self, into).map_err(io::Error::other)
    }
}

impl Drop for Pieces {
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
    }
}

/// How much of its time the reader waits for the network.
struct Window {
    start: Instant,
    waited: Duration,
}

impl Window {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            waited: Duration::ZERO,
        }
    }

    fn is_network_bound_after(&mut self, wait: Duration) -> bool {
        self.waited += wait;
        let elapsed = self.start.elapsed();
        elapsed >= WINDOW && std::mem::replace(self, Self::new()).waited > elapsed / 3
    }
}
