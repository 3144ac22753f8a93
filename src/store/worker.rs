//! Work that root has another user do, in a process of its own.

use std::io::{PipeReader, Read, Write};

use anyhow::{Context, Result, anyhow};
use rustix::process::{DumpableBehavior, Signal};

use crate::sys::process::{Credentials, Fork};

/// The kernel's id for a user or a group that owns nothing.
pub(super) const NOBODY: u32 = 65534;

const MAX_ANSWER: u64 = 64 << 10;

pub(super) struct Worker {
    answer: PipeReader,
    _process: Fork,
}

impl Worker {
    /// The caller must have one thread.
    pub fn start(user: &Credentials, work: impl FnOnce() -> Result<String>) -> Result<Self> {
        let (answer, mut writer) = std::io::pipe()?;
        let run = move || {
            user.assume()
                .with_context(|| format!("cannot become uid {}", user.uid))?;
            // That user's other processes must not get at root's memory and descriptors.
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            rustix::thread::set_no_new_privs(true)?;
            work()
        };
        let _process = Fork::run(move || {
            let outcome = run().map_err(|error| format!("{error:#}"));
            let _ = writer.write_all(&serde_json::to_vec(&outcome).unwrap_or_default());
        })?;
        Ok(Self { answer, _process })
    }

    pub fn finish(self) -> Result<String> {
        let mut answer = Vec::new();
        (&self.answer).take(MAX_ANSWER).read_to_end(&mut answer)?;
        let outcome: Option<Result<String, String>> = serde_json::from_slice(&answer).ok();
        outcome
            .context("the worker process died")?
            .map_err(|message| anyhow!(message))
    }
}
