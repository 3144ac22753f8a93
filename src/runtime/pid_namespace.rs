//! PID namespaces. Only a new process can get into one, so these functions may return in a child.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::errno::Errno;
use pyxis_base::sys::continue_in_child;

use crate::sys::namespace::{CloneFlags, setns, unshare};

/// Goes on as the first process of a new namespace.
pub(crate) fn enter_new() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWPID)
        .context("cannot create a PID namespace (see the sysctl user.max_pid_namespaces)")?;
    continue_in_child().context("cannot start a process in the new PID namespace")
}

/// The namespace of the directory `process` under `/proc`, unless it is this process's too.
pub(crate) fn of_process(process: &Path) -> Result<Option<File>> {
    let theirs = File::open(process.join("ns/pid"))?;
    let ours = std::fs::metadata("/proc/self/ns/pid")?;
    Ok((theirs.metadata()?.ino() != ours.ino()).then_some(theirs))
}

/// Call this in the container's user namespace.
pub(crate) fn enter(namespace: File) -> Result<()> {
    match setns(namespace, CloneFlags::CLONE_NEWPID) {
        // The namespace is not the container's, but one that root has made for its job.
        Err(Errno::EPERM) => Ok(()),
        entered => (entered
            .map_err(Into::into)
            .and_then(|()| continue_in_child()))
        .context("cannot enter the container's PID namespace"),
    }
}
