//! The id maps of a user namespace with a single id.

use std::path::Path;
use std::{fs, io};

use anyhow::{Result, anyhow};

/// `process` is the directory under `/proc` of a process in the new namespace.
pub fn write(process: &Path, uid: u32, gid: u32, remap_root: bool) -> Result<()> {
    let map = |outside| format!("{} {outside} 1", if remap_root { 0 } else { outside });
    // Dropping a group could lift a restriction that a file puts on that group.
    fs::write(process.join("setgroups"), "deny")
        .and_then(|()| fs::write(process.join("uid_map"), map(uid)))
        .and_then(|()| fs::write(process.join("gid_map"), map(gid)))
        .map_err(refusal)
}

pub fn refusal(error: io::Error) -> anyhow::Error {
    anyhow!(
        "cannot create a user namespace: {error}: check the sysctl user.max_user_namespaces, \
         or run `pyxis doctor`"
    )
}
