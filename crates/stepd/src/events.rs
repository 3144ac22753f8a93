//! The lines in slurmd's log about a step's container.
//!
//! SPANK calls root only before and after the tasks run, so a task logs its own start. Root logs a
//! save, and a start whose task was killed. It takes their values from a report, as text to quote.

use std::fmt::Display;
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use pyxis_base::channel::memory_file;
use pyxis_base::event::{Event, EventReport};
use pyxis_spank::{StepId, log_event};

/// The step and the user that an event is about.
pub struct Subject {
    pub id: StepId,
    pub uid: u32,
    pub name: String,
}

impl Subject {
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
    pub(crate) fn log_save(
        &self,
        report: Option<&EventReport>,
        status: &Result<ExitStatus>,
        time: Duration,
    ) {
        let [container, target, reason] = report.map(EventReport::values).unwrap_or_default();
        let (result, error) = match status {
            Ok(status) if !status.success() => ("failed", Some(reason)),
            Ok(_) if reason.is_empty() => ("ok", None),
            Ok(_) => ("skipped", None),
            // The helper was killed, or could not be started.
            Err(error) => ("failed", Some(format!("{error:#}"))),
        };
        let mut event = (self.event("save").with("result", result))
            .with("save_ms", time.as_millis())
            .with("container", container)
            .with("target", target);
        if let Some(error) = error {
            event = event.with("error", error);
        }
        log_event(&event);
    }
}

/// Tells root whose container the leader is starting, and whether it has logged the outcome. Root must
/// not wait for the name service at a step's end, when Slurm counts the time until it drains the node.
pub struct StartReport(EventReport);

impl StartReport {
    pub(crate) fn new() -> io::Result<Self> {
        memory_file("start").map(EventReport).map(Self)
    }

    /// The leader calls this and the next two once each, in this order.
    pub fn name_user(&self, name: &str) {
        self.0.add(name);
    }

    /// Takes the container's name and the image, either of which may be empty.
    pub fn name_request(&self, request: &[String; 2]) {
        request.iter().for_each(|value| self.0.add(value));
    }

    pub fn mark_logged(&self) {
        self.0.add("logged");
    }

    pub(crate) fn user_name(&self) -> String {
        let [name] = self.0.values();
        name
    }

    /// Call this when all tasks have ended.
    pub(crate) fn log_if_killed(&self, subject: &Subject) {
        let [_, container, image, logged] = self.0.values();
        if logged.is_empty() {
            let error = "the step ended before its container had started";
            subject.log_failed_start(&[container, image], error);
        }
    }
}
