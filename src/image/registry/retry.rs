//! When to try again.

use std::time::{Duration, Instant, SystemTime};

use tracing::warn;

use super::failure::{Failure, Kind};
use super::limits::Retries;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A shorter delay is not worth a line in a job's log.
const NOTICEABLE: Duration = Duration::from_secs(2);

/// How long to go on asking a registry that does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryPolicy {
    /// One attempt, with `check_timeout` for each request: the job can start without the answer.
    Brief,
    /// The site's time limits and retries apply.
    Full,
}

/// How long one attempt waits for a byte.
#[derive(Clone, Copy)]
pub enum Wait {
    /// `check_timeout`, for the whole request.
    Brief,
    /// `stall_timeout`, doubled so many times.
    Doubled(u8),
}

/// Counts the failures in a row of one request.
pub struct Backoff {
    retries: Retries,
    failures: u8,
    silences: u8,
    was_corrupt: bool,
    since: Instant,
}

impl Backoff {
    pub fn new(retries: Retries) -> Self {
        Self {
            retries,
            failures: 0,
            silences: 0,
            was_corrupt: false,
            since: Instant::now(),
        }
    }

    /// A cache may be silent until it has all of the content, so each silence doubles the wait.
    pub fn wait(&self) -> Wait {
        Wait::Doubled(self.silences)
    }

    /// Makes `attempt` until it succeeds, or another would not help.
    pub fn repeat<T>(
        mut self,
        mut attempt: impl FnMut(Wait) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            match attempt(self.wait()) {
                Err(failure) => self.pause(&failure)?,
                success => return success,
            }
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.retries);
    }

    /// Waits until the next attempt is due, or gives `failure` back if there is to be none.
    pub fn pause(&mut self, failure: &Failure) -> Result<(), Failure> {
        let asked = match failure.kind {
            Kind::Transient | Kind::Silent => Duration::ZERO,
            Kind::Corrupt if !std::mem::replace(&mut self.was_corrupt, true) => Duration::ZERO,
            Kind::Busy(asked) if asked <= LONGEST_RETRY_AFTER => asked,
            _ => return Err(failure.clone()),
        };
        let is_silence = failure.kind == Kind::Silent;
        let limit = match is_silence {
            true => self.retries.after_silence,
            false => self.retries.after_faults,
        };
        if self.failures >= limit {
            let mut failure = failure.clone();
            if self.failures > 0 {
                failure.message += &format!(" (tried {} times)", u32::from(self.failures) + 1);
            }
            return Err(failure);
        }
        let pause = asked + jittered(self.failures);
        self.failures += 1;
        self.silences += u8::from(is_silence);
        if self.since.elapsed() + pause >= NOTICEABLE {
            warn!("{failure}; trying again in {:.1} s", pause.as_secs_f32());
        }
        std::thread::sleep(pause);
        Ok(())
    }
}

/// The random part keeps nodes that failed together from retrying together.
fn jittered(failures: u8) -> Duration {
    let ceiling = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << failures.min(16)));
    ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Reads a `Retry-After` header: seconds, or a date such as `Sun, 06 Nov 1994 08:49:37 GMT`.
pub fn retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    if let Ok(seconds) = header.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(header).ok()?;
    Some(date.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_770);
        for (header, seconds) in [
            ("12", Some(12)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(7)),
            ("Thu, 29 Feb 2024 00:00:00 GMT", Some(925_053_030)),
            ("Sat, 05 Nov 1994 08:49:37 GMT", Some(0)),
            ("Sun, 06 Jan 0000 08:49:37 GMT", None),
            ("Sunday, 06-Nov-94 08:49:37 GMT", Some(7)),
            ("-1", None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(retry_after(header, now), expected, "{header}");
        }
    }

    #[test]
    fn pauses_double_up_to_a_ceiling_and_differ() {
        for (failures, ceiling) in [(0, 250), (1, 500), (5, 8000), (255, 30_000)] {
            let pauses: Vec<_> = (0..50).map(|_| jittered(failures).as_millis()).collect();
            assert!(pauses.iter().all(|p| (ceiling / 2..=ceiling).contains(p)));
            assert!(pauses.iter().any(|&p| p != pauses[0]));
        }
    }
}
