//! Asks the registry about a tag while Slurm is still setting the step up.
//!
//! That only saves time. If no reply comes, the leader has the tag checked, and reports what is wrong.

use std::io;
use std::time::Duration;

use pyxis_spank::StepId;
use pyxis_spank::arguments::Arguments;

use crate::channel::Channel;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::image::{Digest, Source, registry_variables};
use crate::messages::{Component, Resolve, Setting};
use crate::plugin::options::Options;

const TIMEOUT: Duration = Duration::from_secs(1);

/// The tag, if this step is likely to be the first to need it on this node.
pub fn tag_to_check<'a>(
    id: StepId,
    component: &Component,
    options: &'a Options,
    arguments: &Arguments,
    site: &Site,
) -> Option<&'a Source> {
    let is_first_use = id.is_first()
        && component.options.get(Setting::Image)?.digest.is_none()
        && !component.has_scripts_image
        && arguments.importer.is_none()
        // A named container may exist, and the shared cache lets one node ask for all.
        && options.name.is_none()
        && site.settings.store.shared_cache.is_none();
    options
        .image
        .as_ref()
        .filter(|source| is_first_use && source.is_tag())
}

/// The helper is outside the step's cgroups, where nothing of the user's may run.
pub fn request(helper: &Channel, tag: &Source, site: &Site, job: &Environment) -> io::Result<()> {
    helper.send(&Resolve {
        site: site.paths.clone(),
        source: tag.clone(),
        variables: registry_variables(site, job),
        may_run_programs: false,
    })
}

pub fn digest(helper: &Channel) -> Option<Digest> {
    helper.set_timeout(TIMEOUT).ok()?;
    helper.receive::<Result<Digest, String>>().ok()??.ok()
}

/// An unread reply would count against the user's descriptors for as long as the step runs.
pub fn end(helper: &Channel) {
    helper.shut_down();
    helper.discard_messages();
}
