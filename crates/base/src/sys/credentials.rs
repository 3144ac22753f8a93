//! Giving up root. Nothing here allocates, so all of it is safe after a fork.

use std::io;

use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

/// The kernel's id for a group that owns nothing.
pub const NO_GROUP: u32 = 65534;

pub(super) const NOBODY: u32 = 65534;

/// No account has this id, since it is -1 to the 16-bit system calls.
pub(super) const UNUSED_ID: u32 = 65535;

/// A user's ids, for root to take on.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<Gid>,
}

impl Credentials {
    /// Becomes this user for good. The user's other processes cannot trace the caller.
    pub fn assume(&self) -> io::Result<()> {
        self.assume_with_real_uid(self.uid)
    }

    /// Until it executes a program, the caller takes no signal from a user who is not `real`.
    pub(super) fn assume_with_real_uid(&self, real: u32) -> io::Result<()> {
        let [real, effective] = [real, self.uid].map(Uid::from_raw);
        let gid = Gid::from_raw(self.gid);
        setgroups(&self.groups)?;
        setresgid(gid, gid, gid)?;
        setresuid(real, effective, real)?;
        Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }
}

/// Becomes a user who owns no file, and whose processes only root can signal.
pub fn become_unused_user() -> io::Result<()> {
    let (uid, gid, groups) = (UNUSED_ID, UNUSED_ID, Vec::new());
    Credentials { uid, gid, groups }.assume()
}

/// Makes the real ids the effective ones. An undumpable process stays so.
pub fn restore_real_ids() -> io::Result<()> {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    if (uid, gid) == (Uid::current(), Gid::current()) {
        return Ok(());
    }
    setresgid(gid, gid, gid)?;
    Ok(setresuid(uid, uid, uid)?)
}
