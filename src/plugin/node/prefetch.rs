//! Asks the registry about a tag while Slurm is still setting the step up.
//!
//! That only saves time. If no answer comes, the task has the tag checked, and reports what is wrong.

use std::time::Duration;

use anyhow::Result;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::helpers::{self, RunAs};
use super::step::StepId;
use crate::channel::Channel;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::helper::{Kind, Program};
use crate::image::{Digest, Source};
use crate::messages::{Component, Resolve};
use crate::plugin::arguments::Arguments;
use crate::plugin::options::{Options, Setting};
use crate::sys::process::{CommandSetup, Credentials};

const PATIENCE: Duration = Duration::from_secs(1);

pub struct TagPrefetch(Channel);

/// The tag, if this step is likely to be the first to need it on this node.
pub fn tag_to_check<'a>(
    id: StepId,
    component: &Component,
    options: &'a Options,
    arguments: &Arguments,
    site: &Site,
) -> Option<&'a Source> {
    let is_open = id.is_first()
        && component.options.get(Setting::Image)?.digest.is_none()
        && !component.has_scripts_image
        && arguments.importer.is_none()
        // A named container may exist, and the shared cache lets one node ask for all.
        && options.name.is_none()
        && site.settings.store.shared_cache.is_none();
    options
        .image
        .as_ref()
        .filter(|source| is_open && source.is_tag())
}

impl TagPrefetch {
    pub fn start(
        program: &Program,
        user: &Credentials,
        site: &Site,
        source: &Source,
        job: &Environment,
    ) -> Result<Self> {
        let (ours, theirs) = Channel::pair()?;
        set_socket_timeout(&ours, Timeout::Recv, Some(PATIENCE))?;
        ours.send(&Resolve {
            site: site.paths.clone(),
            source: source.clone(),
            variables: job.clone(),
            // The helper is outside the step's cgroup, where nothing of the user's may run.
            may_run_programs: false,
        })?;
        // slurmstepd sleeps whenever it has reaped a child that is not a task.
        let mut command = helpers::command(program, Kind::Resolve, theirs, RunAs::UserInJob(user))?;
        command.orphaned().stderr(std::process::Stdio::null());
        command.spawn()?.wait()?;
        Ok(Self(ours))
    }

    /// For the task that builds the container. Root never reads the answer.
    pub fn digest(&self) -> Option<Digest> {
        self.0.receive::<Result<Digest, String>>().ok()??.ok()
    }
}
