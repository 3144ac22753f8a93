//! The process for one `RUN`, `pyxis build-step`. It runs the command, and writes the layer from
//! inside the user namespace, where it can read files of any mode.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result, anyhow, ensure};
use pyxis_base::sys::{Fork, wait_for_exit};
use rustix::process::DumpableBehavior;

use super::account::Account;
use super::container::{Container, Gpus};
use super::processes::Pids;
use super::request::{Reply, Request};
use crate::channel::Channel;
use crate::config::site::Site;
use crate::environment::Environment;
use crate::helper::export::without_additions;
use crate::image::LayerBlob;
use crate::image::layer::write_layer;
use crate::processors;
use crate::progress::display::{Style, show};
use crate::runtime::user_namespace;
use crate::store::{Files, Layer, changes};

/// The request is on standard input, and the command's output goes to standard output.
pub fn serve_step(gpus: Option<Gpus>, (site, job): (&Site, &Environment)) -> Result<()> {
    let channel = Channel::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let request: Request = channel.receive()?.context("no request came")?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    processors::obey(site, job)?;
    let reply: Reply =
        run(&request, gpus.as_ref(), (site, job)).map_err(|error| format!("{error:#}"));
    Ok(channel.send(&reply)?)
}

fn run(
    request: &Request,
    gpus: Option<&Gpus>,
    (site, job): (&Site, &Environment),
) -> Result<Option<LayerBlob>> {
    let lower = |number: usize| Layer::Directory(request.stack.path.join(number.to_string()));
    let below = Files::of(&Vec::from_iter((0..request.stack.height).map(lower)))?;
    let account = Account::find(&request.process.user, &below)?;
    user_namespace::enter_new_as(account.ids)?;
    // This process has the build's variables, and descriptors that lead to the host.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let container = Container {
        request,
        home: &account.home,
        gpus: gpus.map(|gpus| (gpus, &site.settings.devices)),
        job,
    };
    let status = match run_in_child(&container, Pids::Own)? {
        None => run_in_child(&container, Pids::Host)?,
        ended => ended,
    };
    let status = status.context("the container did not start")?;
    ensure!(status.success(), "the command failed ({status})");
    let edits = without_additions(&container.undo_log(), &container.upper())?;
    let Some(tree) = changes(&container.upper(), &edits, &below)? else {
        return Ok(None);
    };
    let blob = File::from(request.blob.clone().into_owned()?);
    show("writing the layer", Style::Auto, |progress| {
        write_layer(&tree, blob, request.source_date_epoch, progress).map(Some)
    })
}

/// Returns once the container's last process has ended.
fn run_in_child(container: &Container, pids: Pids) -> Result<Option<ExitStatus>> {
    let (ours, theirs) = Channel::pair()?;
    let child = Fork::run(|| {
        let outcome = container
            .run(pids)
            .map(|ended| ended.map(ExitStatus::into_raw));
        let _ = theirs.send(&outcome.map_err(|error| format!("{error:#}")));
    })?;
    drop(theirs);
    let outcome = ours.receive::<Result<Option<i32>, String>>()?;
    wait_for_exit(child.pid(), None);
    let outcome = outcome.context("the container was killed, perhaps for lack of memory")?;
    outcome
        .map(|ended| ended.map(ExitStatus::from_raw))
        .map_err(|message| anyhow!(message))
}
