//! All that a step's leader knows before it starts the container.

use anyhow::Result;
use pyxis_spank::arguments::Arguments;
use pyxis_spank::{StepId, Task};
use pyxis_stepd::ContainerStep;

use crate::config::site::{Site, SitePaths};
use crate::devices::Allocation;
use crate::environment::Environment;
use crate::launch::Switches;
use crate::messages::{Component, InspectedContainer};
use crate::plugin::options::{FurtherOptions, Options};

pub struct Step {
    pub id: StepId,
    pub site: Site,
    pub arguments: Arguments,
    pub component: Component,
    /// If the step is a script, all components of its job.
    pub job_components: Vec<Component>,
    pub options: Options,
    pub further_options: FurtherOptions,
    pub switches: Switches,
    pub allocation: Allocation,
    pub prepared: &'static ContainerStep,
}

impl Step {
    pub fn load(
        task: &Task,
        job: &Environment,
        inspected: InspectedContainer,
        job_components: Vec<Component>,
        prepared: &'static ContainerStep,
    ) -> Result<Self> {
        let InspectedContainer {
            component,
            remap_root,
            allocation,
        } = inspected;
        let site = Site::load(SitePaths::default())?;
        let options = Options::parse(&component.options, &site.settings.registries)?;
        let defaults = Switches::by_default(&site, job, true)?;
        let switches = Switches {
            remap_root,
            mount_home: options.mount_home.unwrap_or(defaults.mount_home),
            writable: options.writable.unwrap_or(defaults.writable),
        };
        Ok(Self {
            id: task.step_id()?,
            arguments: task.arguments()?,
            further_options: FurtherOptions::parse(&component.options)?,
            site,
            component,
            job_components,
            options,
            switches,
            allocation,
            prepared,
        })
    }
}
