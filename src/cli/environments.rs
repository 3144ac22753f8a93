//! `environment`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use clap::Args;
use tracing::info;

use super::Context;
use super::output::print;
use crate::plugin::environments::{Search, to_toml};
use crate::plugin::options::{FurtherOptions, JobOptions, Options};

#[derive(Args)]
pub struct Environments {
    /// As in srun's --environment: a name or a path
    name: Option<OsString>,
}

impl Environments {
    pub fn run(self, context: &Context) -> Result<()> {
        let directory = std::env::current_dir()?;
        match self.name {
            Some(name) => show(&name, context, &directory),
            None => list(&Search::new(&context.environment, &directory)),
        }
    }
}

fn show(name: &OsStr, context: &Context, directory: &Path) -> Result<()> {
    let options = JobOptions::of_environment(name, &context.environment, directory)?;
    Options::parse(&options, &context.site.settings.registries)?;
    FurtherOptions::parse(&options)?;
    print(to_toml(&options)?.trim_end())
}

fn list(search: &Search) -> Result<()> {
    let found = search.list();
    if found.is_empty() {
        info!("there is no NAME.toml in {:?}", search.directories);
    }
    let width = found.keys().map(|name| name.len()).max().unwrap_or(0);
    (found.iter()).try_for_each(|(name, path)| {
        print(format!(
            "{:width$}  {}",
            name.to_string_lossy(),
            path.display()
        ))
    })
}
