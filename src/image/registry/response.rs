//! Reading answers: small bodies, and what an error status means.

use std::io::{self, Read};
use std::time::SystemTime;

use reqwest::blocking::Response;
use reqwest::header::{AsHeaderName, RETRY_AFTER};

use super::address::host_of;
use super::failure::{Failure, Kind, root_cause};
use super::limits::TimeLimit;
use super::retry::retry_after;

pub const MAX_ERROR_BODY: u64 = 64 << 10;

pub fn header(response: &Response, name: impl AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// Reads the body, but at most `limit + 1` bytes, so that the caller can tell an overlong one.
pub fn body(mut response: Response, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut content = Vec::new();
    match (&mut response).take(limit + 1).read_to_end(&mut content) {
        Ok(_) => Ok(content),
        Err(error) => Err(broken(&response, &error)),
    }
}

/// Reads a body that is of no use, so that its connection can serve the next request.
pub fn discard(response: Response) {
    let _ = body(response, MAX_ERROR_BODY);
}

pub fn broken(response: &Response, error: &io::Error) -> Failure {
    let inner = error.get_ref().and_then(|inner| inner.downcast_ref());
    let host = host_of(response.url());
    match response.extensions().get::<TimeLimit>() {
        Some(limit) if inner.is_some_and(reqwest::Error::is_timeout) => {
            Kind::Silent.because(format!("the download from {host} stalled: no byte {limit}"))
        }
        _ => Kind::Transient.because(format!(
            "the download from {host} broke off: {}",
            root_cause(error)
        )),
    }
}

/// Whether a registry gave this answer, and not another web server at its address.
pub fn is_from_registry(response: &Response) -> bool {
    matches!(response.status().as_u16(), 200..300 | 401)
        || header(response, "docker-distribution-api-version").is_some()
}

/// The failure that an error status stands for. The body is not quoted.
pub fn status_failure(response: &Response) -> Failure {
    let (host, status) = (host_of(response.url()), response.status());
    let mut message = format!("{host} answered {status}");
    let asked = header(response, RETRY_AFTER).and_then(|h| retry_after(h, SystemTime::now()));
    let kind = match (status.as_u16(), asked) {
        (429 | 503, Some(asked)) => {
            message += &format!(" and asks for a pause of {} s", asked.as_secs());
            Kind::Busy(asked)
        }
        (501 | 505, _) => Kind::Rejected,
        (408 | 425 | 429 | 500.., _) => Kind::Transient,
        (407, _) => Kind::Unreachable,
        _ => Kind::Rejected,
    };
    kind.because(message)
}
