//! User namespaces with a single id.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use crate::channel::Fd;
use crate::sys::namespace::{CloneFlags, unshare};
use crate::sys::process::{Credentials, Fork};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

impl Ids {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };

    pub fn current() -> Self {
        Self {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
        }
    }

    /// What these ids look like in a container.
    pub fn inside(self, remap_root: bool) -> Self {
        if remap_root { Self::ROOT } else { self }
    }
}

/// Makes a namespace that belongs to `user`. Only root can call this.
///
/// A task cannot do it for itself: it is not dumpable, so its `uid_map` is closed to it.
pub fn create_for(user: &Credentials, remap_root: bool) -> Result<Fd> {
    let (mut report, reporter) = io::pipe()?;
    let child = Fork::run(move || {
        let errno = unshare_as(user).err().and_then(|e| e.raw_os_error());
        let _ = rustix::io::write(&reporter, &errno.unwrap_or(0).to_ne_bytes());
        loop {
            rustix::event::pause();
        }
    })?;
    let mut errno = [0; 4];
    report.read_exact(&mut errno).map_err(refusal)?;
    match i32::from_ne_bytes(errno) {
        0 => {}
        errno => return Err(refusal(io::Error::from_raw_os_error(errno))),
    }
    let process = Path::new("/proc").join(child.pid().to_string());
    let (uid, gid) = (user.uid, user.gid);
    write_maps(&process, Ids { uid, gid }, remap_root)?;
    let namespace = File::open(process.join("ns/user"));
    Ok(Fd::new(
        namespace.context("cannot open the user namespace")?,
    ))
}

/// Moves this process, which must have one thread, into a new namespace.
pub fn enter_new(remap_root: bool) -> Result<Fd> {
    let outside = Ids::current();
    unshare(CloneFlags::CLONE_NEWUSER).map_err(|errno| refusal(errno.into()))?;
    write_maps(Path::new("/proc/self"), outside, remap_root)?;
    Ok(Fd::new(File::open("/proc/self/ns/user")?))
}

/// Keeps `CAP_SYS_ADMIN` for the call, since AppArmor restricts namespaces made without it.
fn unshare_as(user: &Credentials) -> io::Result<()> {
    rustix::thread::set_keep_capabilities(true)?;
    user.assume()?;
    let held = rustix::thread::capabilities(None)?;
    let effective = held.permitted & CapabilitySet::SYS_ADMIN;
    rustix::thread::set_capabilities(None, CapabilitySets { effective, ..held })?;
    Ok(unshare(CloneFlags::CLONE_NEWUSER)?)
}

fn write_maps(process: &Path, outside: Ids, remap_root: bool) -> Result<()> {
    let inside = outside.inside(remap_root);
    // Dropping a group could lift a restriction that a file puts on that group.
    fs::write(process.join("setgroups"), "deny")
        .and_then(|()| {
            let map = format!("{} {} 1", inside.uid, outside.uid);
            fs::write(process.join("uid_map"), map)
        })
        .and_then(|()| {
            let map = format!("{} {} 1", inside.gid, outside.gid);
            fs::write(process.join("gid_map"), map)
        })
        .map_err(refusal)
}

fn refusal(error: io::Error) -> anyhow::Error {
    anyhow!(
        "cannot create a user namespace: {error}: check the sysctl user.max_user_namespaces, \
         or run `pyxis doctor`"
    )
}
