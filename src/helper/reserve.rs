//! Keeps slurmstepd alive when a job has filled its memory with files.
//!
//! The pages of a tmpfs outlast the task that the OOM killer ends for them, and slurmstepd shares the
//! job's memory limit. Its next allocation would kill it, or hang it if it is exempt. So a process of
//! the step holds some memory, and `oom_score_adj` has the kernel kill the tasks first, then that
//! process, and only then the container's daemons.

use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use pyxis_base::cgroup::memory_limit;
use pyxis_base::executable::Helper;

use super::program::Program;
use crate::channel::Channel;
use crate::sys::process::CommandSetup;

/// Enough for slurmstepd to reap the tasks and start the helper that unmounts the tmpfs.
const RESERVED_BYTES: usize = 4 << 20;

/// More than a keeper's resident memory.
const MARGIN_BYTES: u64 = 32 << 20;

/// The values of `oom_score_adj`. The daemons keep Slurm's, which is 0.
#[derive(Debug, PartialEq, Eq)]
pub struct OomScores {
    pub task: u64,
    reserve: u64,
}

impl OomScores {
    /// `None` if the caller's memory has no limit.
    pub fn for_own_cgroup() -> Option<Self> {
        memory_limit().map(Self::under)
    }

    /// The smallest scores that put the tasks before the reserve. One point counts as a thousandth of the limit.
    fn under(limit: u64) -> Self {
        let reserve = (1000 * MARGIN_BYTES).div_ceil(limit.max(1)).min(500);
        Self {
            task: 2 * reserve,
            reserve,
        }
    }
}

/// The process that holds the memory. It ends when this is dropped, or when its parent ends.
pub struct Reserve {
    process: Child,
    _channel: Channel,
}

impl Reserve {
    /// `None` if the caller's memory has no limit.
    pub fn start() -> Result<Option<Self>> {
        let Some(scores) = OomScores::for_own_cgroup() else {
            return Ok(None);
        };
        let (ours, theirs) = Channel::pair()?;
        ours.send(&scores.reserve)?;
        let program = Program::this()?;
        let mut command = program.command(Helper::Reserve, theirs);
        Ok(Some(Self {
            process: command.outlasting_signals().stderr(Stdio::null()).spawn()?,
            _channel: ours,
        }))
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub(super) fn run(channel: &Channel) -> Result<()> {
    let score: u64 = channel.receive()?.context("no request came")?;
    std::fs::write("/proc/self/oom_score_adj", score.to_string())?;
    let memory = vec![1u8; RESERVED_BYTES];
    std::hint::black_box(&memory);
    channel.receive::<()>()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scores_shrink_as_the_limit_grows() {
        for (limit, task, reserve) in [
            (10 << 20, 1000, 500),
            (100 << 20, 640, 320),
            (8 << 30, 8, 4),
            (1 << 40, 2, 1),
        ] {
            assert_eq!(OomScores::under(limit), OomScores { task, reserve });
        }
    }
}
