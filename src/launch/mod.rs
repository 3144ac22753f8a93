//! Starting a container in the calling process, for the plugin and for `pyxis start`.

mod claim;
mod drop_ins;
pub mod enter;
mod foundation;
mod furnish;
mod hooks;
pub mod host_programs;
mod image;
mod interior;
mod request;
mod startup;
mod trace;
mod variables;

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, bail};
use rustix::fs::Mode as FileMode;
use rustix::process::Pid;

use self::claim::{Claim, State, claim};
use self::interior::Interior;
pub use self::request::{
    Mode, Request, StartupMode, Switches, UserNamespace, WantedContainer, WantedImage,
    keeps_privileges,
};
pub use self::startup::{DEFAULT_PATH, Startup};
use self::trace::Trace;
use crate::channel::Fd;
use crate::config::site::Site;
use crate::devices::Visible;
use crate::environment::{Change, Environment};
use crate::helper::{Daemon, Kind, Lifeline, Program, StepIpc};
use crate::messages::{
    Cleanup, ContainerUse, Keep, Listener, Relay, RunningContainer, StoreHandle,
};
use crate::runtime::accounts::Account;
use crate::runtime::namespaces::{Namespaces, create_mount_namespace, enter_user};
use crate::runtime::user_namespace;
use crate::store::Store;
use crate::store::container::{ImageFile, SetupLock};

pub struct Launcher<'a> {
    site: &'a Site,
    /// The user's variables, as they are outside the container.
    job: &'a Environment,
    store: Store,
    handle: StoreHandle,
    program: Program,
    ipc: Option<&'a StepIpc>,
    trace: Trace,
}

/// A container that this process is inside of. Others wait for its setup lock until it is handed over.
pub struct Launched {
    pub namespaces: Namespaces,
    pub directory: PathBuf,
    pub variables: Environment,
    pub gpus: Visible,
    /// The changes that name this process's own GPUs.
    pub own_gpus: Vec<Change>,
    pub startup: Startup,
    /// The container's base, if that is a file.
    pub image: Option<ImageFile>,
    /// Whether this start has made the container.
    pub is_new: bool,
    pub digest: Option<crate::image::Digest>,
    setup_lock: SetupLock,
    keeper: Daemon,
    order: Keep,
}

impl<'a> Launcher<'a> {
    pub fn new(
        site: &'a Site,
        job: &'a Environment,
        store: Store,
        program: Program,
        ipc: Option<&'a StepIpc>,
    ) -> Result<Self> {
        let handle = StoreHandle::new(&store, site)?;
        let trace = Trace::new(job);
        let launcher = Self {
            site,
            job,
            store,
            handle,
            program,
            ipc,
            trace,
        };
        launcher.add_cleanup(&Cleanup::Sweep(launcher.handle.clone()))?;
        Ok(launcher)
    }

    pub fn store_handle(&self) -> &StoreHandle {
        &self.handle
    }

    /// Moves this process, which must have one thread, into the container.
    pub fn launch(&self, request: &Request) -> Result<Launched> {
        let umask = rustix::process::umask(FileMode::from_raw_mode(0o022));
        let launched = self.build(request);
        rustix::process::umask(umask);
        launched
    }

    fn build(&self, request: &Request) -> Result<Launched> {
        let claim = claim(&self.store, &request.container, request.image.as_ref())?;
        self.trace.phase("claiming the container");
        let foundation = self.gather(&claim, request.image.as_ref(), request.progress)?;
        // After a file's server, which is needed sooner.
        let keeper = self.program.start_daemon(Kind::Keeper, Stdio::null())?;
        let digest = foundation.digest.clone();
        let account = Account::current(self.job);
        self.trace.phase("finding the image");

        let Claim {
            setup_lock,
            in_use_lock,
            state,
        } = claim;
        let is_new = matches!(state, State::New { .. });
        let is_idle = matches!(state, State::Idle(_));
        let joined = match state {
            State::Running {
                running,
                joins: true,
                ..
            } => Some(*running),
            _ => None,
        };
        let namespaces = enter_namespaces(request, joined.as_ref())?;
        let container_use = ContainerUse {
            mounts: namespaces.mount.clone(),
            joined: joined
                .as_ref()
                .map(|running| running.namespaces.mount.clone()),
            in_use_lock,
        };
        self.add_cleanup(&Cleanup::Leave(container_use.clone()))?;
        let image = self.mount_root(&setup_lock, foundation)?;
        let listener = Listener::open(&setup_lock)?;
        self.trace.phase("mounting the root");

        let plan = interior::Plan {
            request,
            account,
            joined,
            is_idle,
            digest: digest.clone(),
        };
        let interior = self.finish(&setup_lock.container, &namespaces, plan);
        let Interior {
            directory,
            variables,
            gpus,
            own_gpus,
            startup,
            running,
            relay,
        } = interior.map_err(|error| self.store.explain_full_disk(error))?;
        let order = Keep {
            store: self.handle.clone(),
            listener,
            running,
            container_use,
            relay,
            lifeline: self.lifeline(),
            needs_sync: is_new && setup_lock.id.is_named(),
        };
        Ok(Launched {
            namespaces,
            directory,
            variables,
            gpus,
            own_gpus,
            startup,
            image,
            is_new,
            digest,
            setup_lock,
            keeper,
            order,
        })
    }

    /// Makes a new container exist, and leaves it to its keeper.
    pub fn hand_over(&self, launched: Launched) -> Result<()> {
        let Launched {
            setup_lock,
            mut keeper,
            order,
            is_new,
            ..
        } = launched;
        if is_new {
            setup_lock.commit()?;
        }
        self.note_daemon(keeper.send(order)?)?;
        self.trace.phase("handing over to the keeper");
        Ok(())
    }

    fn add_cleanup(&self, cleanup: &Cleanup) -> Result<()> {
        Ok(self.ipc.map_or(Ok(()), |ipc| ipc.add_cleanup(cleanup))?)
    }

    fn note_daemon(&self, pid: Pid) -> Result<()> {
        Ok(self.ipc.map_or(Ok(()), |ipc| ipc.daemons.add(pid))?)
    }

    fn lifeline(&self) -> Option<Lifeline> {
        self.ipc.map(StepIpc::lifeline)
    }
}

impl Launched {
    pub fn setup_lock(&self) -> &SetupLock {
        &self.setup_lock
    }

    /// The mount namespace of the step that this one has joined.
    pub fn joined(&self) -> Option<&Fd> {
        self.order.container_use.joined.as_ref()
    }

    /// The relay, if the container has stubs. The caller fills in what only it knows.
    pub fn relay(&mut self) -> Option<&mut Relay> {
        self.order.relay.as_mut()
    }
}

/// Ends in a new mount namespace that still has the host's root.
fn enter_namespaces(request: &Request, joined: Option<&RunningContainer>) -> Result<Namespaces> {
    let Some(RunningContainer { namespaces, .. }) = joined else {
        let user = match &request.user_namespace {
            UserNamespace::Given(given) => enter_user(given).map(|()| Some(given.clone()))?,
            UserNamespace::New => Some(user_namespace::enter_new(request.switches.remap_root)?),
            UserNamespace::Host => None,
        };
        let isolated = request
            .unshare
            .iter()
            .map(|kind| kind.create())
            .collect::<Result<_>>()?;
        return Ok(Namespaces {
            user,
            isolated,
            mount: create_mount_namespace()?,
        });
    };
    let lacks = |kind: &&_| namespaces.isolated.iter().all(|(has, _)| has != *kind);
    if let Some(kind) = request.unshare.iter().find(lacks) {
        bail!(
            "the running container is not in a separate {kind} namespace, so --container-unshare cannot apply"
        );
    }
    namespaces.user.as_ref().map_or(Ok(()), enter_user)?;
    namespaces
        .isolated
        .iter()
        .try_for_each(|(kind, namespace)| kind.enter(namespace))?;
    Ok(Namespaces {
        mount: create_mount_namespace()?,
        ..namespaces.clone()
    })
}
