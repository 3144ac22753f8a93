//! Work that is long-lived, threaded or reads an image. It runs as the user in a process of its
//! own, `pyxis helper KIND`, which takes its orders from a socket on its standard input.

pub mod chores;
pub mod fetch;
pub mod importer;
pub mod keeper;
mod program;
pub mod relay;
pub mod reserve;
pub mod save;
pub mod serve;
mod store_handle;
mod supervision;

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::program::{Daemon, Program, without_loader_variables};
pub use self::store_handle::StoreHandle;
pub use self::supervision::{Lifeline, Mailbox, Roster, Supervision};
use crate::channel::Channel;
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
    Chores,
}

impl Kind {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Work that the caller waits for.
pub trait Errand: Serialize + DeserializeOwned {
    const KIND: Kind;
    type Answer: Serialize + DeserializeOwned;

    fn run(self) -> Result<Self::Answer>;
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
    if matches!(kind, Kind::Save | Kind::Chores) {
        restore_real_gid()?;
    }
    let orders = Channel::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    match kind {
        Kind::Pull => answer::<fetch::Pull>(&orders),
        Kind::Resolve => answer::<fetch::Resolve>(&orders),
        Kind::Unpack => answer::<fetch::Unpack>(&orders),
        Kind::Copy => answer::<fetch::Copy>(&orders),
        Kind::Keeper => keeper::run(&orders),
        Kind::Reserve => reserve::run(&orders),
        Kind::Serve => serve::run(&orders),
        Kind::Save => save::run(&orders),
        Kind::Chores => chores::run(&orders),
    }
}

fn answer<E: Errand>(orders: &Channel) -> Result<()> {
    let errand: E = orders.receive()?.context("no order came")?;
    let outcome = errand.run().map_err(|error| format!("{error:#}"));
    Ok(orders.send(&outcome)?)
}
