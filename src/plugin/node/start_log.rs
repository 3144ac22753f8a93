//! The line in slurmd's log for a step's start, which one task on each node writes.

use std::cell::OnceCell;
use std::time::Instant;

use anyhow::Result;
use nix::unistd::{Uid, User};
use pyxis_base::event::Event;
use pyxis_spank::{Task, log_event};
use pyxis_stepd::{StartReport, Subject};

use crate::launch::{ContainerRequest, Launched, Request};

pub struct StartLog {
    subject: Subject,
    began: Instant,
    /// The container's name and the image, as the step has asked for them.
    request: OnceCell<[String; 2]>,
    /// `None` if slurmstepd has prepared no container, and so expects no line.
    report: Option<&'static StartReport>,
}

impl StartLog {
    /// This asks the host's name service, so call it before entering the container.
    pub fn new(task: &Task, report: Option<&'static StartReport>) -> Result<Self> {
        let (began, id, uid) = (Instant::now(), task.step_id()?, Uid::current());
        let account = User::from_uid(uid).ok().flatten();
        let (uid, name) = (
            uid.as_raw(),
            account.map(|account| account.name).unwrap_or_default(),
        );
        report.inspect(|report| report.name_user(&name));
        Ok(Self {
            began,
            subject: Subject { id, uid, name },
            request: OnceCell::new(),
            report,
        })
    }

    pub fn begin(&self, request: &Request) {
        let name = match &request.container {
            ContainerRequest::Named { name, .. } => name.to_string(),
            ContainerRequest::Unnamed(_) => String::new(),
        };
        let image = (request.image.as_ref()).map(|image| image.pull.source.to_string());
        self.request_or([name, image.unwrap_or_default()]);
    }

    /// The line for a start, to be logged once nothing can make it fail.
    pub fn describe(&self, launched: &Launched) -> Event {
        let gpus = Vec::from_iter(launched.join_info.gpus.indexes().map(|n| n.to_string()));
        let digest = launched.record.digest.as_ref().map(ToString::to_string);
        (self
            .subject
            .event("start")
            .with("source", launched.source.name()))
        .with("setup_ms", self.began.elapsed().as_millis())
        .with("gpus", gpus.join(","))
        .with("digest", digest.unwrap_or_default())
        .with("container", launched.setup_lock.id.shown_name())
        .with("image", &launched.record.image)
    }

    pub fn succeed(self, event: &Event) {
        log_event(event);
        self.report.inspect(|report| report.mark_logged());
    }

    pub fn fail(self, error: &anyhow::Error) {
        let request = self.request_or(Default::default());
        (self.subject).log_failed_start(request, format_args!("{error:#}"));
        self.report.inspect(|report| report.mark_logged());
    }

    fn request_or(&self, first: [String; 2]) -> &[String; 2] {
        self.request.get_or_init(|| {
            self.report.inspect(|report| report.name_request(&first));
            first
        })
    }
}
