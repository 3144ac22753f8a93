//! The C boundary with Slurm, and the syntax of Slurm's files.
//!
//! A callback gets a handle whose type says who runs it: [`Submit`] in srun, sbatch and salloc,
//! [`Root`] in slurmstepd, and [`Task`] in a task that has become its user.

pub mod arguments;
#[allow(unsafe_code)]
mod callbacks;
pub mod conf;
#[allow(
    unsafe_code,
    non_camel_case_types,
    non_upper_case_globals,
    dead_code,
    clippy::all
)]
mod ffi {
    include!(concat!(env!("OUT_DIR"), "/spank.rs"));
}
mod guard;
mod handles;
#[allow(unsafe_code)]
mod log;
#[allow(unsafe_code)]
mod options;
#[allow(unsafe_code)]
mod raw;
#[allow(unsafe_code)]
pub mod release;
pub mod slurm_conf;
mod step_id;

pub use self::callbacks::{Event, Plugin, RootCallbacks, SubmitCallbacks};
pub use self::guard::Reported;
pub use self::handles::{Root, Submit, Task};
pub use self::log::log_event;
pub use self::options::{GivenOption, OptionSpec};
pub use self::step_id::{StepId, StepKind};
