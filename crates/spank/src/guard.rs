//! What a callback's failure, or a panic in it, leads to.

use std::ffi::c_int;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[derive(Clone, Copy)]
pub(crate) enum OnFailure {
    /// Slurm is told nothing, since it would drain the node.
    Log,
    /// A command such as srun exits. Returning an error would not stop it if the plugin is `optional`.
    StopCommand,
    /// The task exits, for the same reason: it would go on to run on the host.
    StopTask,
    /// Slurm is told, and treats the option as a mistake of the user's.
    RefuseOption,
}

/// The failure has been reported already, by this process or another.
#[derive(Debug)]
pub struct Reported;

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("reported already")
    }
}

impl std::error::Error for Reported {}

/// Runs a callback so that no panic crosses into Slurm.
pub(crate) fn guard(on_failure: OnFailure, work: impl FnOnce() -> anyhow::Result<()>) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        crate::log::install();
        work()
    }));
    match outcome {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) if error.is::<Reported>() => {}
        Ok(Err(error)) => tracing::error!("{error:#}"),
        Err(_) => tracing::error!("internal error: please report the message above"),
    }
    match on_failure {
        OnFailure::Log => 0,
        OnFailure::StopCommand => std::process::exit(1),
        OnFailure::StopTask => pyxis_base::sys::exit_now(1),
        OnFailure::RefuseOption => -1,
    }
}
