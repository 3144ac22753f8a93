//! Shows other processes that this one is neither dead nor suspended.

use std::io;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// So many beats fit into the time after which a watcher gives up.
const BEATS_PER_TIMEOUT: u32 = 8;

/// A thread that beats until this is dropped.
pub struct Heartbeat(Option<(Sender<()>, JoinHandle<()>)>);

impl Heartbeat {
    /// Calls `beat` with 1, 2 and so on, often enough for a watcher that gives up after `timeout`.
    pub fn start(timeout: Duration, beat: impl Fn(u64) + Send + 'static) -> io::Result<Self> {
        let (stop, stopped) = channel();
        let thread = thread::Builder::new().spawn(move || {
            let pause = || stopped.recv_timeout(timeout / BEATS_PER_TIMEOUT);
            let counts = (1..).take_while(|_| pause() == Err(RecvTimeoutError::Timeout));
            counts.for_each(beat);
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
