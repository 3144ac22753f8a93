//! The options and the life of a Slurm step. No other part knows Slurm.

pub mod arguments;
pub mod gres;
mod node;
pub mod options;
mod submit;

use anyhow::Result;

use self::arguments::Arguments;
use crate::spank::{Context, Spank, export_plugin};

export_plugin! {
    name: b"pyxis\0",
    slurm_spank_init => init, StopCommand;
    slurm_spank_init_post_opt => init_post_opt, StopCommand;
    slurm_spank_local_user_init => submit::before_launch, StopCommand;
    slurm_spank_task_post_fork => node::note_task, Log;
    slurm_spank_task_init_privileged => node::prepare_task, Log;
    slurm_spank_task_init => node::start_task, StopTask;
    slurm_spank_task_exit => node::end_task, Log;
    slurm_spank_exit => node::end_step, Log;
    slurm_spank_job_epilog => node::end_job, Log;
}

fn init(spank: &Spank) -> Result<()> {
    match Context::current() {
        Context::Allocator if !Arguments::supports_sbatch(spank) => return Ok(()),
        Context::Srun | Context::Allocator => submit::take_over_inheritance(),
        Context::Stepd => {}
        Context::Slurmd | Context::Other => return Ok(()),
    }
    options::register(spank)
}

fn init_post_opt(spank: &Spank) -> Result<()> {
    match Context::current() {
        Context::Allocator if !Arguments::supports_sbatch(spank) => Ok(()),
        Context::Srun | Context::Allocator => submit::settle_options(spank),
        Context::Stepd => node::prepare_step(spank),
        Context::Slurmd | Context::Other => Ok(()),
    }
}

/// SPANK gives sbatch, salloc and scrontab one context.
fn is_command(name: &str) -> bool {
    std::env::current_exe().is_ok_and(|program| program.ends_with(name))
}
