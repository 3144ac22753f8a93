//! Why a request failed, and what may be done about it.

use std::error::Error;
use std::io;
use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A refused or broken connection, or a server's error. A retry may help.
    Transient,
    /// Nothing came in time. A cache may be fetching the content, so a longer wait may help.
    Silent,
    /// The server said when to come back.
    Busy(Duration),
    /// No such host, or no trusted one: trying again will not help.
    Unreachable,
    /// The server does not speak TLS.
    PlainHttp,
    /// Content that does not match its digest.
    Corrupt,
    /// The server has no such image or blob.
    Missing,
    /// The server sent a whole blob when asked for a part.
    NoRanges,
    /// An error status that has no meaning in the protocol.
    Rejected,
    /// The registry answered 403.
    Forbidden,
    /// Any other definite answer.
    Refused,
}

impl Kind {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure {
            kind: self,
            message: message.into(),
        }
    }

    pub fn is_temporary(self) -> bool {
        matches!(self, Self::Transient | Self::Silent | Self::Busy(_))
    }

    pub fn is_outage(self) -> bool {
        self.is_temporary() || matches!(self, Self::Unreachable | Self::PlainHttp)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Kind::Refused.because(format!("{error:#}"))
    }
}

/// Whether the registry gave no answer, as opposed to one that says no.
pub fn is_outage(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let wrapped = || cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref();
        let failure = cause.downcast_ref::<Failure>().or_else(wrapped);
        failure.is_some_and(|failure| failure.kind.is_outage())
    })
}

pub fn root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    loop {
        // `io::Error::source` skips the error that it wraps.
        let wrapped = error.downcast_ref().and_then(io::Error::get_ref);
        match wrapped.map(|inner| inner as _).or_else(|| error.source()) {
            Some(inner) => error = inner,
            None => return error,
        }
    }
}
