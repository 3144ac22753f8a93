//! System calls that need `unsafe`, behind safe functions.

pub(crate) mod calls;
pub(crate) mod cuda;
pub(crate) mod lease;
pub mod library;
pub mod namespace;
pub(crate) mod priority;
pub mod process;
pub(crate) mod programs;
pub mod seccomp;
pub(crate) mod shared_memory;
pub mod writeback;

/// This machine's name, as the kernel has it.
pub(crate) fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
