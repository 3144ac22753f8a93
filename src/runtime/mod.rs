//! The parts of a container runtime: namespaces, the rootfs, and the operations that set it up.

pub mod accounts;
mod fstab;
pub mod namespaces;
pub mod node;
pub(crate) mod pid_namespace;
pub mod plan;
pub(crate) mod processes;
pub mod root;
pub mod root_mount;
pub mod rootfs;
pub mod standard;
mod tree_copy;
pub mod undo_log;
pub mod user_namespace;

#[allow(deprecated)]
pub use crate::deprecated::root::occupants;
#[allow(deprecated)]
pub use crate::deprecated::runtime::{assembly, ledger};
