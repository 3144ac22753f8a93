//! The container options: as text with its origin, and as parsed values.

mod parsed;
mod pattern;
mod precedence;
mod table;

use std::ffi::{OsStr, OsString};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

pub use self::parsed::Options;
pub use self::pattern::{JobFacts, Pattern};
pub use self::table::{Effect, FLAGS, Flag};
use super::is_command;
#[allow(deprecated)]
pub use crate::deprecated::options::{Choice, Choices, Typed};
pub use crate::messages::{JobOptions, OptionValue, Rank, Setting};
use crate::spank::{OptionSpec, Spank};

/// An option as Slurm has parsed it.
pub struct CommandLineOption {
    pub flag: &'static Flag,
    pub value: OsString,
}

static TYPED: Mutex<Vec<CommandLineOption>> = Mutex::new(Vec::new());

pub(super) fn register(spank: &Spank) -> Result<()> {
    let specs = FLAGS.iter().map(|flag| OptionSpec {
        name: flag.name,
        value: match flag.effect {
            Effect::Value(form) => Some(form),
            Effect::Turns(_) => None,
        },
        help: flag.help,
    });
    spank.register(specs, note)
}

fn note(position: usize, value: Option<&OsStr>) -> Result<()> {
    let flag = FLAGS.get(position).context("unknown option")?;
    // scrontab takes the options of plugins, and passes none of them to its jobs.
    ensure!(
        flag.setting == Setting::OnHost || !is_command("scrontab"),
        "#SCRON lines cannot have --{0}, and the job would run on the host: make the job's command \
         `srun --{0} ...`",
        flag.name
    );
    let value = value.unwrap_or_default().to_owned();
    TYPED
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
        .push(CommandLineOption { flag, value });
    Ok(())
}

/// The options that Slurm has parsed since the last call, in order.
pub(super) fn take_typed() -> Vec<CommandLineOption> {
    std::mem::take(
        &mut TYPED
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner()),
    )
}
