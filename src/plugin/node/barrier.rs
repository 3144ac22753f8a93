//! Lets one of a node's tasks build the container while the others wait.
//!
//! They queue on a lock, which the kernel releases if its holder dies. The first to get it builds.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, fcntl_lock};

use crate::channel::memory_file;
use crate::helper::FdStore;
use crate::messages::JoinInfo;
use crate::spank::Reported;

const UNTOUCHED: u8 = 0;
const BUILDING: u8 = 1;
const BUILT: u8 = 2;
const FAILED: u8 = 3;

pub struct StartBarrier {
    /// One byte.
    state: File,
    join_info: FdStore,
}

pub enum Role {
    /// Must call [`StartBarrier::finish`].
    Leader,
    Follower(JoinInfo),
}

impl StartBarrier {
    pub fn new() -> io::Result<Self> {
        let state = memory_file("barrier")?;
        state.set_len(1)?;
        Ok(Self {
            state,
            join_info: FdStore::new()?,
        })
    }

    pub fn wait_for_role(&self) -> Result<Role> {
        // Unlike `flock`, this kind of lock tells apart processes that share a descriptor.
        rustix::io::retry_on_intr(|| fcntl_lock(&self.state, FlockOperation::LockExclusive))?;
        let mut state = [0];
        self.state.read_exact_at(&mut state, 0)?;
        match state[0] {
            UNTOUCHED => {
                self.state.write_all_at(&[BUILDING], 0)?;
                Ok(Role::Leader)
            }
            BUILDING => {
                self.finish(None)?;
                bail!("the task that was starting the container was killed");
            }
            BUILT => {
                fcntl_lock(&self.state, FlockOperation::Unlock)?;
                Ok(Role::Follower(
                    self.join_info.peek()?.context("the step has ended")?,
                ))
            }
            _ => Err(Reported.into()),
        }
    }

    /// `None` tells the others of a failure that the caller reports.
    pub fn finish(&self, join_info: Option<&JoinInfo>) -> Result<()> {
        join_info.map_or(Ok(()), |join_info| self.join_info.post(join_info))?;
        self.state
            .write_all_at(&[if join_info.is_some() { BUILT } else { FAILED }], 0)?;
        Ok(fcntl_lock(&self.state, FlockOperation::Unlock)?)
    }

    /// Lets go of the container's namespaces.
    pub fn clear(&self) {
        self.join_info.clear();
    }
}
