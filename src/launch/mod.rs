//! Starts a container in the calling process, for the plugin and for `pyxis start`.
//!
//! `start` has the sequence. A [`Request`] becomes a list of operations in `plan`, and
//! `rootfs_setup` applies that list.

mod data_images;
pub mod drop_ins;
mod enroot_variables;
pub mod enter;
mod fuse_server;
pub mod hooks;
pub mod host_programs;
mod image;
mod launcher;
mod locking;
mod named_base;
mod plan;
mod request;
mod rootfs_setup;
mod rootfs_source;
mod setup_op;
mod start;
mod start_source;
mod startup;
#[cfg(test)]
mod tests;
mod trace;
mod variables;

pub use self::enroot_variables::{ENROOT_VERSION, UNSHARE_PID};
pub use self::image::open_unpacked;
pub use self::launcher::Launcher;
pub use self::request::{
    ConfigScript, ContainerRequest, ImageRequest, Mode, Request, StartupMode, Switches,
    UserNamespace, is_users_file, keeps_privileges,
};
pub use self::setup_op::SetupOp;
pub use self::start::{Launched, start};
pub use self::startup::DEFAULT_PATH;
