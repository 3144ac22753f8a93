//! Finds a container's keepers, and asks them for what a step needs to join it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::Pid;

use crate::channel::Channel;
use crate::messages::{JoinReply, StepServer};
use crate::runtime::processes::is_suspended;
use crate::runtime::root::descriptor_path;
use crate::store::container::{Container, unique_name};

const SOCKET_PREFIX: &str = "keeper-";
/// A keeper answers at once unless its job is suspended.
const REPLY_TIMEOUT: Timespec = Timespec {
    tv_sec: 9,
    tv_nsec: 0,
};
/// For a keeper that is seen to be suspended.
const SHORT_TIMEOUT: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

enum Answer {
    Reply(Box<JoinReply>),
    /// The keeper lives, but does not answer. Its socket's name may tell its job.
    Silence(Option<u32>),
}

/// A name for the socket of a new keeper of `job`.
pub(super) fn socket_name(job: Option<u32>) -> Result<String> {
    let job = job.map(|job| format!(".{job}")).unwrap_or_default();
    Ok(format!("{SOCKET_PREFIX}{}{job}", unique_name()?))
}

/// The replies of a container's live keepers, each asked for when it is needed.
pub fn replies(container: &Container) -> impl Iterator<Item = JoinReply> + use<> {
    answers(container).filter_map(|answer| match answer {
        Answer::Reply(reply) => Some(*reply),
        Answer::Silence(_) => None,
    })
}

/// Returns `None` if the container does not run, and fails if it runs only in suspended jobs.
pub fn first_reply(container: &Container, name: &str) -> Result<Option<JoinReply>> {
    let mut silent = None;
    for answer in answers(container) {
        match answer {
            // That step is ending, and may be the last to have the container's image.
            Answer::Reply(reply) if matches!(reply.server, StepServer::Ended) => {}
            Answer::Reply(reply) => return Ok(Some(*reply)),
            Answer::Silence(job) => silent = Some(job),
        }
    }
    let Some(job) = silent else {
        return Ok(None);
    };
    let job = job.map_or("a job or command".into(), |job| format!("job {job}"));
    bail!(
        "the container {name} runs in {job}, which is suspended or does not answer: try again when \
         that has resumed or ended"
    )
}

fn answers(container: &Container) -> impl Iterator<Item = Answer> + use<> {
    let directory = File::open(container.path()).ok();
    sockets(container).into_iter().filter_map(move |socket| {
        ask(&descriptor_path(directory.as_ref()?).join(socket.file_name()?))
    })
}

fn ask(socket: &Path) -> Option<Answer> {
    let keeper = UnixStream::connect(socket).ok()?;
    let pid = Pid::from_raw(getsockopt(&keeper, PeerCredentials).ok()?.pid());
    let keeper = Channel::from(OwnedFd::from(keeper));
    let is_ready = |timeout| {
        let mut watched = [PollFd::new(&keeper, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, Some(&timeout))) == Ok(1)
    };
    if is_ready(SHORT_TIMEOUT) || (!pid.is_some_and(is_suspended) && is_ready(REPLY_TIMEOUT)) {
        return keeper.receive().ok()?.map(Answer::Reply);
    }
    let job = socket
        .extension()
        .and_then(|job| job.to_str()?.parse().ok());
    Some(Answer::Silence(job))
}

/// The sockets of a container's keepers, also of those that were killed.
pub fn sockets(container: &Container) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(container.path())
        .into_iter()
        .flatten()
        .flatten();
    let sockets = entries.filter(|e| e.file_name().to_string_lossy().starts_with(SOCKET_PREFIX));
    sockets.map(|entry| entry.path()).collect()
}
