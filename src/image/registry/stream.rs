//! A range of a blob over one connection at a time, resumed when that breaks.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use reqwest::Method;
use reqwest::blocking::Response;
use reqwest::header::{CONTENT_RANGE, HeaderMap, HeaderValue, RANGE};

use super::failure::{Failure, Kind};
use super::mirrors::{Mirrors, ServerId};
use super::response;
use super::retry::{Backoff, RetryPolicy};
use super::session::Session;
use crate::image::Digest;

/// A connection that delivers this many bytes resets the count of retries.
const REAL_PROGRESS: u64 = 16 << 10;

#[derive(Clone)]
pub struct Blob {
    pub mirrors: Arc<Mirrors>,
    pub digest: Digest,
    pub size: u64,
    pub retries: u8,
    /// Another layer has failed, so a retry of this one would only delay the error.
    pub has_pull_failed: Arc<AtomicBool>,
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
            match self.blob.mirrors.ask(|session| self.request(session)) {
                Ok((connection, server)) => {
                    (self.connection, self.server) = (Some(connection), Some(server));
                    self.connected_at = self.range.start;
                }
                Err(failure) => self.pause(failure)?,
            }
        }
    }

    fn request(&self, session: &Session) -> Result<Response, Failure> {
        let (Range { start, end }, Blob { digest, size, .. }) = (&self.range, &self.blob);
        let mut headers = HeaderMap::new();
        if end - start < *size {
            let range = HeaderValue::try_from(format!("bytes={start}-{}", end - 1));
            headers.extend(range.ok().map(|range| (RANGE, range)));
        }
        let path = format!("blobs/{digest}");
        let get = |headers| session.request(Method::GET, &path, headers, RetryPolicy::Full);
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
            }
            self.pause(failure)?;
        }
    }
}
