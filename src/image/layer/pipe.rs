//! Streams that pass from thread to thread in buffers, so that each stage has a core.

use std::io::{self, BufRead, ErrorKind, Read};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::Scope;

/// A buffer of this size is still in the processor's cache when the next stage reads it.
const BUFFER_BYTES: usize = 512 << 10;
const QUEUE_LENGTH: usize = 2;

/// The reading end of a stream. Dropping it stops the threads that feed it.
pub struct Pipe {
    full: Receiver<io::Result<Vec<u8>>>,
    recycled: Sender<Vec<u8>>,
    buffer: Vec<u8>,
    position: usize,
    has_failed: bool,
}

impl Pipe {
    /// Reads `source` in a thread of its own. All buffers but the last are full. `check` sees each,
    /// and then an empty one, and its error takes the buffer's place in the stream.
    pub fn read_ahead<'s>(
        scope: &'s Scope<'s, '_>,
        mut source: impl Read + Send + 's,
        mut check: impl FnMut(&[u8]) -> io::Result<()> + Send + 's,
    ) -> io::Result<Self> {
        let (recycled, reusable) = channel::<Vec<u8>>();
        Self::spawn(scope, recycled, move || {
            let mut buffer = reusable.try_recv().unwrap_or_default();
            buffer.resize(BUFFER_BYTES, 0);
            let length = fill(&mut source, &mut buffer)?;
            buffer.truncate(length);
            check(&buffer).map(|()| buffer)
        })
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    fn spawn<'s>(
        scope: &'s Scope<'s, '_>,
        recycled: Sender<Vec<u8>>,
        mut next: impl FnMut() -> io::Result<Vec<u8>> + Send + 's,
    ) -> io::Result<Self> {
        let (sender, full) = sync_channel(QUEUE_LENGTH);
        std::thread::Builder::new().spawn_scoped(scope, move || {
            loop {
                let buffer = next();
                let is_last = buffer.as_ref().map_or(true, Vec::is_empty);
                if sender.send(buffer).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(Self {
            full,
            recycled,
            buffer: Vec::new(),
            position: 0,
            has_failed: false,
        })
    }
}

impl BufRead for Pipe {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position == self.buffer.len()
            && let Ok(next) = self.full.recv()
        {
            self.has_failed |= next.is_err();
            let _ = self
                .recycled
                .send(std::mem::replace(&mut self.buffer, next?));
            self.position = 0;
        }
        Ok(&self.buffer[self.position..])
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
    }
}

impl Read for Pipe {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}

/// Reads until `buffer` is full or `source` ends.
fn fill(source: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < buffer.len() {
        match source.read(&mut buffer[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(e) if e.kind() == ErrorKind::Interrupted => {}
            Err(e) => return Err(e),
        }
    }
    Ok(length)
}

/// Reads to the end, where a stream's digest is checked.
pub fn drain(source: &mut impl BufRead) -> io::Result<()> {
    loop {
        match source.fill_buf()?.len() {
            0 => return Ok(()),
            length => source.consume(length),
        }
    }
}
