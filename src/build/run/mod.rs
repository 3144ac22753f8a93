//! `RUN`, as the build sees it: it prepares the mounts, starts a process for the step, and watches the disk.

mod account;
mod container;
mod driver_traces;
mod output;
mod processes;
mod request;
mod step;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use self::container::Gpus;
use self::request::{Mounted, Reply, Request, Stack};
pub use self::step::serve_step;
use super::options::Options;
use super::stage::{Mount, Run};
use crate::channel::{Channel, Fd};
use crate::environment::Environment;
use crate::image::LayerBlob;
use crate::store::built::{CacheMount, NewBlob};
use crate::store::{Scratch, SpaceGuard, Stacked};
use crate::sys::process::CommandSetup;

/// Docker passes these to `RUN` without an `ARG`.
pub const PROXY_VARIABLES: [&str; 10] = [
    "http_proxy",
    "HTTP_PROXY",
    "https_proxy",
    "HTTPS_PROXY",
    "ftp_proxy",
    "FTP_PROXY",
    "all_proxy",
    "ALL_PROXY",
    "no_proxy",
    "NO_PROXY",
];
/// The name of a bind mount's source in its copy.
pub const BOUND: &str = "source";
const DISK_CHECK_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// The source of a bind mount.
pub enum Bound {
    /// Files of the context, under the name [`BOUND`]. A copy lacks the ignored ones, and takes any writes.
    Copy(Scratch),
    /// A path in a stage, free of links.
    Stage(Stacked, PathBuf),
}

/// Returns the layer, unless the command has changed nothing. `bound` is in the order of the mounts.
pub fn run(
    options: &Options,
    run: &Run,
    stacked: &Stacked,
    bound: &[Bound],
) -> Result<Option<(NewBlob, LayerBlob)>> {
    let (workspace, blob) = (options.store.scratch()?, NewBlob::create(options.store)?);
    let mut request = Request {
        stack: Stack::of(stacked),
        workspace: workspace.path().into(),
        process: run.process.clone(),
        more_variables: proxies(options, run),
        mounts: Vec::new(),
        blob: Fd::new(blob.file.try_clone()?),
        source_date_epoch: options.source_date_epoch,
    };
    let caches = open_caches(options, run)?;
    let (mut bound, mut secrets) = (bound.iter(), Vec::new());
    for mount in &run.mounts {
        let (target, mounted) = match mount {
            Mount::Bind {
                target,
                is_writable,
                ..
            } => {
                let (stage, path) = match bound.next().context("a mount has no source")? {
                    Bound::Copy(scratch) => (None, scratch.path().join(BOUND)),
                    Bound::Stage(stacked, path) => (Some(Stack::of(stacked)), path.clone()),
                };
                (
                    target,
                    Mounted::Path {
                        stage,
                        path,
                        is_writable: *is_writable,
                    },
                )
            }
            Mount::Cache {
                id,
                target,
                is_writable,
                ..
            } => {
                let cache = caches.iter().find(|(own, _)| own == id);
                let path = cache.context("a mount has no cache")?.1.path();
                (
                    target,
                    Mounted::Path {
                        stage: None,
                        path,
                        is_writable: *is_writable,
                    },
                )
            }
            Mount::Tmpfs { target } => (target, Mounted::Tmpfs),
            Mount::Secret {
                id,
                target,
                variable,
                mode,
            } => {
                let Some(content) = options.secrets.get(id) else {
                    continue;
                };
                secrets.push(content);
                if let Some(name) = variable {
                    ensure!(
                        !content.contains(&0),
                        "the secret {id} has a NUL byte, which no variable can hold"
                    );
                    request.more_variables.set(name, OsStr::from_bytes(content));
                }
                let Some(target) = target else {
                    continue;
                };
                (
                    target,
                    Mounted::Secret {
                        content: content.into(),
                        mode: *mode,
                    },
                )
            }
        };
        request.mounts.push((target.clone(), mounted));
    }
    request.mounts.sort_by(|a, b| a.0.cmp(&b.0));
    let layer = ask(options, &request, &secrets)?;
    Ok(layer.map(|layer| (blob, layer)))
}

fn proxies(options: &Options, run: &Run) -> Environment {
    let value = |name: &'static str| {
        let given = options.arguments.get(name).map(OsStr::new);
        Some((name, given.or(options.caller.1.get(name))?))
    };
    let unset = PROXY_VARIABLES
        .into_iter()
        .filter(|name| !run.process.variables.contains_key(*name));
    unset.filter_map(value).collect()
}

/// All builds take them in the same order, so that none waits for one that waits for it.
fn open_caches<'a>(options: &Options, run: &'a Run) -> Result<Vec<(&'a str, CacheMount)>> {
    let of_cache = |mount: &'a Mount| match mount {
        Mount::Cache {
            id,
            mode,
            is_shared,
            ..
        } => Some((id.as_str(), *is_shared, *mode)),
        _ => None,
    };
    let mut wanted = Vec::from_iter(run.mounts.iter().filter_map(of_cache));
    wanted.sort();
    wanted.dedup_by_key(|(id, ..)| *id);
    let open =
        |(id, is_shared, mode)| Ok((id, CacheMount::open(options.store, id, mode, is_shared)?));
    wanted.into_iter().map(open).collect()
}

fn ask(options: &Options, request: &Request, secrets: &[&[u8]]) -> Result<Option<LayerBlob>> {
    let ((ours, theirs), (output, pipe)) = (Channel::pair()?, std::io::pipe()?);
    ours.send(request)?;
    let mut child = (Command::new("/proc/self/exe")
        .arg0("pyxis")
        .arg("build-step"))
    .stdin(OwnedFd::from(theirs))
    .stdout(pipe)
    .afresh()
    .dying_with_parent()
    .spawn()
    .context("cannot start a process")?;
    thread::scope(|scope| {
        let passing = thread::Builder::new().spawn_scoped(scope, || {
            output::pass_on(output, std::io::stderr(), secrets)
        });
        let reply = (passing.context("cannot start a thread"))
            .and_then(|_| await_reply(options, &ours, &mut child));
        ours.shut_down();
        let _ = (child.kill(), child.wait());
        reply
    })
}

/// slurmd drains its node when the disk is full, so the command must not fill it.
fn await_reply(
    options: &Options,
    channel: &Channel,
    child: &mut Child,
) -> Result<Option<LayerBlob>> {
    let guard = SpaceGuard::new(options.store);
    let is_ready = || {
        poll(
            &mut [PollFd::new(channel, PollFlags::IN)],
            Some(&DISK_CHECK_INTERVAL),
        )
    };
    while rustix::io::retry_on_intr(is_ready)? == 0 {
        guard.ensure_space().context("the command was stopped")?;
    }
    match channel.receive::<Reply>() {
        Ok(Some(reply)) => reply.map_err(|message| anyhow!(message)),
        _ => Err(anyhow!(
            "the process for this step died ({})",
            child.wait()?
        )),
    }
}
