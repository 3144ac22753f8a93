//! A forked child that becomes the job's user, and gives root a reply of a fixed size.

use std::time::Duration;

use anyhow::{Context, Result};
use pyxis_base::channel::Channel;
use pyxis_base::sys::Fork;
use rustix::process::Pid;

/// The user can stop such a child. This is a third of Slurm's default `UnkillableStepTimeout`.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(20);

pub enum AfterReply {
    Exit,
    Stay,
}

/// Dropping it kills the child.
pub struct UserChild<const N: usize> {
    process: Fork,
    channel: Channel,
}

impl<const N: usize> UserChild<N> {
    /// `work` must give up root.
    pub fn start(after: AfterReply, work: impl FnOnce() -> [u8; N]) -> Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let process = Fork::run(move || {
            let _ = theirs.send_bytes(&work());
            if let AfterReply::Stay = after {
                // The child has a copy of root's end, and so would not see slurmstepd die.
                let _ = theirs.set_timeout(REPLY_TIMEOUT * 3);
                theirs.receive_bytes::<1>();
            }
        });
        let process = process.context("cannot fork")?;
        Ok(Self { process, channel })
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    pub fn reply(&self, timeout: Duration) -> Result<[u8; N]> {
        self.channel.set_timeout(timeout)?;
        self.channel.receive_bytes().context(
            "a process that prepares the step was stopped or killed: do not signal all your \
             processes on a node while a step starts",
        )
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Signal, getpid, kill_process, test_kill_process};

    use super::*;

    #[test]
    fn a_stopped_child_is_given_up_and_killed() {
        let stop = || [kill_process(getpid(), Signal::STOP).is_ok().into()];
        let child = UserChild::start(AfterReply::Exit, stop).unwrap();
        let error = child.reply(Duration::from_millis(100)).unwrap_err();
        assert!(error.to_string().contains("was stopped"), "{error}");
        let pid = child.pid();
        drop(child);
        assert_eq!(test_kill_process(pid), Err(rustix::io::Errno::SRCH));
    }
}
