//! The owner that the server shows for every file.

/// The ids count in the user namespace of the mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}
