//! The start of every helper.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::Result;
use pyxis_base::executable::Helper;
use pyxis_base::sys::{become_daemon, restore_real_ids};

use super::request::reply;
use super::{background, cleanup, file_copy, keeper, reserve, save, serve};
use crate::channel::Channel;
use crate::messages::{CheckPush, Copy, CopyFile, Pull, Resolve, Unpack};

pub fn run(helper: Helper) -> Result<()> {
    // Root starts a helper with another real uid, which makes it undumpable.
    restore_real_ids()?;
    // Started through a descriptor, the process would be named after its number.
    rustix::thread::set_name(c"pyxis")?;
    if matches!(helper, Helper::Keeper | Helper::Serve) {
        become_daemon()?;
        // Only the daemon itself can tell its id, or close the socket by dying.
        if rustix::io::write(std::io::stdin(), &std::process::id().to_ne_bytes()).is_err() {
            // The start has failed meanwhile, and has said why.
            return Ok(());
        }
    }
    let channel = Channel::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    match helper {
        Helper::Pull => reply::<Pull>(&channel),
        Helper::Resolve => reply::<Resolve>(&channel),
        Helper::Unpack => reply::<Unpack>(&channel),
        Helper::Copy => reply::<Copy>(&channel),
        Helper::CopyFile => reply::<CopyFile>(&channel),
        Helper::FinishCopy => file_copy::finish(&channel),
        Helper::Background => background::run(&channel),
        Helper::Keeper => keeper::run(&channel),
        Helper::Reserve => reserve::run(&channel),
        Helper::Serve => serve::run(&channel),
        Helper::CheckPush => reply::<CheckPush>(&channel),
        Helper::Save => save::run(&channel),
        Helper::Cleanup => cleanup::run(&channel),
        Helper::EndJob => cleanup::end_job(&channel),
        Helper::Prune => cleanup::prune(),
    }
}
