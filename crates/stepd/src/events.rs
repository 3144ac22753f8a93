//! The lines in slurmd's log about a step's container.
//!
//! SPANK calls root only before and after the tasks run, so a task logs its own start. Root logs a
//! save, and a start whose task was killed. It takes their values from a report, as text to quote.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use nix::unistd::User;
use pyxis_base::channel::memory_file;
use pyxis_base::event::{Event, EventReport};
use pyxis_spank::{StepId, log_event};

/// The step and the user that an event is about.
pub struct Subject {
    id: StepId,
    uid: u32,
    name: String,
}

impl Subject {
    /// This asks the host's name service, so a task calls it before it enters a container.
    pub fn new(id: StepId, uid: u32) -> Self {
        let account = User::from_uid(uid.into()).ok().flatten();
        let name = account.map(|account| account.name).unwrap_or_default();
        Self { id, uid, name }
    }

    /// Slurm's own facts come first, since it may cut a line short for syslog.
    pub fn event(&self, name: &'static str) -> Event {
        (Event::new(name).with("job", self.id.job))
            .with("step", self.id.step_name())
            .with("user", &self.name)
            .with("uid", self.uid)
    }

    pub fn log_failed_start(&self, [container, image]: &[String; 2], error: impl Display) {
        let event = self.event("start_failed").with("container", container);
        log_event(&event.with("image", image).with("error", error));
    }

    /// The helper's `report` has the container, the target, and why it has written nothing.
    pub(crate) fn log_save(&self, report: &EventReport, outcome: SaveOutcome, time: Duration) {
        let [container, target, reason] = report.values();
        let (result, reason) = match outcome {
            SaveOutcome::Success if reason.is_empty() => ("ok", None),
            SaveOutcome::Success => ("skipped", None),
            SaveOutcome::Failure => ("failed", Some(reason)),
            SaveOutcome::Stopped(cause) => ("failed", Some(cause)),
        };
        let event = (self.event("save").with("result", result))
            .with("save_ms", time.as_millis())
            .with("container", container)
            .with("target", target);
        log_event(
            &reason
                .into_iter()
                .fold(event, |event, why| event.with("error", why)),
        );
    }
}

pub(crate) enum SaveOutcome {
    Success,
    /// The helper has reported the cause.
    Failure,
    /// The helper was killed, or could not be started.
    Stopped(String),
}

/// Tells root what the leader is starting, and whether it has logged the outcome.
pub struct StartReport(EventReport);

impl StartReport {
    pub(crate) fn new() -> io::Result<Self> {
        memory_file("start").map(EventReport).map(Self)
    }

    /// Takes the container's name and the image, either of which may be empty.
    pub fn begin(&self, request: &[String; 2]) {
        request.iter().for_each(|value| self.0.add(value));
    }

    pub fn mark_logged(&self) {
        self.0.add("logged");
    }

    /// Call this when all tasks have ended.
    pub(crate) fn log_if_killed(&self, subject: impl FnOnce() -> Subject) {
        let [container, image, logged] = self.0.values();
        if logged.is_empty() {
            let error = "the step ended before its container had started";
            subject().log_failed_start(&[container, image], error);
        }
    }
}
