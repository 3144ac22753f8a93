//! What `--output` names: a `.sqsh`, or a place to push to.

use std::path::Path;

use anyhow::Result;

use super::Context;
use crate::config::save::WriteOptions;
use crate::config::squash_options::SquashOptions;
use crate::image::Destination;
use crate::store::{Overwrite, SaveTarget, check_destination};

/// A target that has been found writable.
pub struct Target {
    pub kind: TargetKind,
    pub overwrite: Overwrite,
}

pub enum TargetKind {
    File(SaveTarget, WriteOptions),
    Push(Destination),
}

impl Target {
    pub fn open(text: &Path, overwrite: Overwrite, context: &Context) -> Result<Self> {
        match Destination::of_output(text, &context.site.settings.registries)? {
            Some(destination) => Self::push(destination, overwrite, context),
            None => Self::file(text, overwrite, context),
        }
    }

    pub fn file(path: &Path, overwrite: Overwrite, context: &Context) -> Result<Self> {
        let Context { site, environment } = context;
        let flags = SquashOptions::for_writing(site, environment)?;
        let options = WriteOptions::new(&site.settings.save, flags.as_ref())?;
        let kind = TargetKind::File(SaveTarget::open(path)?, options);
        Ok(Self { kind, overwrite })
    }

    pub fn push(destination: Destination, overwrite: Overwrite, context: &Context) -> Result<Self> {
        let Context { site, environment } = context;
        let destination =
            destination.relative_to(&std::env::current_dir()?, environment.path("HOME"));
        check_destination(&destination, overwrite, (site, environment))?;
        let kind = TargetKind::Push(destination);
        Ok(Self { kind, overwrite })
    }
}
