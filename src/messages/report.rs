//! What the inspection of a step leaves for the step's tasks.

use serde::{Deserialize, Serialize};

use super::job_options::Component;
use crate::devices::Allocation;
use crate::environment::Change;

/// An error is the step's own, which one task on each node prints.
pub type Report = Result<Inspected, String>;

#[derive(Serialize, Deserialize)]
pub struct Inspected {
    /// These take the request out of the job's variables, so that it goes no further than the step.
    pub variables: Vec<Change>,
    /// If the step is a script with options, those of all components of its job.
    pub job_components: Vec<Component>,
    pub container: Option<InspectedContainer>,
}

#[derive(Serialize, Deserialize)]
pub struct InspectedContainer {
    pub component: Component,
    /// As root has mapped the user namespace.
    pub remap_root: bool,
    pub allocation: Allocation,
}
