//! One node's right to do some work for all, on a file system without cluster-wide locks.
//!
//! A claim is a file, made exclusively, in which its holder counts. A waiter that sees the count
//! stand still, by its own clock, makes the file with the next number: so only one takes over,
//! and the nodes' clocks need not agree. A holder that was only slow does the work a second time,
//! which is harmless, because results appear by rename.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::trash::unique_name;

/// When this many holders have failed, the rest stop queueing up to fail one after another.
const MAX_HOLDERS: usize = 3;
const BEATS_PER_TAKEOVER: u32 = 8;
const NAME_LENGTH: usize = 16;

pub(super) struct Claim {
    /// The files of those whom this claim took over from, then its own.
    files: Vec<PathBuf>,
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Claim {
    /// Waits for the claim on `work`. `None` if the work is done, or waiting is of no use.
    pub fn wait(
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
                .map_while(|number| fs::read(file(number)).ok())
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
                match Self::take((0..=beats.len()).map(file).collect(), takeover) {
                    // A claim that cannot be read never ends.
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

    fn take(files: Vec<PathBuf>, takeover: Duration) -> io::Result<Self> {
        let name = unique_name()?;
        let file = File::create_new(&files[files.len() - 1])?;
        let mut claim = Self {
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
                // If none gets through, another node takes over.
                let _ = beat(count);
            }
        })?;
        claim.heartbeat = Some((stop, thread));
        Ok(claim)
    }
}

impl Drop for Claim {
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
