//! System calls that need `unsafe`, behind safe functions.

pub(crate) mod calls;
pub(crate) mod cuda;
pub mod library;
pub mod namespace;
pub mod process;
pub(crate) mod programs;
pub mod seccomp;
pub mod writeback;

/// This machine's name, as the kernel has it.
pub(crate) fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
