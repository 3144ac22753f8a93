//! Work that root has another user do, in a process of its own.

use std::io::{Read, Write};

use anyhow::{Context, Result, anyhow};
use rustix::process::{DumpableBehavior, Signal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::process::{Credentials, Fork};

const MAX_ANSWER: u64 = 64 << 10;

/// Returns what `work` returns in a forked process. The caller must have one thread.
pub(super) fn work_as<T: Serialize + DeserializeOwned>(
    user: &Credentials,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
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
    let mut bytes = Vec::new();
    answer.take(MAX_ANSWER).read_to_end(&mut bytes)?;
    let outcome: Option<Result<T, String>> = serde_json::from_slice(&bytes).ok();
    outcome
        .context("the worker process died")?
        .map_err(|message| anyhow!(message))
}
