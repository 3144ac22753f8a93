//! One type of handle for each kind of process, with only what that kind needs of Slurm.

use std::ffi::{OsStr, OsString};
use std::process::ExitStatus;

use anyhow::Result;
use pyxis_base::environment::{Change, Environment};
use pyxis_base::sys::Credentials;

use crate::arguments::Arguments;
use crate::options::{self, Check, GivenOption, OptionSpec};
use crate::raw::{Context, RawHandle};
use crate::step_id::StepId;

/// In srun, sbatch, salloc or scrontab, as the user.
pub struct Submit<'call>(pub(crate) RawHandle<'call>);

/// As root: in slurmstepd, in a task before it becomes its user, or in a job's epilog.
pub struct Root<'call>(pub(crate) RawHandle<'call>);

/// In a task, as the user, just before Slurm executes the command.
pub struct Task<'call>(pub(crate) RawHandle<'call>);

/// Gives a handle the plugin's arguments, and these methods of [`RawHandle`].
macro_rules! delegate {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        pub fn arguments(&self) -> Result<Arguments> {
            Arguments::of(&self.0)
        }

        $(pub fn $name(&self, $($argument: $type),*) -> Result<$result> {
            self.0.$name($($argument),*)
        })*
    };
}

impl Submit<'_> {
    delegate! {
        job_id() -> u32;
        node_count() -> u32;
        set_job_control_variable(name: &[u8], value: &OsStr) -> ();
    }

    pub fn is_srun(&self) -> bool {
        Context::current() == Context::Srun
    }

    /// Whether the site lets this command have the plugin's options.
    pub fn is_enabled(&self) -> bool {
        self.is_srun() || Arguments::supports_sbatch(&self.0)
    }

    /// `check` gets the position of each option that is given, and may refuse it.
    pub fn register(&self, options: &[OptionSpec], check: Check) -> Result<()> {
        options::register(&self.0, options, check)
    }

    /// The options that Slurm has parsed since the last call, in order.
    pub fn take_options(&self) -> Vec<GivenOption> {
        options::take_given()
    }
}

impl Root<'_> {
    delegate! {
        job_id() -> u32;
        step_id() -> StepId;
        user() -> Credentials;
        environment() -> Environment;
        local_task_count() -> u32;
        task_pid() -> u32;
        task_status() -> ExitStatus;
        slurm_version() -> [u32; 3];
    }

    pub fn supports_sbatch(&self) -> bool {
        Arguments::supports_sbatch(&self.0)
    }

    pub fn register(&self, options: &[OptionSpec]) -> Result<()> {
        options::register(&self.0, options, |_| Ok(()))
    }

    /// The options that came with the step, in order.
    pub fn take_options(&self) -> Vec<GivenOption> {
        options::take_given()
    }
}

impl Task<'_> {
    delegate! {
        step_id() -> StepId;
        command() -> Vec<OsString>;
        environment() -> Environment;
        change_environment(changes: &[Change]) -> ();
        node_index() -> u32;
        local_task_count() -> u32;
        task_count() -> u32;
    }
}
