//! Choosing an image by name among those that an archive or a layout holds.

use anyhow::{Error, anyhow};

use crate::config::registries::RegistrySettings;
use crate::image::Reference;

/// Whether two names are one, such as `debian` and `docker.io/library/debian:latest`.
pub fn is_same_name(one: &str, other: &str) -> bool {
    let default = RegistrySettings::default().default;
    // Podman puts this before the name of an image that it built.
    let full = |name: &str| {
        let reference = Reference::parse(name.trim_start_matches("localhost/"), &default);
        reference.ok().map(|reference| reference.to_string())
    };
    one == other || full(one).is_some_and(|one| Some(one) == full(other))
}

/// The error for a `wanted` name that singles out none of the images `offered`.
pub fn no_single_image<'a>(
    wanted: Option<&str>,
    offered: impl Iterator<Item = &'a String>,
) -> Error {
    let offered: Vec<_> = offered.take(32).map(|name| format!("{name:?}")).collect();
    let offered = match offered.is_empty() {
        true => "no named image".into(),
        false => offered.join(", "),
    };
    match wanted {
        Some(name) => anyhow!("no image is named {name:?}: it holds {offered}"),
        None => anyhow!("add :NAME after the path to choose an image: it holds {offered}"),
    }
}
