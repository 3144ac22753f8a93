//! What a step has asked for, and what it leaves to the commands that it runs.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::component;
use super::step::{StepId, StepKind};
use crate::environment::{Change, Environment};
use crate::image::Digest;
use crate::messages::Component;
use crate::messages::job_variables::{BATCH_REQUEST, INHERITED, REQUEST, inherited_by};
use crate::plugin::options::{JobOptions, Setting, take_typed};
use crate::plugin::submit::inheritance;
use crate::spank::Spank;

/// Those of all parts of a job, if this step is its script.
static SCRIPTS_COMPONENTS: OnceLock<Vec<Component>> = OnceLock::new();

/// This step's part of the request. The request goes no further than the step.
pub fn receive(spank: &Spank, id: StepId, job: &Environment) -> Result<Component> {
    let kind = id.kind();
    let carrier = if kind == StepKind::Batch {
        BATCH_REQUEST
    } else {
        REQUEST
    };
    let components = match carrier.read(job)? {
        Some(components) => components,
        // The job came by the REST API, or from a host with another plugin or none.
        None => {
            let inherited = match INHERITED.read(job)? {
                Some(inherited) => inherited_by(0, &inherited),
                None => JobOptions::passed_by_slurm(job),
            };
            let mut choices = JobOptions::typed(take_typed())?.over(inherited);
            choices.add_variables(job)?;
            vec![Component {
                options: choices,
                ..Component::default()
            }]
        }
    };
    spank.change_environment(&carrier.write(None, job)?)?;
    let own = match kind {
        StepKind::Ordinary => component::identify(&components, id, job)?,
        _ => (components.first()).context("the step's container options have been lost")?,
    };
    let own = own.clone();
    if kind.is_script()
        && components
            .iter()
            .any(|component| !component.options.is_empty())
    {
        SCRIPTS_COMPONENTS.get_or_init(|| components);
    }
    Ok(own)
}

pub fn export_inherited_from_host(spank: &Spank) -> Result<()> {
    let Some(components) = SCRIPTS_COMPONENTS.get() else {
        return Ok(());
    };
    let inheritance = inheritance(components, &std::env::current_dir().unwrap_or_default());
    spank.change_environment(&INHERITED.write(Some(&inheritance), &spank.environment()?)?)
}

/// The changes that let a containerised script's steps run in the same image.
pub fn export_inherited_from_container(
    job: &Environment,
    directory: &Path,
    digest: Option<Digest>,
) -> Result<Vec<Change>> {
    let Some(components) = SCRIPTS_COMPONENTS.get() else {
        return Ok(Vec::new());
    };
    let mut inheritance = inheritance(components, directory);
    let own_image = inheritance
        .first()
        .and_then(|choices| choices.get(Setting::Image))
        .cloned();
    for choices in &mut inheritance {
        choices.drop_single_acts();
        if let Some(image) = choices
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
