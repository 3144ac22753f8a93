//! User namespaces with a single id.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use pyxis_base::id_maps::{self, refusal};
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::channel::Fd;
#[allow(deprecated)]
pub use crate::deprecated::root::create_for;
use crate::sys::namespace::{CloneFlags, unshare};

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

/// Moves this process, which must have one thread, into a new namespace.
pub fn enter_new(remap_root: bool) -> Result<Fd> {
    enter_new_as(Ids::current().inside(remap_root))
}

/// The same, and the process has the ids `inside` there.
pub(crate) fn enter_new_as(inside: Ids) -> Result<Fd> {
    let Ids { uid, gid } = Ids::current();
    unshare(CloneFlags::CLONE_NEWUSER).map_err(|errno| refusal(errno.into()))?;
    id_maps::write_as(
        Path::new("/proc/self"),
        (uid, gid),
        (inside.uid, inside.gid),
    )?;
    Ok(Fd::new(File::open("/proc/self/ns/user")?))
}
