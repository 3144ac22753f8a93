//! The GPUs, drivers and fabrics that a container gets.
//!
//! This module changes nothing: it reads the host and the image, and yields operations.

mod additions;
mod allocation;
mod binding;
mod cdi;
mod detection;
mod drm;
mod fabrics;
mod gpu;
mod host;
mod injection;
mod libraries;
mod loader;
mod nvidia;
mod request;
#[cfg(test)]
mod tests;
mod variables;
mod visible;

pub use self::additions::{Additions, additions};
pub(crate) use self::additions::{additions_with_libraries, driver_directories};
pub(crate) use self::allocation::Grant;
pub use self::allocation::{Allocation, Holder};
pub(crate) use self::binding::Binding;
pub use self::gpu::{Detected, Gpu, Vendor};
pub use self::host::Host;
pub(crate) use self::libraries::directory as library_directory;
pub(crate) use self::loader::{
    CACHE as LOADER_CACHE, unregister as remove_driver_from_loader_cache,
};
pub use self::nvidia::{Capabilities, Driver, UVM_NODE};
pub use self::request::Request;
pub(crate) use self::variables::selected_numbers;
pub use self::variables::{is_selection_variable, parse_indexes};
pub use self::visible::Visible;
