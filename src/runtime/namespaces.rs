//! The namespaces of a container, as descriptors that other processes can enter.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, OpenTreeFlags, UnmountFlags};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, Fd};
use crate::mount_table;
use crate::sys::calls::{Call, Missing};
use crate::sys::namespace::{CloneFlags, bring_up_loopback, setns, unshare};
use crate::sys::process::Fork;

/// A namespace that a container shares with the host unless it asks for its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Isolation {
    Network,
    Ipc,
    Uts,
}

impl Isolation {
    const ALL: [Self; 3] = [Self::Network, Self::Ipc, Self::Uts];

    fn name(self) -> &'static str {
        match self {
            Self::Network => "net",
            Self::Ipc => "ipc",
            Self::Uts => "uts",
        }
    }

    fn flag(self) -> CloneFlags {
        match self {
            Self::Network => CloneFlags::CLONE_NEWNET,
            Self::Ipc => CloneFlags::CLONE_NEWIPC,
            Self::Uts => CloneFlags::CLONE_NEWUTS,
        }
    }

    /// Moves this process into a new namespace of this kind.
    pub fn create(self) -> Result<(Self, Fd)> {
        unshare(self.flag()).with_context(|| {
            let name = self.name();
            format!("cannot create a {self} namespace (see the sysctl user.max_{name}_namespaces)")
        })?;
        if self == Self::Network {
            bring_up_loopback().context("cannot bring up the loopback interface")?;
        }
        Ok((self, open(Path::new(OWN), self.name())?))
    }

    pub fn enter(self, namespace: &Fd) -> Result<()> {
        setns(namespace, self.flag())
            .with_context(|| format!("cannot enter the container's {self} namespace"))
    }
}

impl FromStr for Isolation {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|kind| kind.name() == name);
        found.ok_or_else(|| anyhow!("unknown namespace {name:?}: use net, ipc or uts"))
    }
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Network => "network",
            Self::Ipc => "IPC",
            Self::Uts => "UTS",
        })
    }
}

const OWN: &str = "/proc/self/ns";
const COPY_ATTEMPTS: usize = 4;

/// The path of a mount may lead through a file server that does not answer.
const DETACH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Namespaces {
    /// `None` for root with its real privileges.
    pub user: Option<Fd>,
    pub mount: Fd,
    pub isolated: Vec<(Isolation, Fd)>,
}

impl Namespaces {
    /// The namespaces of another process, where they are not this one's.
    pub fn of_process(process: &Path) -> Result<Self> {
        let theirs = process.join("ns");
        let other = |name: &str| -> Result<Option<Fd>> {
            let namespace = open(&theirs, name)?;
            let ours = std::fs::metadata(Path::new(OWN).join(name))?.ino();
            Ok((rustix::fs::fstat(&namespace)?.st_ino != ours).then_some(namespace))
        };
        let mut isolated = Vec::new();
        for kind in Isolation::ALL {
            isolated.extend(other(kind.name())?.map(|namespace| (kind, namespace)));
        }
        Ok(Self {
            user: other("user")?,
            mount: other("mnt")?.context("it is not in a container")?,
            isolated,
        })
    }

    /// Moves this process, which must have one thread, into all of them.
    pub fn enter(&self) -> Result<()> {
        if let Some(user) = &self.user {
            enter_user(user)?;
        }
        for (kind, namespace) in &self.isolated {
            kind.enter(namespace)?;
        }
        setns(&self.mount, CloneFlags::CLONE_NEWNS)
            .context("cannot enter the container's mount namespace")
    }

    pub fn has_own_network(&self) -> bool {
        self.isolated
            .iter()
            .any(|(kind, _)| *kind == Isolation::Network)
    }

    /// Returns a detached copy of the root mount, with or without the mounts on it.
    pub fn copy_root(&self, with_mounts: bool) -> Result<OwnedFd> {
        // Our child enters the first step's mount namespace. If that step ends now, its cleanup
        // sends the child SIGKILL, so retry in that case only.
        for _ in 0..COPY_ATTEMPTS {
            if let Some(tree) = self.copy_root_in_child(with_mounts)? {
                return Ok(tree);
            }
        }
        bail!("the process that copies the running container's mounts was killed")
    }

    /// Returns `None` if the child was killed.
    fn copy_root_in_child(&self, with_mounts: bool) -> Result<Option<OwnedFd>> {
        let mut flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        flags.set(OpenTreeFlags::AT_RECURSIVE, with_mounts);
        let (ours, theirs) = Channel::pair()?;
        // A process cannot leave a user namespace, so a child enters it.
        let _child = Fork::run(move || {
            let copy = self.enter().and_then(|()| {
                // An unbindable mount would be left out of the copy, and making it shared lifts that.
                // As slaves, the copies still receive the host's later mounts, such as automounts.
                unshare(CloneFlags::CLONE_NEWNS)?;
                for propagation in [
                    MountPropagationFlags::SHARED,
                    MountPropagationFlags::DOWNSTREAM,
                ] {
                    rustix::mount::mount_change("/", propagation | MountPropagationFlags::REC)?;
                }
                rustix::mount::open_tree(CWD, "/", flags).map_err(|errno| match errno {
                    Errno::NOSYS => anyhow!(
                        "{}: until it is upgraded, run one step at a time in a container",
                        Missing(Call::OpenTree)
                    ),
                    other => other.into(),
                })
            });
            let _ = theirs.send(&copy.map(Fd::new).map_err(|error| format!("{error:#}")));
        })?;
        match ours.receive::<Result<Fd, String>>()? {
            Some(Ok(tree)) => Ok(Some(tree.into_owned()?)),
            Some(Err(cause)) => bail!("cannot copy the running container's mounts: {cause}"),
            None => Ok(None),
        }
    }
}

/// Unmounts every tmpfs of the mount namespace `mounts`, which belongs to the user namespace `user`.
/// Those that are mounted nowhere else give their memory back. The caller must have one thread.
pub(crate) fn detach_every_tmpfs(user: Option<&Fd>, mounts: &Fd) -> Result<()> {
    let detach = || -> Result<()> {
        // The container's `/proc` may be that of another PID namespace.
        let process = File::open("/proc/self")?;
        user.map_or(Ok(()), enter_user)?;
        setns(mounts, CloneFlags::CLONE_NEWNS)?;
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(process, "mountinfo", flags, Mode::empty())?;
        let mut table = Vec::new();
        File::from(file).read_to_end(&mut table)?;
        let latest_first = mount_table::parse(&table).into_iter().rev();
        for mount in latest_first.filter(|mount| mount.kind == "tmpfs") {
            // The kernel refuses the mounts that came from the host, which would stay in memory anyway.
            let _ = rustix::mount::unmount(&mount.point, UnmountFlags::DETACH);
        }
        Ok(())
    };
    let (ours, theirs) = Channel::pair()?;
    set_socket_timeout(&ours, Timeout::Recv, Some(DETACH_TIMEOUT))?;
    let _child =
        Fork::run(move || drop(theirs.send(&detach().map_err(|error| format!("{error:#}")))))?;
    let outcome: Result<(), String> = ours
        .receive()?
        .context("the unmounting did not end in time")?;
    outcome.map_err(|cause| anyhow!(cause))
}

/// Makes this process's cgroups the roots of the paths in its `/proc/self/cgroup`.
pub(crate) fn create_cgroup_namespace() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWCGROUP)
        .context("cannot create a cgroup namespace (see the sysctl user.max_cgroup_namespaces)")
}

pub fn enter_user(namespace: &Fd) -> Result<()> {
    let entered = setns(namespace, CloneFlags::CLONE_NEWUSER).map_err(|errno| match errno {
        nix::errno::Errno::EPERM => anyhow!(
            "it does not lie inside the caller's, as when Slurm gives each job its own \
             (CLONE_NEWUSER): join a running container from the job that started it"
        ),
        other => other.into(),
    });
    entered.context("cannot enter the container's user namespace")
}

/// Gives this process a copy of its mounts. The host's later mounts still arrive, and none leave.
pub fn create_mount_namespace() -> Result<Fd> {
    let propagation = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    let create = || -> std::io::Result<()> {
        unshare(CloneFlags::CLONE_NEWNS)?;
        Ok(rustix::mount::mount_change("/", propagation)?)
    };
    create().context("cannot create a mount namespace (`pyxis doctor` can tell why)")?;
    open(Path::new(OWN), "mnt")
}

fn open(directory: &Path, name: &str) -> Result<Fd> {
    let path = directory.join(name);
    let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(Fd::new(file))
}
