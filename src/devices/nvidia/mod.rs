//! NVIDIA's GPUs. Their libraries must match the kernel module, so they come from the host.

mod capabilities;
mod compat;
mod driver;
mod files;
mod links;
mod mig;
mod paths;
mod procfs;
mod requirements;
mod selection;
mod setup;
mod version;

pub use self::capabilities::Capabilities;
pub use self::driver::{Driver, MAIN_LIBRARIES, loaded_version};
pub use self::paths::{UVM_NODE, directory, is_gpu_node, minor};
pub use self::procfs::{Card, detect};
pub use self::setup::{DriverFiles, Nvidia};
pub use self::version::Version;
