//! The keeper, a daemon for each step in a container. It gives the container's namespaces to the steps
//! that join, runs the host's Slurm commands, and warns of files that end with the container.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use pyxis_base::step_ipc::{Lifeline, LifelineEnd};
use rustix::fs::AtFlags;
use rustix::process::Pid;

use super::disk_guard::DiskGuard;
use super::join::{has_live_keeper, socket_name};
use super::listener::own_callers;
use super::reserve::Reserve;
use super::serve::ask_to_share;
use crate::channel::{Channel, Fd};
use crate::messages::{Cleanup, JoinReply, KeeperRequest, Listener, StepServer, ToServer};
use crate::runtime::processes;
use crate::runtime::root::descriptor_path;
use crate::store::container::{Container, SetupLock};

/// Cleaners count in days.
const REFRESH_INTERVAL: Duration = Duration::from_secs(3600);

impl JoinReply {
    pub fn processes(&self) -> Vec<Pid> {
        processes::list(&self.step).unwrap_or_default()
    }
}

impl Listener {
    /// Callers queue from now on, and are answered once the keeper has its request.
    pub fn open(setup_lock: &SetupLock, job: Option<u32>) -> Result<Self> {
        let name = socket_name(job)?;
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
        shares_spool_disk,
        server,
        data_servers,
        step: info,
        unsaved,
    } = request;
    // A step is of more use without a reserve than without a keeper.
    let _reserve = lifeline.as_ref().map(|_| Reserve::start());
    let socket = Arc::new(UnixListener::from(listener.socket.into_owned()?));
    // A caller learns the id of the process that listened last, and so can tell that it is suspended.
    rustix::net::listen(&*socket, -1)?;

    let servers = Arc::new(Servers::new(server, data_servers)?);
    let (callers, asked, step) = (
        socket.clone(),
        servers.clone(),
        container_use.mounts.clone(),
    );
    let accept_loop = std::thread::spawn(move || {
        for caller in own_callers(&callers) {
            let reply = JoinReply {
                container: running.clone(),
                step: step.clone(),
                server: asked.of_root.as_ref().map_or(StepServer::None, share),
                data_servers: asked.of_data.iter().map(share).collect(),
                info: info.clone(),
            };
            let _ = Channel::from(OwnedFd::from(caller)).send(&reply);
        }
    });
    let has_relay = relay.is_some();
    if let Some(relay) = relay {
        std::thread::spawn(move || relay.serve());
    }
    let to_stop = shares_spool_disk.then(|| container_use.mounts.clone());
    let disk_guard = DiskGuard::start(store.clone(), listener.directory.clone(), to_stop);
    let directory = listener.directory.clone();
    let _ = std::thread::Builder::new().spawn(move || {
        loop {
            Container::refresh_records(&descriptor_path(&directory));
            std::thread::sleep(REFRESH_INTERVAL);
        }
    });
    if needs_sync {
        let _ = Container::sync_records(&descriptor_path(&listener.directory));
    }

    // If slurmstepd has died, the tasks may run on, and only this process still holds the in-use lock.
    let is_cut = lifeline.as_ref().map(Lifeline::wait) == Some(LifelineEnd::Cut);
    if !is_cut {
        processes::wait_until_empty(&container_use.mounts);
    }
    drop(disk_guard);
    let _ = rustix::fs::unlinkat(&listener.directory, &*listener.name, AtFlags::empty());
    if is_cut {
        if has_relay {
            // A stub that outlived this process would report its death.
            processes::kill_all(&container_use.mounts)?;
        }
        let container = Container::through(&listener.directory);
        if let Some(unsaved) = unsaved.filter(|_| !has_live_keeper(&container)) {
            unsaved.warn(&container);
        }
        return Ok(());
    }
    // The accept loop's copies of the namespaces must go before the in-use lock does.
    rustix::net::shutdown(&*socket, rustix::net::Shutdown::Both)?;
    let _ = accept_loop.join();
    for server in servers.of_root.iter().chain(&servers.of_data) {
        let _ = server.send(&ToServer::End);
    }
    Cleanup::Unmount(container_use).run()?;
    Cleanup::Sweep(store).run()
}

/// The connections to the step's FUSE servers.
struct Servers {
    of_root: Option<Channel>,
    of_data: Vec<Channel>,
}

impl Servers {
    fn new(of_root: Option<Fd>, of_data: Vec<Fd>) -> std::io::Result<Self> {
        let connect = |socket: Fd| socket.into_owned().map(Channel::from);
        Ok(Self {
            of_root: of_root.map(connect).transpose()?,
            of_data: of_data.into_iter().map(connect).collect::<Result<_, _>>()?,
        })
    }
}

/// Only servers may keep a mount's device, so that reads fail when the last of them has died.
fn share(server: &Channel) -> StepServer {
    match ask_to_share(server) {
        Some(served) => StepServer::Running(Box::new(served)),
        None => StepServer::Ended,
    }
}
