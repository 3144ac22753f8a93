//! The options that a job leaves to the commands that it runs.

use std::path::Path;

use anyhow::Result;

use crate::environment::{Change, Environment};
use crate::image::Digest;
use crate::messages::job_variables::INHERITED;
use crate::messages::{Component, JobOptions, Setting};

/// What the commands of a job take over for one of its parts. A part without options takes the last one's.
pub fn inherited_by(group: usize, inherited: &[JobOptions]) -> JobOptions {
    inherited
        .get(group)
        .or(inherited.last())
        .cloned()
        .unwrap_or_default()
}

fn inheritance(components: &[Component], directory: &Path) -> Vec<JobOptions> {
    let inherited = |component: &Component| component.options.for_inner_steps(directory);
    components.iter().map(inherited).collect()
}

/// The changes that give the options to the commands of a job that runs on the host in `directory`.
pub fn export_from_host(
    components: &[Component],
    job: &Environment,
    directory: &Path,
) -> Result<Vec<Change>> {
    INHERITED.write(Some(&inheritance(components, directory)), job)
}

/// The changes that let a containerised script's steps run in the same image.
pub fn export_from_container(
    components: &[Component],
    job: &Environment,
    directory: &Path,
    digest: Option<Digest>,
) -> Result<Vec<Change>> {
    if components.is_empty() {
        return Ok(Vec::new());
    }
    let mut inheritance = inheritance(components, directory);
    let own_image = inheritance
        .first()
        .and_then(|options| options.get(Setting::Image))
        .cloned();
    for options in &mut inheritance {
        options.remove_once_only();
        if let Some(image) = options
            .get_mut(Setting::Image)
            .filter(|image| Some(&**image) == own_image.as_ref())
        {
            image.digest = digest.clone();
        }
    }
    let mut changes = INHERITED.write(Some(&inheritance), job)?;
    let spent = [Setting::Save, Setting::Name].into_iter();
    changes.extend(
        spent
            .filter_map(|setting| setting.flag().variable())
            .map(Change::unset),
    );
    Ok(changes)
}
