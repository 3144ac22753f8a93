//! Finds a container's keepers, and asks them for what a step needs to join it.

use std::collections::BTreeSet;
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

impl Answer {
    fn into_reply(self) -> Option<JoinReply> {
        match self {
            Self::Reply(reply) => Some(*reply),
            Self::Silence(_) => None,
        }
    }
}

/// A name for the socket of a new keeper of `job`.
pub(super) fn socket_name(job: Option<u32>) -> Result<String> {
    let job = job.map(|job| format!(".{job}")).unwrap_or_default();
    Ok(format!("{SOCKET_PREFIX}{}{job}", unique_name()?))
}

/// The replies of a container's live keepers, each asked for when it is needed.
pub fn replies(container: &Container) -> impl Iterator<Item = JoinReply> + use<> {
    answers(container).filter_map(Answer::into_reply)
}

/// Returns `None` if the container does not run, and fails if it runs only in suspended jobs.
pub fn first_reply(container: &Container, name: &str) -> Result<Option<JoinReply>> {
    let mut silent = None;
    for answer in answers(container) {
        match answer {
            // That step is ending, and may be the last to have the container's image.
            Answer::Reply(reply) if has_ended_server(&reply) => {}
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

fn has_ended_server(reply: &JoinReply) -> bool {
    let mut servers = reply.data_servers.iter().chain([&reply.server]);
    servers.any(|server| matches!(server, StepServer::Ended))
}

/// As [`replies`], of the steps of one job.
pub fn replies_in_job(container: &Container, job: u32) -> impl Iterator<Item = JoinReply> + use<> {
    let sockets = sockets(container).into_iter();
    let of_job = sockets.filter(move |socket| job_of(socket) == Some(job));
    connections(container, of_job)
        .filter_map(ask)
        .filter_map(Answer::into_reply)
}

/// The jobs that have a step in the container, including suspended ones.
pub fn jobs(container: &Container) -> BTreeSet<u32> {
    let live = connections(container, sockets(container));
    live.filter_map(|(_, socket)| job_of(&socket)).collect()
}

/// This waits for no answer, so a suspended keeper counts at once.
pub fn has_live_keeper(container: &Container) -> bool {
    connections(container, sockets(container)).next().is_some()
}

fn answers(container: &Container) -> impl Iterator<Item = Answer> + use<> {
    connections(container, sockets(container)).filter_map(ask)
}

/// A socket's path must be short, so each is reached through a descriptor.
fn connections<S: IntoIterator<Item = PathBuf>>(
    container: &Container,
    sockets: S,
) -> impl Iterator<Item = (UnixStream, PathBuf)> + use<S> {
    let directory = File::open(container.path()).ok();
    sockets.into_iter().filter_map(move |socket| {
        let short = descriptor_path(directory.as_ref()?).join(socket.file_name()?);
        Some((UnixStream::connect(short).ok()?, socket))
    })
}

fn job_of(socket: &Path) -> Option<u32> {
    socket.extension()?.to_str()?.parse().ok()
}

fn ask((keeper, socket): (UnixStream, PathBuf)) -> Option<Answer> {
    let pid = Pid::from_raw(getsockopt(&keeper, PeerCredentials).ok()?.pid());
    let keeper = Channel::from(OwnedFd::from(keeper));
    let is_ready = |timeout| {
        let mut watched = [PollFd::new(&keeper, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, Some(&timeout))) == Ok(1)
    };
    if is_ready(SHORT_TIMEOUT) || (!pid.is_some_and(is_suspended) && is_ready(REPLY_TIMEOUT)) {
        return keeper.receive().ok()?.map(Answer::Reply);
    }
    Some(Answer::Silence(job_of(&socket)))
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
