//! The connection to the kernel, which the servers of all steps in a container share.
//!
//! Slurm kills a server with its step, perhaps between its reading of a request and its reply. The
//! kernel hands out a request only once, and its sender would wait for ever. So each thread reads
//! into a **slot** of a memory file that all servers have, and a request that stays in another
//! server's slot is answered again. That is safe, because no answer depends on an earlier one.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

use super::filesystem::ImageFs;
use super::protocol::{Operation, Reply, Request};
use crate::channel::{Fd, memory_file, read_whole};
use crate::sys::shared_memory::SharedMemory;

pub const MAX_THREADS: usize = 16;
/// The least that the kernel accepts as a buffer.
const SLOT: usize = 8192;
/// One server's slots. It has a lock on them.
const SLOTS: usize = MAX_THREADS * SLOT;
/// A request that has not moved for this long is taken over.
const STALL: Duration = Duration::from_millis(500);

pub struct Connection {
    /// The mounted `/dev/fuse`. A process that has it must never touch the mount: if the last server
    /// died, nothing would end its wait.
    pub device: Fd,
    pub slots: Fd,
}

impl Connection {
    /// A mount's first server has no `slots` yet.
    pub fn new(device: Fd, slots: Option<Fd>) -> io::Result<Self> {
        let slots = slots.map_or_else(|| memory_file("requests").map(Fd::new), Ok)?;
        Ok(Self { device, slots })
    }

    /// Answers the kernel until the file system is gone. While another server does so, this one only
    /// waits, and has no use for `filesystem`.
    pub(super) fn serve(
        &self,
        threads: usize,
        filesystem: impl FnOnce() -> ImageFs,
    ) -> io::Result<()> {
        // Opening the file anew gives this server locks of its own.
        let path = format!("/proc/self/fd/{}", self.slots.as_fd().as_raw_fd());
        let file = Arc::new(File::options().read(true).write(true).open(path)?);
        let Some(own) = self.wait_for_turn(&file)? else {
            return Ok(());
        };
        let (filesystem, mut slots) = (&filesystem(), SharedMemory::map(&file, own, SLOTS)?);
        // An earlier server may have left requests there.
        for slot in slots.bytes().chunks_mut(SLOT) {
            self.answer(filesystem, slot, &mut Reply::default());
        }
        let (sender, outcomes) = channel();
        thread::scope(|scope| {
            for (slot, sender) in slots.bytes().chunks_mut(SLOT).zip(vec![sender; threads]) {
                let work = move || sender.send(self.answer_all(filesystem, slot));
                // A user's limit on processes may leave fewer threads.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            let mut earlier = Vec::new();
            loop {
                match outcomes.recv_timeout(STALL) {
                    Ok(outcome) => return outcome,
                    Err(RecvTimeoutError::Timeout) => {
                        self.answer_stalled(filesystem, &file, own, &mut earlier);
                    }
                    Err(_) => return Err(io::Error::other("cannot start a thread")),
                }
            }
        })
    }

    /// Returns the offset of this server's slots once the first server has gone, or has left requests
    /// waiting, as when its job is suspended. Returns `None` if the file system is gone.
    fn wait_for_turn(&self, file: &Arc<File>) -> io::Result<Option<u64>> {
        if lock(file, 0, Wait::No)? {
            return Ok(Some(0));
        }
        let ((sender, first_has_gone), waiting) = (channel(), file.clone());
        thread::Builder::new().spawn(move || sender.send(lock(&waiting, 0, Wait::Yes)))?;
        let (mut earlier, mut was_queued) = (Vec::new(), false);
        loop {
            if let Ok(locked) = first_has_gone.recv_timeout(STALL) {
                return locked.map(|_| Some(0));
            }
            let mut device = [PollFd::new(&self.device, PollFlags::IN)];
            retry_on_intr(|| poll(&mut device, Some(&Timespec::default())))?;
            if device[0].revents().contains(PollFlags::ERR) {
                return Ok(None);
            }
            let is_queued = device[0].revents().contains(PollFlags::IN);
            let now = read_whole(file)?;
            if (is_queued && was_queued) || stalled(&earlier, &now).next().is_some() {
                let mut offsets = (1..).map(|number| number * SLOTS as u64);
                let take = |at| {
                    lock(file, at, Wait::No)
                        .map(|is| is.then_some(at))
                        .transpose()
                };
                return offsets.find_map(take).transpose();
            }
            (earlier, was_queued) = (now, is_queued);
        }
    }

    fn answer_all(&self, filesystem: &ImageFs, slot: &mut [u8]) -> io::Result<()> {
        let mut reply = Reply::default();
        loop {
            match rustix::io::read(&self.device, &mut *slot) {
                Ok(_) => self.answer(filesystem, slot, &mut reply),
                Err(Errno::INTR | Errno::AGAIN | Errno::NOENT) => {}
                Err(Errno::NODEV | Errno::CONNABORTED) => return Ok(()),
                Err(other) => return Err(other.into()),
            }
        }
    }

    /// Answers the request in `slot`, if it has one, and empties it.
    fn answer(&self, filesystem: &ImageFs, slot: &mut [u8], reply: &mut Reply) {
        let needs_reply = |request: &Request| !matches!(request.operation, Operation::Forget);
        if let Some(request) = Request::parse(slot).filter(needs_reply) {
            let outcome = filesystem.answer(&request, reply);
            // This fails if the request has been answered already, or its sender has given up.
            let _ = rustix::io::write(&self.device, reply.finish(request.id, outcome));
        }
        Request::erase(slot);
    }

    /// Answers the requests in other servers' slots that were in `earlier` too.
    fn answer_stalled(&self, filesystem: &ImageFs, file: &File, own: u64, earlier: &mut Vec<u8>) {
        let has_others = file
            .metadata()
            .is_ok_and(|found| found.len() > SLOTS as u64);
        let Some(Ok(mut now)) = has_others.then(|| read_whole(file)) else {
            return;
        };
        now[own as usize..][..SLOTS].fill(0);
        for slot in stalled(earlier, &now) {
            self.answer(filesystem, &mut slot.to_vec(), &mut Reply::default());
        }
        *earlier = now;
    }
}

/// The slots that hold the same request in two readings of the file. Neither is then a torn one.
fn stalled<'a>(earlier: &'a [u8], now: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let pairs = earlier.chunks(SLOT).zip(now.chunks(SLOT));
    let is_stalled = |(earlier, now): &(_, &[u8])| Request::parse(now).is_some() && earlier == now;
    pairs.filter(is_stalled).map(|(_, now)| now)
}

enum Wait {
    Yes,
    No,
}

/// Takes the lock of the slots at `offset`. Returns false if another server has it.
fn lock(file: &File, offset: u64, wait: Wait) -> io::Result<bool> {
    let range = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: offset as _,
        l_len: 1,
        l_pid: 0,
    };
    let request = match wait {
        Wait::Yes => FcntlArg::F_OFD_SETLKW(&range),
        Wait::No => FcntlArg::F_OFD_SETLK(&range),
    };
    match fcntl(file, request) {
        Err(nix::errno::Errno::EAGAIN) => Ok(false),
        outcome => Ok(outcome.map(|_| true)?),
    }
}
