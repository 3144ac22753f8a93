//! What slurmstepd shares with a step's tasks, so that it can end what they have started.
//!
//! Root never reads a message from them. It hands each store to a helper that runs as the user.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::net::Shutdown;
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Fd, memory_file, read_whole};
use crate::messages::Cleanup;

pub struct StepIpc {
    /// The daemons, which end when the lifeline is cut.
    pub daemons: PidList,
    /// For a [`Save`](super::save::Save).
    pub save: FdStore,
    /// For [`Cleanup`]s.
    pub cleanups: FdStore,
    /// For the cleanup that runs the site's importer, which has the job's variables.
    pub importer_cleanups: FdStore,
    lifeline: (Channel, Lifeline),
}

impl StepIpc {
    pub fn new() -> io::Result<Self> {
        let (held, given) = Channel::pair()?;
        Ok(Self {
            daemons: PidList::new()?,
            save: FdStore::new()?,
            cleanups: FdStore::new()?,
            importer_cleanups: FdStore::new()?,
            lifeline: (held, Lifeline(Fd::new(given))),
        })
    }

    pub fn add_cleanup(&self, cleanup: &Cleanup) -> io::Result<()> {
        match cleanup {
            Cleanup::Release(_) => self.importer_cleanups.post(cleanup),
            _ => self.cleanups.post(cleanup),
        }
    }

    pub fn lifeline(&self) -> Lifeline {
        self.lifeline.1.clone()
    }

    /// Unlike closing, this also works from a process that has only a copy of the descriptor.
    pub fn cut_lifeline(&self) {
        let _ = rustix::net::shutdown(&self.lifeline.0, Shutdown::Both);
    }
}

/// Tells a daemon when its step is over, or slurmstepd has died.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lifeline(Fd);

impl Lifeline {
    pub fn wait_until_cut(&self) {
        let _ = rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut [0]));
    }
}

/// Keeps messages, and the descriptors in them, after their sender has gone.
pub struct FdStore {
    sender: Channel,
    receiver: Channel,
}

impl FdStore {
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = Channel::pair()?;
        Ok(Self { sender, receiver })
    }

    pub fn post(&self, message: &impl Serialize) -> io::Result<()> {
        self.sender.send(message)
    }

    pub fn peek<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.receiver.peek()
    }

    pub fn is_empty(&self) -> bool {
        !self.receiver.has_message()
    }

    pub fn clear(&self) {
        self.receiver.discard_messages();
    }

    /// The end that a helper collects the messages from.
    pub fn receiver(&self) -> io::Result<OwnedFd> {
        self.receiver.as_fd().try_clone_to_owned()
    }
}

/// A list of processes that forked relatives can add to and read.
pub struct PidList(File);

impl PidList {
    pub fn new() -> io::Result<Self> {
        let file = memory_file("roster")?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Self(file))
    }

    pub fn add(&self, pid: Pid) -> io::Result<()> {
        (&self.0).write_all(&pid.as_raw_nonzero().get().to_ne_bytes())
    }

    pub fn members(&self) -> Vec<Pid> {
        let bytes = read_whole(&self.0).unwrap_or_default();
        let numbers = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| i32::from_ne_bytes(word));
        numbers.filter_map(Pid::from_raw).collect()
    }
}
