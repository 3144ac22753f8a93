//! Image references, registries, credentials, layers and image settings.

mod compression;
mod config;
mod credentials;
mod digest;
pub mod layer;
mod local;
mod manifest;
mod origin;
mod password_prompt;
mod platform;
mod program;
mod reference;
mod registry;
mod regular_file;
pub mod settings_files;
mod source;
mod tar;
mod variables;

#[allow(deprecated)]
pub use crate::deprecated::image::Patience;
pub use crate::sys::programs::forbid_programs;
pub use config::ImageConfig;
pub use digest::{Digest, Hasher, Verified};
pub use manifest::{Layer, Manifest};
pub use origin::Origin;
pub(crate) use password_prompt::ask_for_password;
pub use platform::Platform;
pub use reference::Reference;
pub(crate) use registry::Limits;
pub use registry::{RetryPolicy, is_outage};
pub use source::{Engine, LocalFormat, Source};
pub(crate) use variables::registry_variables;
