//! How root learns what a step needs, without parsing anything that its user wrote.
//!
//! A forked child becomes the user and reads the job's options. It leaves a report for the tasks in
//! a file that root never reads, and gives root a few bits.

use std::fs::File;

use anyhow::{Result, ensure};
use pyxis_base::channel::Channel;
use pyxis_base::environment::Environment;
use pyxis_base::sys::Credentials;
use pyxis_spank::arguments::Arguments;
use pyxis_spank::slurm_conf::GresFiles;
use pyxis_spank::{GivenOption, OptionSpec, StepId};

use crate::user_child::{AfterReply, REPLY_TIMEOUT, UserChild};

const REPLY_SIZE: usize = 512;

/// The part of the plugin that knows what the options mean.
pub trait UserSide {
    const OPTIONS: &'static [OptionSpec];

    /// Runs as the user. With [`Need::TAG_PREFETCH`], it has sent that helper's request on `prefetch`.
    fn inspect(step: StepFacts, report: &File, prefetch: &Channel) -> Needs;
}

/// What root knows of a step. Its failures are passed on, since only a container needs these to work.
pub struct StepFacts {
    pub id: StepId,
    /// As they are before Slurm binds a task to its GPUs.
    pub variables: Environment,
    pub options: Vec<GivenOption>,
    pub local_tasks: u32,
    pub slurm_version: [u32; 3],
    pub arguments: Result<Arguments>,
    /// A site may let only root read these.
    pub gres_files: Result<GresFiles>,
    /// The outcome of making the user's store directory.
    pub store_directory: Result<()>,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Need: u8 {
        /// Without this, the others do not count.
        const CONTAINER = 1;
        /// Only root's own jobs can go without one, since a task has no privilege to mount.
        const USER_NAMESPACE = 1 << 1;
        const REMAP_ROOT = 1 << 2;
        const TAG_PREFETCH = 1 << 3;
        /// Slurm would wait for the daemons if they stayed in the cgroup of their task.
        const DAEMONS_CGROUP = 1 << 4;
        /// The step may end with a save or a copy, which root must stop waiting for if Slurm kills it.
        const KILL_WATCH = 1 << 5;
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub flags: Need,
    /// What to tell the user if the save is killed.
    pub save_advice: String,
}

impl Needs {
    fn to_bytes(&self) -> [u8; REPLY_SIZE] {
        let mut bytes = std::iter::once(self.flags.bits()).chain(self.save_advice.bytes());
        std::array::from_fn(|_| bytes.next().unwrap_or(0))
    }

    /// The advice ends before the first byte that could forge a line of the log.
    fn from_bytes([flags, advice @ ..]: [u8; REPLY_SIZE]) -> Self {
        let printable = advice
            .into_iter()
            .take_while(|byte| matches!(byte, b' '..=b'~'));
        Self {
            flags: Need::from_bits_truncate(flags),
            save_advice: printable.map(char::from).collect(),
        }
    }
}

/// Every variable that can ask for a container has the plugin's name in its own. So a step without
/// one, and without options, is spared the inspection.
pub fn may_ask_for_container(variables: &Environment) -> bool {
    variables.iter().any(|(name, _)| {
        let mut parts = name.as_encoded_bytes().split(|&byte| byte == b'_');
        parts.any(|part| part.eq_ignore_ascii_case(b"pyxis"))
    })
}

pub(crate) struct Inspection(UserChild<REPLY_SIZE>);

impl Inspection {
    pub fn start<U: UserSide>(
        user: &Credentials,
        step: StepFacts,
        report: &File,
        prefetch: &Channel,
    ) -> Result<Self> {
        let child = UserChild::start(AfterReply::Exit, || match user.assume() {
            Ok(()) => U::inspect(step, report, prefetch).to_bytes(),
            Err(_) => [u8::MAX; REPLY_SIZE],
        });
        child.map(Self)
    }

    pub fn needs(&self) -> Result<Needs> {
        let reply = self.0.reply(REPLY_TIMEOUT)?;
        ensure!(
            reply[0] != u8::MAX,
            "slurmstepd cannot become the job's user"
        );
        Ok(Needs::from_bytes(reply))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_is_one_short_printable_line() {
        let long = "x".repeat(1000);
        for (advice, expected) in [
            ("run `pyxis export`", "run `pyxis export`"),
            ("kept\nerror: forged", "kept"),
            ("\x1b[2J", ""),
            (&long, &long[..511]),
        ] {
            let flags = Need::CONTAINER | Need::KILL_WATCH;
            let needs = |advice: &str| Needs {
                flags,
                save_advice: advice.into(),
            };
            assert_eq!(Needs::from_bytes(needs(advice).to_bytes()), needs(expected));
        }
    }
}
