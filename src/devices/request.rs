//! The inputs that decide which devices a container gets.

use super::allocation::Allocation;
use crate::config::devices::DeviceSettings;
use crate::environment::Environment;
use crate::runtime::root::Root;

pub struct Request<'a> {
    pub allocation: &'a Allocation,
    pub job: &'a Environment,
    /// The job's variables merged with the image's.
    pub container: &'a Environment,
    pub root: &'a Root,
    pub settings: &'a DeviceSettings,
}

impl Request<'_> {
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.container.text(name).or_else(|| self.job.text(name))
    }
}
