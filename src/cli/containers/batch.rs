//! `batch`: `start --conf`, with the container that the script names.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context as _, Result};
use clap::Args;

use super::config_script;
use super::start::StartOptions;
use crate::cli::Context;

#[derive(Args)]
pub struct Batch {
    /// A script with a line #ENROOT_ROOTFS=CONTAINER; then the command [default: the image's]
    #[arg(
        required = true,
        trailing_var_arg = true,
        value_name = "CONFIG [COMMAND]"
    )]
    words: Vec<OsString>,
}

impl Batch {
    pub fn run(self, context: &Context) -> Result<()> {
        let (path, command) = (Path::new(&self.words[0]), &self.words[1..]);
        let (script, context) = config_script::load(context, path, command)?;
        let settings = context.site.enroot.in_force(&context.environment)?;
        let container = settings
            .get("ENROOT_ROOTFS")
            .filter(|name| !name.is_empty());
        let container = container.with_context(|| {
            format!(
                "{} names no container: add a line #ENROOT_ROOTFS=NAME",
                path.display()
            )
        })?;
        StartOptions::default().start(&context, container, command, Some(script))
    }
}
