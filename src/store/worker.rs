//! Runs work for root in a forked process that has another user's ids.
//!
//! The worker replies with one status byte and text of a limited length, whose control characters root replaces.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{DumpableBehavior, Signal, WaitId, WaitIdOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::process::{Credentials, Fork};

const SUCCESS: u8 = b'+';
const FAILURE: u8 = b'-';
const MAX_REPLY_BYTES: usize = 16 << 20;

/// How long root waits for a killed worker to exit. A file system that the user serves through
/// FUSE can keep the worker from ever exiting.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs `work` as `user`, and returns its text. The caller must have one thread.
///
/// The user can stop the worker or hold a lock that it needs, so the worker is killed after
/// `timeout`. Pass `None` only for a uid that no user has.
pub(super) fn work_as(
    user: &Credentials,
    timeout: Option<Duration>,
    work: impl FnOnce() -> Result<String>,
) -> Result<String> {
    let (reader, mut writer) = UnixStream::pair()?;
    let run = move || {
        user.assume()
            .with_context(|| format!("cannot become uid {}", user.uid))?;
        // That user's other processes must not get at root's memory and descriptors.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        rustix::thread::set_no_new_privs(true)?;
        work()
    };
    let worker = Fork::run(move || {
        let (status, text) = match run() {
            Ok(text) => (SUCCESS, text),
            Err(error) => (FAILURE, format!("{error:#}")),
        };
        let _ = writer.write_all(&[&[status], text.as_bytes()].concat());
    })?;
    let reply = read_reply(reader, timeout);
    kill_and_reap(worker);
    parse_reply(&reply?)
}

/// As [`work_as`], for work whose result is a value.
pub(crate) fn ask_as<T: Serialize + DeserializeOwned>(
    user: &Credentials,
    timeout: Duration,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let reply = work_as(user, Some(timeout), || Ok(serde_json::to_string(&work()?)?))?;
    serde_json::from_str(&reply).context("the reply of the worker process was cut off")
}

/// Reads until the worker closes the socket. The timeout is for the whole reply.
fn read_reply(mut socket: UnixStream, timeout: Option<Duration>) -> Result<Vec<u8>> {
    let start = Instant::now();
    let (mut reply, mut length) = (vec![0; MAX_REPLY_BYTES], 0);
    while length < reply.len() {
        if let Some(timeout) = timeout {
            let left = timeout.saturating_sub(start.elapsed());
            if left.is_zero() {
                bail!(
                    "the worker process did not finish in {} s, and was killed",
                    timeout.as_secs()
                );
            }
            socket.set_read_timeout(Some(left))?;
        }
        match socket.read(&mut reply[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(other) => return Err(other.into()),
        }
    }
    reply.truncate(length);
    Ok(reply)
}

fn parse_reply(reply: &[u8]) -> Result<String> {
    // An error may quote the user's file names, and is printed on root's terminal.
    let is_escape = |c: char| c.is_control() && c != '\n';
    let text = |bytes| String::from_utf8_lossy(bytes).replace(is_escape, "?");
    match reply {
        [SUCCESS, rest @ ..] => Ok(text(rest)),
        [FAILURE, rest @ ..] => bail!(text(rest)),
        _ => bail!("the worker process died"),
    }
}

fn kill_and_reap(worker: Fork) {
    let _ = rustix::process::kill_process(worker.pid(), Signal::KILL);
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let is_running = || {
        matches!(
            rustix::process::waitid(WaitId::Pid(worker.pid()), options),
            Ok(None)
        )
    };
    let start = Instant::now();
    while is_running() {
        if start.elapsed() > EXIT_TIMEOUT {
            // Dropping it would wait without a deadline.
            return std::mem::forget(worker);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_a_status_byte_and_printable_text() {
        let replies: [(&[u8], Result<&str, &str>); 6] = [
            (b"+", Ok("")),
            (b"+sha256:12", Ok("sha256:12")),
            (b"-no space", Err("no space")),
            (b"-\x1b[2J\xff", Err("?[2J\u{fffd}")),
            (b"", Err("the worker process died")),
            (b"{\"Ok\":null}", Err("the worker process died")),
        ];
        for (reply, expected) in replies {
            let parsed = parse_reply(reply).map_err(|error| error.to_string());
            assert_eq!(parsed.as_deref().map_err(String::as_str), expected);
        }
    }
}
