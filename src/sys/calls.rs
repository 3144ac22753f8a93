//! The system calls that older kernels lack, and whether this one has them.

use std::fmt;

use libc::c_long;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    OpenTree,
    PidfdOpen,
    Openat2,
    CloseRange,
    MountSetattr,
}

/// Says that the kernel lacks a call, and which has it.
pub(crate) struct Missing(pub Call);

impl Call {
    pub const ALL: [Self; 5] = [
        Self::OpenTree,
        Self::PidfdOpen,
        Self::Openat2,
        Self::CloseRange,
        Self::MountSetattr,
    ];

    /// Its name, its number, and the first Linux that has it.
    fn facts(self) -> (&'static str, c_long, &'static str) {
        match self {
            Self::OpenTree => ("open_tree", libc::SYS_open_tree, "5.2"),
            Self::PidfdOpen => ("pidfd_open", libc::SYS_pidfd_open, "5.3"),
            Self::Openat2 => ("openat2", libc::SYS_openat2, "5.6"),
            Self::CloseRange => ("close_range", libc::SYS_close_range, "5.9"),
            Self::MountSetattr => ("mount_setattr", libc::SYS_mount_setattr, "5.12"),
        }
    }

    /// Asks the kernel, since distributions carry calls back to older ones.
    pub fn is_missing(self) -> bool {
        let (invalid, null): (c_long, c_long) = (-1, 0);
        // SAFETY: each of these calls refuses such arguments before it does anything: no pointer,
        // descriptor, process or flag among them is a valid one.
        let result = unsafe { libc::syscall(self.facts().1, invalid, null, invalid, null, null) };
        result == -1 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOSYS)
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, _, linux) = self.0.facts();
        write!(
            f,
            "this kernel lacks the system call {name}, which came with Linux {linux}"
        )
    }
}
