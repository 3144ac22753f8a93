//! A range of a blob over one connection at a time, resumed when that breaks.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use reqwest::blocking::Response;
use reqwest::header::{CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};
use reqwest::{Method, Url};

use super::connections::Share;
use super::failure::{Failure, Kind};
use super::limits::Retries;
use super::mirrors::{Mirrors, ServerId};
use super::response;
use super::retry::Backoff;
use super::session::{Session, Target};
use crate::image::Digest;

/// A connection that delivers this many bytes resets the count of retries.
const REAL_PROGRESS: u64 = 16 << 10;

#[derive(Clone)]
pub struct Blob {
    pub mirrors: Arc<Mirrors>,
    pub digest: Digest,
    pub size: u64,
    pub retries: Retries,
    pub redirect: Arc<Redirect>,
    pub share: Arc<Share>,
    /// Another layer has failed, so a retry of this one would only delay the error.
    pub has_pull_failed: Arc<AtomicBool>,
}

/// Where a server last redirected a request for the blob to. Later parts go straight there, since
/// registries limit the rate of requests.
#[derive(Default)]
pub struct Redirect(Mutex<Option<(ServerId, Url)>>);

impl Redirect {
    fn lock(&self) -> MutexGuard<'_, Option<(ServerId, Url)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forget(&self) {
        *self.lock() = None;
    }
}

/// What to do if a server answers a request for a range with the whole blob.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfNoRanges {
    SkipAhead,
    Fail,
}

pub struct Stream {
    blob: Blob,
    /// What is still to be read. Its end may be moved down.
    pub range: Range<u64>,
    /// Where the last bytes came from.
    pub server: Option<ServerId>,
    if_no_ranges: IfNoRanges,
    connection: Option<Response>,
    connected_at: u64,
    backoff: Backoff,
}

impl Stream {
    pub fn new(blob: &Blob, range: Range<u64>, if_no_ranges: IfNoRanges) -> Self {
        Self {
            blob: blob.clone(),
            connected_at: range.start,
            range,
            server: None,
            if_no_ranges,
            connection: None,
            backoff: Backoff::new(blob.retries),
        }
    }

    fn pause(&mut self, failure: Failure) -> Result<(), Failure> {
        self.backoff.pause(&failure)?;
        match self.blob.has_pull_failed.load(Relaxed) {
            true => Err(failure),
            false => Ok(()),
        }
    }

    pub fn connect(&mut self) -> Result<&mut Response, Failure> {
        loop {
            if let Some(connection) = self.connection.take() {
                return Ok(self.connection.insert(connection));
            }
            match self.open() {
                Ok((connection, server)) => {
                    (self.connection, self.server) = (Some(connection), Some(server));
                    self.connected_at = self.range.start;
                }
                Err(failure) => self.pause(failure)?,
            }
        }
    }

    fn open(&self) -> Result<(Response, ServerId), Failure> {
        let Blob {
            mirrors, redirect, ..
        } = &self.blob;
        let known = redirect.lock().clone();
        if let Some((server, url)) = known {
            let failure = match self.request(mirrors.session(server), Target::Address(&url)) {
                Ok(answer) => return Ok((answer, server)),
                Err(failure) => failure,
            };
            // Another part may have got a newer address in the meantime.
            redirect.lock().take_if(|(_, current)| *current == url);
            // Any other failure may mean that the address has expired, and costs no retry.
            if matches!(failure.kind, Kind::Silent | Kind::Busy(_)) {
                return Err(failure);
            }
        }
        let path = format!("blobs/{}", self.blob.digest);
        let (answer, server) = mirrors.ask(|session| self.request(session, Target::Path(&path)))?;
        let url = answer.url();
        if !(mirrors.session(server).endpoint.serves(url) && url.path().ends_with(&path)) {
            *redirect.lock() = Some((server, url.clone()));
        }
        Ok((answer, server))
    }

    fn request(&self, session: &Session, target: Target) -> Result<Response, Failure> {
        let (Range { start, end }, Blob { digest, size, .. }) = (&self.range, &self.blob);
        let mut headers = HeaderMap::new();
        if end - start < *size {
            let range = HeaderValue::try_from(format!("bytes={start}-{}", end - 1));
            headers.extend(range.ok().map(|range| (RANGE, range)));
        }
        let get = |headers| session.request(Method::GET, target, headers, self.backoff.wait());
        let whole = HeaderMap::new();
        let mut answer = match get(&headers) {
            Err(failure) if failure.kind == Kind::Rejected && !headers.is_empty() => get(&whole)?,
            other => other?,
        };
        let wrong =
            |what: String| Kind::Corrupt.because(format!("{} {what}", session.endpoint.host));
        if answer.status() == 206 {
            let range = response::header(&answer, CONTENT_RANGE).unwrap_or_default();
            return match range.starts_with(&format!("bytes {start}-")) {
                true => Ok(answer),
                false => Err(wrong(format!("sent the wrong range of {digest}"))),
            };
        }
        if let Some(length) = answer.content_length().filter(|length| length != size) {
            return Err(wrong(format!(
                "sent the wrong size: {length} bytes for {digest}, which must have {size}"
            )));
        }
        if *start > 0 && self.if_no_ranges == IfNoRanges::Fail {
            return Err(
                Kind::NoRanges.because(format!("{} serves no ranges", session.endpoint.host))
            );
        }
        match io::copy(&mut (&mut answer).take(*start), &mut io::sink()) {
            Ok(_) => Ok(answer),
            Err(error) => Err(response::broken(&answer, &error)),
        }
    }

    /// Returns 0 only at the end of the range, or for an empty buffer.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Failure> {
        let room = (self.range.end - self.range.start).min(buffer.len() as u64) as usize;
        if room == 0 {
            return Ok(0);
        }
        loop {
            let connection = self.connect()?;
            let error = match connection.read(&mut buffer[..room]) {
                Ok(0) => io::ErrorKind::UnexpectedEof.into(),
                Ok(count) => {
                    self.range.start += count as u64;
                    if self.range.is_empty() {
                        self.connection = None;
                    }
                    return Ok(count);
                }
                Err(error) => error,
            };
            let failure = response::broken(connection, &error);
            self.connection = None;
            if self.range.start - self.connected_at >= REAL_PROGRESS {
                self.backoff.reset();
            } else if let Some(server) = self.server {
                self.blob.mirrors.demote(server, &failure);
                self.blob.redirect.forget();
            }
            self.pause(failure)?;
        }
    }
}
