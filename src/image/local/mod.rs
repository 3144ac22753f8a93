//! Images that are on this machine: in a directory, an archive or a container engine.

mod docker_archive;
mod engine;
mod files;
mod layout;

pub use docker_archive::DockerArchive;
pub use engine::EngineImage;
pub use files::Files;
pub use layout::Layout;

use anyhow::{Error, anyhow};

use super::Reference;
use crate::config::registries::RegistrySettings;

/// Whether two names are one, such as `debian` and `docker.io/library/debian:latest`.
fn is_same_name(one: &str, other: &str) -> bool {
    let default = RegistrySettings::default().default;
    // Podman puts this before the name of an image that it built.
    let full = |name: &str| {
        let reference = Reference::parse(name.trim_start_matches("localhost/"), &default);
        reference.ok().map(|reference| reference.to_string())
    };
    one == other || full(one).is_some_and(|one| Some(one) == full(other))
}

/// The error for a `wanted` name that singles out none of the images `offered`.
fn no_single_image<'a>(wanted: Option<&str>, offered: impl Iterator<Item = &'a String>) -> Error {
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
