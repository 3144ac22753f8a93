//! The process that moves the leader's messages into the step's fd stores, while the step starts.
//!
//! The kernel counts a descriptor that waits in a socket against the RLIMIT_NOFILE of its sender's
//! user, summed over all their processes. If the leader filled the stores itself, a hundred steps
//! would keep every program of that user from passing a descriptor. The forwarder has an unused uid.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use pyxis_base::channel::{Channel, VERSION};
use pyxis_base::step_ipc::StepIpc;
use pyxis_base::sys::{Orphan, become_unused_user};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The kernel's default for `fs.nr_open`.
const MOST_FILES: u64 = 1 << 20;

/// The forwarder exits once posting has ended, or once slurmstepd and the tasks have.
/// Call this in a child that is still root. If it fails, so does the leader's first post.
pub fn start_from_child(ipc: &StepIpc, posted: Channel) {
    let stores = ipc.inputs();
    let kept = Vec::from_iter(stores.into_iter().chain([&posted]).map(AsFd::as_fd));
    Orphan::run_from_child(c"pyxis-forwarder", &kept, || {
        let set = |limit| {
            setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: limit,
                    maximum: limit,
                },
            )
        };
        let _ = set(Some(MOST_FILES)).or_else(|_| set(getrlimit(Resource::Nofile).maximum));
        if become_unused_user().is_err() {
            return;
        }
        while let Some(store) =
            (posted.receive_bytes()).and_then(|[slot]| stores.get(usize::from(slot)))
        {
            let errno = forward(&posted, store)
                .err()
                .and_then(|error| error.raw_os_error());
            let _ = posted.send_bytes(&[errno.unwrap_or(0) as u8]);
        }
    })
}

/// The text of a message is in one of its descriptors, and stays unread.
fn forward(from: &Channel, to: &Channel) -> io::Result<()> {
    let descriptors = from.receive_descriptors()?;
    match &Vec::from_iter(descriptors.iter().map(OwnedFd::as_fd))[..] {
        [] => Err(io::Error::from_raw_os_error(libc::EPROTO)),
        descriptors => to.send_descriptors(VERSION, descriptors),
    }
}
