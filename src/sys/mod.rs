//! System calls that need `unsafe`, behind safe functions.

pub(crate) mod calls;
pub(crate) mod cuda;
pub mod library;
pub mod namespace;
pub mod process;
pub mod seccomp;
pub mod writeback;
