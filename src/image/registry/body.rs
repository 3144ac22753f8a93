//! The body of an upload, which may take any time for as long as it moves.

use std::io::{self, Read};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use reqwest::blocking::{Client, Request, Response};

use super::address::host_of;
use super::failure::{Failure, Kind};
use super::limits::TimeLimit;
use crate::image::layer::Rewound;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A registry reads a blob again or moves it before it answers, so that wait doubles this often.
const DOUBLINGS_FOR_ANSWER: u8 = 2;
/// Socket buffers take a body of this size at once, and no registry needs long for it.
const SMALL_BYTES: u64 = 1 << 20;

pub struct Body<'a> {
    pub size: u64,
    /// Each attempt opens the content anew.
    pub open: &'a dyn Fn() -> Result<Box<dyn Read + Send>>,
    /// It is told how far the current attempt has come.
    pub on_progress: &'a dyn Fn(u64),
}

struct State {
    sent: u64,
    /// Since when the connection has taken no byte. `None` while the source, which has limits of its
    /// own, is being read.
    idle_since: Option<Instant>,
    source_error: Option<io::Error>,
    is_abandoned: bool,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Watched(Box<dyn Read + Send>, Shared);

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.lock().idle_since = None;
        let outcome = self.0.read(buffer);
        let mut state = self.1.lock();
        state.idle_since = Some(Instant::now());
        match outcome {
            Ok(count) if !state.is_abandoned => {
                state.sent += count as u64;
                Ok(count)
            }
            other => {
                state.source_error = other.err();
                Err(io::Error::other("the upload has ended"))
            }
        }
    }
}

impl Body<'_> {
    /// Executes `request` on a thread, which is left behind if the upload stalls for `limit`.
    pub(super) fn send(
        &self,
        client: Client,
        mut request: Request,
        limit: TimeLimit,
    ) -> Result<reqwest::Result<Response>, Failure> {
        let (content, host) = ((self.open)()?, host_of(request.url()));
        let shared = Shared(Arc::new(Mutex::new(State {
            sent: 0,
            idle_since: Some(Instant::now()),
            source_error: None,
            is_abandoned: false,
        })));
        let content = Watched(content, shared.clone());
        *request.body_mut() = Some(reqwest::blocking::Body::sized(content, self.size));
        let (sender, outcome) = channel();
        (thread::Builder::new().spawn(move || drop(sender.send(client.execute(request)))))
            .context("cannot start a thread")?;
        loop {
            let outcome = outcome.recv_timeout(CHECK_INTERVAL);
            let mut state = shared.lock();
            (self.on_progress)(state.sent);
            match (outcome, state.source_error.take()) {
                (_, Some(error)) if Rewound::is_in(&error) => {
                    return Err(Kind::Corrupt.because(error.to_string()));
                }
                (_, Some(error)) => {
                    return Err(anyhow::Error::new(error).context("cannot read it").into());
                }
                // The client gives no answer that comes before the body's end, such as a proxy's 413.
                (Ok(Err(_)), None) if (1..self.size).contains(&state.sent) => {
                    return Err(Kind::Transient.because(format!(
                        "the connection to {host} was closed after {} of {}, as by a limit on an upload's size or a quota",
                        HumanBytes(state.sent),
                        HumanBytes(self.size)
                    )));
                }
                (Ok(outcome), None) => return Ok(outcome),
                (Err(RecvTimeoutError::Disconnected), None) => {
                    return Err(Kind::Transient.because(format!("the upload to {host} broke off")));
                }
                (Err(RecvTimeoutError::Timeout), None) => {}
            }
            let limit = match state.sent == self.size && self.size > SMALL_BYTES {
                true => limit.doubled(DOUBLINGS_FOR_ANSWER),
                false => limit,
            };
            let idle = state.idle_since.map(|since| since.elapsed());
            if idle
                .zip(limit.duration)
                .is_some_and(|(idle, most)| idle > most)
            {
                state.is_abandoned = true;
                let message = format!("the upload to {host} stalled: no progress {limit}");
                return Err(Kind::Silent.because(message));
            }
        }
    }
}
