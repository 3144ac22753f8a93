//! A shared library that is added to a container.

use std::path::PathBuf;

use super::elf::Machine;

/// A library as the loader is to know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    /// What programs ask for.
    pub name: String,
    /// The directory of the container in which it has that name.
    pub directory: PathBuf,
    pub machine: Machine,
}

impl Library {
    pub fn path(&self) -> PathBuf {
        self.directory.join(&self.name)
    }
}
