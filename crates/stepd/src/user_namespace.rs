//! The user namespace of a step's container.
//!
//! A task cannot make it for itself: it is not dumpable, so its `uid_map` is closed to it.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use pyxis_base::channel::Fd;
use pyxis_base::id_maps::{self, refusal};
use pyxis_base::sys::Credentials;
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::user_child::{AfterReply, REPLY_TIMEOUT, UserChild};

/// A namespace that belongs to a user, and has no id maps yet.
pub struct Unmapped<'a> {
    user: &'a Credentials,
    /// Replies with the `errno` of its `unshare`.
    child: UserChild<1>,
}

impl<'a> Unmapped<'a> {
    pub fn create(user: &'a Credentials) -> Result<Self> {
        Self::create_after(user, || {})
    }

    /// The child runs `first` while it is still root.
    pub(crate) fn create_after(user: &'a Credentials, first: impl FnOnce()) -> Result<Self> {
        let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EINVAL) as u8;
        let child = UserChild::start(AfterReply::Stay, || {
            first();
            [unshare_as(user).map_or_else(errno, |()| 0)]
        })?;
        Ok(Self { user, child })
    }

    /// Lets the child finish, whether or not it could make the namespace.
    pub(crate) fn discard(self) -> Result<()> {
        self.child.reply(REPLY_TIMEOUT).map(drop)
    }

    pub fn map(self, remap_root: bool) -> Result<Fd> {
        let [errno] = self.child.reply(REPLY_TIMEOUT)?;
        if errno != 0 {
            return Err(refusal(io::Error::from_raw_os_error(errno.into())));
        }
        let process = Path::new("/proc").join(self.child.pid().to_string());
        id_maps::write(&process, self.user.uid, self.user.gid, remap_root)?;
        let namespace = File::open(process.join("ns/user"));
        Ok(Fd::new(
            namespace.context("cannot open the user namespace")?,
        ))
    }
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
