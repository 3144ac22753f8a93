//! A lock between nodes, on a file system where `flock` may not reach across machines.
//!
//! The holder creates a file with `O_EXCL`, and writes a rising count into it. A waiter that sees
//! the count stand still, by its own clock, creates the file with the next number. So only one
//! waiter takes over, and the nodes' clocks need not agree. If the old holder was only slow, the
//! work is done twice, which is harmless, because results are renamed into place.
//!
//! A holder also has its own store's lock of the same name, and signs with that store. So whoever
//! gets that store's lock next knows without a wait that the holder has gone.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Store;
use super::disk::unique_name;
use super::heartbeat::Heartbeat;
use super::image_id::hashed_name;
use super::records::read_small_file;
use crate::sys::host_name;

/// When this many holders have failed, the rest stop queueing up to fail one after another.
const MAX_HOLDERS: usize = 3;
const NAME_LENGTH: usize = 16;

pub(super) struct HeartbeatLock {
    /// The files of the earlier holders, then this holder's own.
    files: Vec<PathBuf>,
    heartbeat: Option<Heartbeat>,
}

impl HeartbeatLock {
    /// Waits for the lock `work`. Returns `None` if the work is done, or too many holders have failed.
    pub fn acquire(
        store: &Store,
        directory: &Path,
        work: &str,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        let (takeover, signature) = (store.settings().store.takeover(), signature(store));
        let start = Instant::now();
        let (mut seen, mut since) = ((0, Vec::new()), start);
        let mut holders: Vec<Vec<u8>> = Vec::new();
        loop {
            // Opening a directory makes NFS forget which of its names were missing.
            let _ = [directory, directory.parent().unwrap_or(directory)].map(File::open);
            if is_done() || holders.len() > MAX_HOLDERS {
                return Ok(None);
            }
            let beats = read_beats(directory, work);
            let now = (beats.len(), beats.last().cloned().unwrap_or_default());
            if let Some(name) = now.1.get(..NAME_LENGTH)
                && !holders.iter().any(|known| known == name)
            {
                holders.push(name.to_vec());
            }
            if now != seen {
                (seen, since) = (now, Instant::now());
            }
            let is_free = (beats.last()).is_none_or(|beat| beat.ends_with(signature.as_bytes()));
            if is_free || since.elapsed() > takeover {
                let files = files(directory, work).take(beats.len() + 1).collect();
                match Self::create(files, signature.clone(), takeover) {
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

    /// Returns the lock if a process of `store` had it last. The caller holds the store's lock `work`.
    pub fn abandoned_by(store: &Store, directory: &Path, work: &str) -> Option<Self> {
        let beats = read_beats(directory, work);
        let is_ours = beats.last()?.ends_with(signature(store).as_bytes());
        is_ours.then(|| Self {
            files: files(directory, work).take(beats.len()).collect(),
            heartbeat: None,
        })
    }

    fn create(files: Vec<PathBuf>, signature: String, takeover: Duration) -> io::Result<Self> {
        let name = unique_name()?;
        let file = File::create_new(&files[files.len() - 1])?;
        let mut lock = Self {
            files,
            heartbeat: None,
        };
        let beat = move |count: u64| {
            file.write_all_at(format!("{name} {count} {signature}").as_bytes(), 0)?;
            file.sync_data()
        };
        beat(0)?;
        // If no write succeeds, another node takes over.
        lock.heartbeat = Some(Heartbeat::start(takeover, move |count| drop(beat(count)))?);
        Ok(lock)
    }
}

impl Drop for HeartbeatLock {
    fn drop(&mut self) {
        self.heartbeat = None;
        for file in self.files.iter().rev() {
            let _ = fs::remove_file(file);
        }
    }
}

/// The files of a lock's first holder, its second, and so on.
fn files(directory: &Path, work: &str) -> impl Iterator<Item = PathBuf> {
    (0..).map(move |number| directory.join(format!("{work}.{number}")))
}

fn read_beats(directory: &Path, work: &str) -> Vec<Vec<u8>> {
    let read = |file: PathBuf| read_small_file(&file).ok();
    files(directory, work).map_while(read).collect()
}

/// The end of the lines that the processes of `store` write.
fn signature(store: &Store) -> String {
    hashed_name(&[&host_name(), &store.cache_path().to_string_lossy()]) + "\n"
}
