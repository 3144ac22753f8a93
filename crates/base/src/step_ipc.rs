//! What slurmstepd shares with a step's tasks, so that it can end what they have started.
//!
//! The leader leaves messages in fd stores, which are sockets of slurmstepd's that nobody reads
//! until the messages are needed. The descriptors in them so outlast a SIGKILL to the whole step.
//! Root never reads such a message: it gives the socket to a helper that runs as the user.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::fs::OFlags;
use rustix::io::retry_on_intr;
use rustix::net::RecvFlags;
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Fd, memory_file, read_whole};

/// The fd stores of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// For the step's other tasks.
    JoinInfo,
    Save,
    /// For the helper that finishes the copy of a named container's `.sqsh`.
    Copy,
    /// For the cleanup that runs the site's importer, and so must stay in the job's cgroups.
    Release,
    Cleanup,
}

const SLOTS: usize = Slot::Cleanup as usize + 1;

pub struct StepIpc {
    /// The daemons, which end when the lifeline is cut.
    pub daemons: PidList,
    stores: [FdStore; SLOTS],
    /// A slot's number and then a message go in. The `errno` of storing it comes back.
    forwarder: Channel,
    /// How many messages this process has posted.
    posted: AtomicU32,
    lifeline: (Channel, Lifeline),
}

impl StepIpc {
    /// Also returns the forwarder's end of the connection that [`Self::post`] uses.
    pub fn new() -> io::Result<(Self, Channel)> {
        let (held, given) = Channel::pair()?;
        let (forwarder, posted) = Channel::pair()?;
        let store = FdStore::new;
        let ipc = Self {
            daemons: PidList::new()?,
            stores: [store()?, store()?, store()?, store()?, store()?],
            forwarder,
            posted: AtomicU32::new(0),
            lifeline: (held, Lifeline(Fd::new(given))),
        };
        Ok((ipc, posted))
    }

    pub fn store(&self, slot: Slot) -> &FdStore {
        &self.stores[slot as usize]
    }

    /// The ends that the forwarder writes to, by the number of their slot.
    pub fn inputs(&self) -> [&Channel; SLOTS] {
        self.stores.each_ref().map(|store| &store.sender)
    }

    /// Gives `message` to the forwarder, without waiting for it.
    pub fn post(&self, slot: Slot, message: &impl Serialize) -> io::Result<()> {
        self.forwarder
            .send_bytes(&[slot as u8])
            .map_err(|_| forwarder_ended())?;
        self.forwarder.send(message)?;
        self.posted.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// Returns once all that this process has posted is in the fd stores.
    pub fn flush(&self) -> io::Result<()> {
        for _ in 0..self.posted.swap(0, Ordering::Relaxed) {
            let [errno] = self.forwarder.receive_bytes().ok_or_else(forwarder_ended)?;
            if errno != 0 {
                return Err(io::Error::from_raw_os_error(errno.into()));
            }
        }
        Ok(())
    }

    /// Lets the forwarder exit.
    pub fn end_posting(&self) {
        self.forwarder.shut_down();
    }

    pub fn lifeline(&self) -> Lifeline {
        self.lifeline.1.clone()
    }

    /// The byte tells this from the death of slurmstepd, which only closes the socket.
    pub fn cut_lifeline(&self) {
        let _ = self.lifeline.0.send_bytes(&[0]);
        self.lifeline.0.shut_down();
    }
}

fn forwarder_ended() -> io::Error {
    io::Error::other("the process that keeps the step's descriptors has ended")
}

/// Tells a daemon when its step is over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lifeline(Fd);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifelineEnd {
    /// The tasks have ended, and slurmstepd will have the container cleaned up.
    Cut,
    /// slurmstepd has died. The tasks may still run, and its fd stores are gone.
    Lost,
}

impl Lifeline {
    pub fn wait(&self) -> LifelineEnd {
        // All of the step's daemons read the same socket.
        match retry_on_intr(|| rustix::net::recv(&self.0, &mut [0], RecvFlags::PEEK)) {
            Ok((_, 1)) => LifelineEnd::Cut,
            _ => LifelineEnd::Lost,
        }
    }
}

/// Keeps messages, and the descriptors in them, after their sender has gone.
pub struct FdStore {
    sender: Channel,
    receiver: Channel,
}

impl FdStore {
    fn new() -> io::Result<Self> {
        let (sender, receiver) = Channel::pair()?;
        Ok(Self { sender, receiver })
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
    pub fn output(&self) -> io::Result<OwnedFd> {
        self.receiver.as_fd().try_clone_to_owned()
    }
}

/// A list of processes that forked relatives can add to and read.
pub struct PidList(File);

impl PidList {
    pub fn new() -> io::Result<Self> {
        let file = memory_file("pids")?;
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
