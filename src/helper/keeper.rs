//! The daemon that stands for one step in a container, and lets other steps in.

use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::fs::AtFlags;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::chores::{Chore, Occupation};
use super::relay::{Bind, Relay};
use super::reserve::Reserve;
use super::{Lifeline, StoreHandle};
use crate::channel::{Channel, Fd};
use crate::environment::Environment;
use crate::runtime::namespaces::Namespaces;
use crate::runtime::occupants;
use crate::runtime::root::descriptor_path;
use crate::store::container::{Container, SetupLock, unique_name};

const SOCKET_PREFIX: &str = "keeper-";
/// A keeper answers at once unless its job is suspended.
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// What a step needs to join a container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    /// Those of the step that started it, even after that has ended.
    pub namespaces: Namespaces,
    pub writable: bool,
    /// What the site's hooks and the entrypoint have set.
    pub variables: Environment,
    /// The host's paths that it has.
    pub binds: Vec<Bind>,
    /// Where the user has mounted something under `/dev`.
    pub mounts_in_dev: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub container: Running,
    /// The mount namespace of the keeper's own step.
    step: Fd,
}

impl Greeting {
    pub fn processes(&self) -> Vec<Pid> {
        occupants::list(&self.step).unwrap_or_default()
    }
}

/// A keeper's socket in its container's directory.
#[derive(Serialize, Deserialize)]
pub struct Door {
    listener: Fd,
    directory: Fd,
    name: String,
}

impl Door {
    /// Callers queue from now on, and are answered once the keeper has its order.
    pub fn open(setup_lock: &SetupLock) -> Result<Self> {
        let name = format!("{SOCKET_PREFIX}{}", unique_name()?);
        // A socket's path must be short.
        let listener = UnixListener::bind(descriptor_path(setup_lock.directory()).join(&name));
        Ok(Self {
            listener: Fd::new(listener.context("cannot make a socket in the store")?),
            directory: Fd::new(setup_lock.directory().try_clone()?),
            name,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Keep {
    pub store: StoreHandle,
    pub door: Door,
    pub running: Running,
    pub occupation: Occupation,
    pub relay: Option<Relay>,
    /// Without one, the keeper ends with the container's last process, and cleans up itself.
    pub lifeline: Option<Lifeline>,
    /// Whether the container is named and new, and its record not yet on the disk.
    pub needs_sync: bool,
}

pub(super) fn run(orders: &Channel) -> Result<()> {
    let Some(order) = orders.receive::<Keep>()? else {
        return Ok(());
    };
    let Keep {
        store,
        door,
        running,
        occupation,
        relay,
        lifeline,
        needs_sync,
    } = order;
    // A step is of more use without a reserve than without a keeper.
    let _reserve = lifeline.as_ref().map(|_| Reserve::start());
    let listener = Arc::new(UnixListener::from(door.listener.into_owned()?));

    let greeting = Greeting {
        container: running,
        step: occupation.mounts.clone(),
    };
    let callers = Arc::clone(&listener);
    let doorman = std::thread::spawn(move || {
        for caller in own_callers(&callers) {
            let _ = Channel::from(OwnedFd::from(caller)).send(&greeting);
        }
    });
    if let Some(relay) = relay {
        std::thread::spawn(move || relay.serve());
    }
    if needs_sync {
        let _ = Container::sync_records(&descriptor_path(&door.directory));
    }

    match &lifeline {
        Some(lifeline) => lifeline.wait_until_cut(),
        None => wait_until_deserted(&occupation.mounts),
    }
    let _ = rustix::fs::unlinkat(&door.directory, &*door.name, AtFlags::empty());
    if lifeline.is_none() {
        // The doorman's copies of the namespaces must go before the in-use lock does.
        rustix::net::shutdown(&*listener, rustix::net::Shutdown::Both)?;
        let _ = doorman.join();
        Chore::Leave(occupation).run()?;
        Chore::Sweep(store).run()?;
    }
    Ok(())
}

fn wait_until_deserted(mounts: &Fd) {
    while let Some(&pid) = occupants::list(mounts).unwrap_or_default().first() {
        occupants::wait_for_exit(pid, None);
    }
}

/// The connections that come from this user, until the socket is shut down.
pub(super) fn own_callers(listener: &UnixListener) -> impl Iterator<Item = UnixStream> {
    let is_own = |caller: &UnixStream| {
        // A caller in another PID namespace has the pid 0, which rustix takes for an error.
        let peer = getsockopt(caller, PeerCredentials);
        peer.is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
    };
    listener.incoming().map_while(Result::ok).filter(is_own)
}

/// The answers of a container's live keepers, each asked for when it is needed.
pub fn greetings(container: &Container) -> impl Iterator<Item = Greeting> + use<> {
    let directory = std::fs::File::open(container.path()).ok();
    sockets(container).into_iter().filter_map(move |socket| {
        let path = descriptor_path(directory.as_ref()?).join(socket.file_name()?);
        let keeper = UnixStream::connect(path).ok()?;
        keeper.set_read_timeout(Some(ANSWER_TIME)).ok()?;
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
