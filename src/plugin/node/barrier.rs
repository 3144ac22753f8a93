//! The start barrier: one of a node's tasks, the leader, starts the container while the others wait.
//!
//! They queue on a lock, which the kernel releases if its holder dies. The first to get it leads.

use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};
use pyxis_base::step_ipc::Slot;
use pyxis_spank::Reported;
use pyxis_stepd::ContainerStep;
use rustix::fs::{FlockOperation, fcntl_lock};

use crate::messages::JoinInfo;

/// The barrier's file is empty until a leader writes one of these.
const STARTING: u8 = 1;
const STARTED: u8 = 2;
const FAILED: u8 = 3;

pub enum Role {
    /// Must call [`finish`].
    Leader,
    Follower(JoinInfo),
}

pub fn wait(step: &ContainerStep) -> Result<Role> {
    // Unlike `flock`, this kind of lock tells apart processes that share a descriptor.
    rustix::io::retry_on_intr(|| fcntl_lock(&step.barrier, FlockOperation::LockExclusive))?;
    let mut state = [0];
    if step.barrier.read_at(&mut state, 0)? == 0 {
        step.barrier.write_all_at(&[STARTING], 0)?;
        return Ok(Role::Leader);
    }
    match state[0] {
        STARTING => {
            finish(step, false)?;
            bail!("the task that was starting the container was killed");
        }
        STARTED => {
            fcntl_lock(&step.barrier, FlockOperation::Unlock)?;
            let join_info = step.ipc.store(Slot::JoinInfo).peek()?;
            Ok(Role::Follower(join_info.context("the step has ended")?))
        }
        _ => Err(Reported.into()),
    }
}

/// After a start the join info must have been posted. A failure is the caller's to report.
pub fn finish(step: &ContainerStep, has_started: bool) -> Result<()> {
    step.ipc.end_posting();
    (step.barrier).write_all_at(&[if has_started { STARTED } else { FAILED }], 0)?;
    Ok(fcntl_lock(&step.barrier, FlockOperation::Unlock)?)
}
