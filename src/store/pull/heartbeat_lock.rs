//! A lock between nodes, on a file system where `flock` may not reach across machines.
//!
//! The holder creates a file with `O_EXCL`, and writes a rising count into it. A waiter that sees
//! the count stand still, by its own clock, creates the file with the next number. So only one
//! waiter takes over, and the nodes' clocks need not agree. If the old holder was only slow, the
//! work is done twice, which is harmless, because results are renamed into place.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::store::disk::unique_name;
use crate::store::records::read_small_file;

/// When this many holders have failed, the rest stop queueing up to fail one after another.
const MAX_HOLDERS: usize = 3;
const BEATS_PER_TAKEOVER: u32 = 8;
const NAME_LENGTH: usize = 16;

pub(super) struct HeartbeatLock {
    /// The files of the earlier holders, then this holder's own.
    files: Vec<PathBuf>,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

impl HeartbeatLock {
    /// Waits for the lock `work`. Returns `None` if the work is done, or too many holders have failed.
    pub fn acquire(
        directory: &Path,
        work: &str,
        takeover: Duration,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        let file = |number: usize| directory.join(format!("{work}.{number}"));
        let start = Instant::now();
        let (mut seen, mut since) = ((0, Vec::new()), start);
        let mut holders: Vec<Vec<u8>> = Vec::new();
        loop {
            // Opening a directory makes NFS forget which of its names were missing.
            let _ = [directory, directory.parent().unwrap_or(directory)].map(File::open);
            if is_done() || holders.len() > MAX_HOLDERS {
                return Ok(None);
            }
            let beats: Vec<_> = (0..)
                .map_while(|number| read_small_file(&file(number)).ok())
                .collect();
            let now = (beats.len(), beats.last().cloned().unwrap_or_default());
            if let Some(name) = now.1.get(..NAME_LENGTH)
                && !holders.iter().any(|known| known == name)
            {
                holders.push(name.to_vec());
            }
            if now != seen {
                (seen, since) = (now, Instant::now());
            }
            if beats.is_empty() || since.elapsed() > takeover {
                match Self::create((0..=beats.len()).map(file).collect(), takeover) {
                    // A lock file that cannot be read would make this wait for ever.
                    Err(e) if e.kind() == ErrorKind::AlreadyExists => {
                        if since.elapsed() > takeover * 3 {
                            return Ok(None);
                        }
                    }
                    other => {
                        let place = || format!("cannot write in {}", directory.display());
                        return other.map(Some).with_context(place);
                    }
                }
            }
            let pause = start.elapsed() / 8;
            thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_secs(1)));
        }
    }

    fn create(files: Vec<PathBuf>, takeover: Duration) -> io::Result<Self> {
        let name = unique_name()?;
        let file = File::create_new(&files[files.len() - 1])?;
        let mut lock = Self {
            files,
            heartbeat: None,
        };
        let beat = move |count: u64| {
            file.write_all_at(format!("{name} {count}\n").as_bytes(), 0)?;
            file.sync_data()
        };
        beat(0)?;
        let (stop, stopped) = channel();
        let thread = thread::Builder::new().spawn(move || {
            let pause = || stopped.recv_timeout(takeover / BEATS_PER_TAKEOVER);
            for count in (1..).take_while(|_| pause() == Err(RecvTimeoutError::Timeout)) {
                // If no write succeeds, another node takes over.
                let _ = beat(count);
            }
        })?;
        lock.heartbeat = Some((stop, thread));
        Ok(lock)
    }
}

impl Drop for HeartbeatLock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
        for file in self.files.iter().rev() {
            let _ = fs::remove_file(file);
        }
    }
}
