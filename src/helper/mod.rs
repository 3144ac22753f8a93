//! Work that is long-lived, threaded or reads an image. It runs as the user in a process of its
//! own, `pyxis helper KIND`, which takes its channel from a socket on its standard input.

pub mod cleanup;
pub mod fetch;
pub mod importer;
pub mod keeper;
mod program;
pub mod relay;
pub mod reserve;
pub mod save;
pub mod serve;
mod step_ipc;

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::program::{Daemon, Program, without_loader_variables};
pub use self::step_ipc::{FdStore, Lifeline, PidList, StepIpc};
use crate::channel::Channel;
use crate::messages;
use crate::sys::process::{become_daemon, restore_real_gid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    Pull,
    Resolve,
    Unpack,
    Copy,
    Keeper,
    Reserve,
    Serve,
    Save,
    #[value(alias = "chores")]
    Cleanup,
}

impl Kind {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Work that the caller waits for.
pub trait HelperRequest: Serialize + DeserializeOwned {
    const KIND: Kind;
    type Reply: Serialize + DeserializeOwned;

    fn run(self) -> Result<Self::Reply>;
}

/// The helper's side.
pub fn run(kind: Kind) -> Result<()> {
    // Started through a descriptor, the process would be named after its number.
    rustix::thread::set_name(c"pyxis")?;
    if matches!(kind, Kind::Keeper | Kind::Serve) {
        become_daemon()?;
        // Only the daemon itself can tell its id, or close the socket by dying.
        rustix::io::write(std::io::stdin(), &std::process::id().to_ne_bytes())?;
    }
    if matches!(kind, Kind::Save | Kind::Cleanup) {
        restore_real_gid()?;
    }
    let channel = Channel::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    match kind {
        Kind::Pull => answer::<messages::Pull>(&channel),
        Kind::Resolve => answer::<messages::Resolve>(&channel),
        Kind::Unpack => answer::<messages::Unpack>(&channel),
        Kind::Copy => answer::<messages::Copy>(&channel),
        Kind::Keeper => keeper::run(&channel),
        Kind::Reserve => reserve::run(&channel),
        Kind::Serve => serve::run(&channel),
        Kind::Save => save::run(&channel),
        Kind::Cleanup => cleanup::run(&channel),
    }
}

fn answer<E: HelperRequest>(channel: &Channel) -> Result<()> {
    let request: E = channel.receive()?.context("no request came")?;
    let outcome = request.run().map_err(|error| format!("{error:#}"));
    Ok(channel.send(&outcome)?)
}
