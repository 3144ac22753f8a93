//! The keeper, a daemon for each step in a container. It gives the container's namespaces to the steps
//! that join, and runs the host's Slurm commands for a script.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use pyxis_base::step_ipc::{Lifeline, LifelineEnd};
use rustix::fs::AtFlags;
use rustix::process::Pid;

use super::listener::own_callers;
use super::reserve::Reserve;
use crate::channel::{Channel, Fd};
use crate::messages::{Cleanup, JoinReply, KeeperRequest, Listener};
use crate::runtime::processes;
use crate::runtime::root::descriptor_path;
use crate::store::container::{Container, SetupLock, unique_name};

const SOCKET_PREFIX: &str = "keeper-";
/// A keeper answers at once unless its job is suspended.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

impl JoinReply {
    pub fn processes(&self) -> Vec<Pid> {
        processes::list(&self.step).unwrap_or_default()
    }
}

impl Listener {
    /// Callers queue from now on, and are answered once the keeper has its request.
    pub fn open(setup_lock: &SetupLock) -> Result<Self> {
        let name = format!("{SOCKET_PREFIX}{}", unique_name()?);
        // A socket's path must be short.
        let listener = UnixListener::bind(descriptor_path(setup_lock.directory()).join(&name));
        Ok(Self {
            socket: Fd::new(listener.context("cannot make a socket in the store")?),
            directory: Fd::new(setup_lock.directory().try_clone()?),
            name,
        })
    }
}

pub(super) fn run(channel: &Channel) -> Result<()> {
    let Some(request) = channel.receive::<KeeperRequest>()? else {
        return Ok(());
    };
    let KeeperRequest {
        store,
        listener,
        running,
        container_use,
        relay,
        lifeline,
        needs_sync,
    } = request;
    // A step is of more use without a reserve than without a keeper.
    let _reserve = lifeline.as_ref().map(|_| Reserve::start());
    let socket = Arc::new(UnixListener::from(listener.socket.into_owned()?));

    let reply = JoinReply {
        container: running,
        step: container_use.mounts.clone(),
    };
    let callers = Arc::clone(&socket);
    let accept_loop = std::thread::spawn(move || {
        for caller in own_callers(&callers) {
            let _ = Channel::from(OwnedFd::from(caller)).send(&reply);
        }
    });
    let has_relay = relay.is_some();
    if let Some(relay) = relay {
        std::thread::spawn(move || relay.serve());
    }
    if needs_sync {
        let _ = Container::sync_records(&descriptor_path(&listener.directory));
    }

    // If slurmstepd has died, the tasks may run on, and only this process still holds the in-use lock.
    let is_cut = lifeline.as_ref().map(Lifeline::wait) == Some(LifelineEnd::Cut);
    if !is_cut {
        processes::wait_until_empty(&container_use.mounts);
    }
    let _ = rustix::fs::unlinkat(&listener.directory, &*listener.name, AtFlags::empty());
    if is_cut {
        if has_relay {
            // A stub that outlived this process would report its death.
            processes::kill_all(&container_use.mounts)?;
        }
        return Ok(());
    }
    // The accept loop's copies of the namespaces must go before the in-use lock does.
    rustix::net::shutdown(&*socket, rustix::net::Shutdown::Both)?;
    let _ = accept_loop.join();
    Cleanup::Unmount(container_use).run()?;
    Cleanup::Sweep(store).run()
}

/// The replies of a container's live keepers, each asked for when it is needed.
pub fn join_replies(container: &Container) -> impl Iterator<Item = JoinReply> + use<> {
    let directory = std::fs::File::open(container.path()).ok();
    sockets(container).into_iter().filter_map(move |socket| {
        let path = descriptor_path(directory.as_ref()?).join(socket.file_name()?);
        let keeper = UnixStream::connect(path).ok()?;
        keeper.set_read_timeout(Some(REPLY_TIMEOUT)).ok()?;
        Channel::from(OwnedFd::from(keeper)).receive().ok()?
    })
}

/// The sockets of a container's keepers, also of those that were killed.
pub fn sockets(container: &Container) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(container.path())
        .into_iter()
        .flatten()
        .flatten();
    let sockets = entries.filter(|e| e.file_name().to_string_lossy().starts_with(SOCKET_PREFIX));
    sockets.map(|entry| entry.path()).collect()
}
