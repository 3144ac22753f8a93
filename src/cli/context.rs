//! The site's settings and the caller's environment, which every command starts from.

use std::path::Path;

use anyhow::Result;

use crate::config::enroot::Caller;
use crate::config::site::{Site, SitePaths};
use crate::environment::Environment;
use crate::image::{Source, ask_for_password};
use crate::store::{Placement, Store};

pub struct Context {
    pub site: Site,
    pub environment: Environment,
}

impl Context {
    pub(super) fn load() -> Result<Self> {
        let environment = Environment::of_process();
        let mut site = Site::load(SitePaths::chosen_by(&environment))?;
        site.enroot.set_caller(Caller::Command);
        Ok(Self { site, environment })
    }

    /// Parses an image's name. A relative path in it starts at the working directory.
    pub(super) fn parse_source(&self, text: &str) -> Result<Source> {
        let mut source = Source::parse(text, &self.site.settings.registries)?;
        if is_called_enroot() {
            ask_for_password(&mut source, &self.site, &self.environment)?;
        }
        Ok(source.relative_to(&std::env::current_dir().unwrap_or_default()))
    }

    /// Opens the caller's store.
    pub fn store(&self) -> Result<Store> {
        let placement = Placement::for_commands(&self.site, &self.environment)?;
        placement.provide_common_directories(&self.site);
        placement.open()
    }
}

/// Whether the command was started through the link named `enroot`.
pub(super) fn is_called_enroot() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).ends_with("enroot")
}
