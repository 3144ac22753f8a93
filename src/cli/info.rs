//! `info` and `version`.

use anyhow::Result;

use super::Context;
use super::context::is_called_enroot;
use super::output::print;
use crate::config::squash_options::flags_without_effect;
use crate::launch::ENROOT_VERSION;
use crate::store::Placement;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn version() -> Result<()> {
    match is_called_enroot() {
        true => print(ENROOT_VERSION),
        false => print(VERSION),
    }
}

/// Scripts read the lines that Enroot has too.
pub fn info(context: &Context) -> Result<()> {
    let Context { site, environment } = context;
    let Placement {
        containers, images, ..
    } = Placement::for_commands(site, environment)?;
    print(format_args!(
        "Enroot version: {ENROOT_VERSION}\nConfig file: {}\nSettings file: {}\nContainers: {}\nImages: {}",
        site.paths.enroot.join("enroot.conf").display(),
        site.paths.settings.display(),
        containers.display(),
        images.as_ref().unwrap_or(&containers).display()
    ))?;
    match flags_without_effect(site, environment) {
        Ok(flags) if flags.is_empty() => {}
        Ok(flags) => print(format_args!(
            "Squash options without effect: {}",
            flags.join(", ")
        ))?,
        Err(error) => tracing::warn!("{error:#}"),
    }
    print("\nEnvironment variables:")?;
    let mut settings = site.enroot.in_force(environment)?;
    settings.set("ENROOT_VERSION", ENROOT_VERSION);
    settings.retain(|name| name.as_encoded_bytes().starts_with(b"ENROOT_"));
    (settings.iter()).try_for_each(|(name, value)| {
        print(format_args!("  {}={}", name.display(), value.display()))
    })
}
