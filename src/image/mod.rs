//! Image references, registries, credentials, layers and image settings.

mod config;
mod digest;
mod platform;
mod reference;
pub mod settings_files;
mod source;

pub use config::ImageConfig;
pub use digest::{Digest, Hasher, Verified};
pub use platform::Platform;
pub use reference::Reference;
pub use source::{Engine, LocalFormat, Source};
