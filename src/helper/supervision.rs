//! What slurmstepd shares with a step's tasks, so that it can end what they have started.
//!
//! Root never reads a message from them. It hands each mailbox to a helper that runs as the user.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::net::Shutdown;
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::chores::Chore;
use crate::channel::{Channel, Fd, memory_file, read_whole};

pub struct Supervision {
    /// The daemons, which end when the lifeline is cut.
    pub daemons: Roster,
    /// For a [`Save`](super::save::Save).
    pub save: Mailbox,
    /// For [`Chore`]s.
    pub chores: Mailbox,
    /// For the chore that runs the site's importer, which has the job's variables.
    pub importer_chores: Mailbox,
    lifeline: (Channel, Lifeline),
}

impl Supervision {
    pub fn new() -> io::Result<Self> {
        let (held, given) = Channel::pair()?;
        Ok(Self {
            daemons: Roster::new()?,
            save: Mailbox::new()?,
            chores: Mailbox::new()?,
            importer_chores: Mailbox::new()?,
            lifeline: (held, Lifeline(Fd::new(given))),
        })
    }

    pub fn add_chore(&self, chore: &Chore) -> io::Result<()> {
        match chore {
            Chore::Release(_) => self.importer_chores.post(chore),
            _ => self.chores.post(chore),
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
pub struct Mailbox {
    slot: Channel,
    door: Channel,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let (slot, door) = Channel::pair()?;
        Ok(Self { slot, door })
    }

    pub fn post(&self, message: &impl Serialize) -> io::Result<()> {
        self.slot.send(message)
    }

    pub fn peek<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        self.door.peek()
    }

    pub fn is_empty(&self) -> bool {
        !self.door.has_message()
    }

    pub fn empty(&self) {
        self.door.discard_messages();
    }

    /// The end that a helper collects the messages from.
    pub fn door(&self) -> io::Result<OwnedFd> {
        self.door.as_fd().try_clone_to_owned()
    }
}

/// A list of processes that forked relatives can add to and read.
pub struct Roster(File);

impl Roster {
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
