//! Image references, registries, credentials, layers and image settings.

pub(crate) mod compression;
mod config;
pub(crate) mod credentials;
mod destination;
mod digest;
mod documents;
mod draft;
pub mod layer;
mod local;
mod manifest;
mod origin;
mod password_prompt;
mod platform;
mod program;
mod reference;
mod registry;
pub(crate) mod regular_file;
pub mod settings_files;
mod source;
pub(crate) mod tar;
mod variables;

#[allow(deprecated)]
pub use crate::deprecated::image::Patience;
pub use crate::sys::programs::forbid_programs;
pub use config::ImageConfig;
pub(crate) use destination::Destination;
pub use digest::{Digest, Hasher, Verified};
pub(crate) use documents::{Documents, LayerBlob};
pub(crate) use draft::{Draft, RunConfig};
pub(crate) use local::layout_writer;
pub use manifest::{Layer, Manifest};
pub use origin::Origin;
pub(crate) use password_prompt::ask_for_password;
pub use platform::Platform;
pub use reference::Reference;
pub(crate) use registry::{Body, Limits, Uploader, check_login, download_url};
pub use registry::{RetryPolicy, is_outage};
pub use source::{Engine, LocalFormat, Source};
pub(crate) use variables::registry_variables;
