//! The id maps of a user namespace with a single id.

use std::path::Path;
use std::{fs, io};

use anyhow::{Result, anyhow};

/// `process` is the directory under `/proc` of a process in the new namespace.
pub fn write(process: &Path, uid: u32, gid: u32, remap_root: bool) -> Result<()> {
    let inside = if remap_root { (0, 0) } else { (uid, gid) };
    write_as(process, (uid, gid), inside)
}

/// The same with any uid and gid `inside`.
pub fn write_as(process: &Path, outside: (u32, u32), inside: (u32, u32)) -> Result<()> {
    let map = |inside, outside| format!("{inside} {outside} 1");
    // Dropping a group could lift a restriction that a file puts on that group.
    fs::write(process.join("setgroups"), "deny")
        .and_then(|()| fs::write(process.join("uid_map"), map(inside.0, outside.0)))
        .and_then(|()| fs::write(process.join("gid_map"), map(inside.1, outside.1)))
        .map_err(refusal)
}

pub fn refusal(error: io::Error) -> anyhow::Error {
    anyhow!(
        "cannot create a user namespace: {error}: check the sysctl user.max_user_namespaces, \
         or run `pyxis doctor`"
    )
}
