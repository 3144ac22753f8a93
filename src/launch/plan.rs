//! The plan of a start: every operation on the rootfs, in order. A later mount covers an earlier one.
//!
//! The plan has three batches, because the site's hooks run after the first, and what they add
//! decides the devices:
//!
//! 1. [`new_container`], or [`joined_container`] for a step that joins a running container.
//! 2. [`after_hooks`], which a step that joins does not have.
//! 3. [`step`].
//!
//! The functions here read the rootfs, and change nothing.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::request::{Request, Switches};
use super::setup_op::SetupOp;
use super::startup::Startup;
use super::{drop_ins, host_programs};
use crate::config::fstab::FstabEntry;
use crate::devices;
use crate::environment::Environment;
use crate::runtime::accounts::{self, Account};
use crate::runtime::namespaces::Isolation;
use crate::runtime::plan::{Mount, Operation};
use crate::runtime::root::Root;
use crate::runtime::standard::{self, SHARED_IN_DEV};

pub struct ContainerInputs<'a> {
    pub request: &'a Request<'a>,
    pub root: &'a Root,
    pub account: &'a Account,
    /// The job's variables merged with the image's and the site's.
    pub variables: &'a Environment,
    pub terminal: Option<&'a Path>,
    pub tmp: Mount,
    pub time_zone: Option<Operation>,
    pub isolated: &'a [Isolation],
    /// Those that come before the hooks.
    pub site_mounts: Vec<SetupOp>,
}

pub struct StepInputs<'a> {
    pub request: &'a Request<'a>,
    pub startup: &'a Startup,
    /// The container's variables, with those of the hooks and the devices.
    pub variables: &'a Environment,
    pub cgroups: Vec<Mount>,
    pub devices: Vec<Operation>,
    /// What the configuration script's `mounts` has printed.
    pub config_mounts: Vec<FstabEntry>,
    /// For a step that joins, the user's mounts under `/dev` in the running container.
    pub joined_mounts_in_dev: Option<&'a [PathBuf]>,
    pub has_own_network: bool,
    pub writable: bool,
}

/// Plans what a container has whichever step runs in it.
pub fn new_container(inputs: ContainerInputs) -> Result<Vec<SetupOp>> {
    let ContainerInputs { root, account, .. } = inputs;
    let (switches, unshare) = (inputs.request.switches, inputs.isolated);
    let apt = switches.remap_root.then(|| accounts::keep_apt_root(root));
    let proc = match inputs.request.unshares_pids {
        true => SetupOp::Fstab(standard::new_proc()),
        false => SetupOp::Basic(Mount::mirror("/proc").into()),
    };
    Ok([
        basic(drop_ins::image_mounts(root, switches.writable)?),
        vec![proc],
        basic(standard::system_but_proc(unshare, inputs.tmp)),
        each(standard::run_directories(root), SetupOp::Attempt),
        basic(standard::per_step(inputs.terminal)),
        basic(standard::shared_in_dev(unshare)),
        basic(inputs.time_zone),
        basic(apt.flatten()),
        each(account.entries(root), SetupOp::AddAccounts),
        homes(switches, account, inputs.variables),
        inputs.site_mounts,
    ]
    .concat())
}

/// Plans how a step that joins covers the mounts that belong to the container's first step.
pub fn joined_container(
    root: &Root,
    terminal: Option<&Path>,
    mounts_in_dev: &[PathBuf],
) -> Vec<SetupOp> {
    let shared_in_dev = SHARED_IN_DEV.map(PathBuf::from);
    [
        each(shared_in_dev.clone(), SetupOp::SaveMount),
        each(mounts_in_dev.to_vec(), SetupOp::SaveMount),
        each(devices::driver_directories(), SetupOp::SaveMount),
        vec![SetupOp::SaveMount(devices::library_directory())],
        vec![SetupOp::Attempt(Operation::Detach {
            target: "/proc/driver/nvidia".into(),
        })],
        basic(standard::own_proc(root)),
        basic(standard::per_step(terminal)),
        each(shared_in_dev, SetupOp::RestoreMount),
    ]
    .concat()
}

/// A hook may have made the source of one of the site's mounts.
pub fn after_hooks(of_hooks: Vec<FstabEntry>, of_site: Vec<FstabEntry>) -> Vec<SetupOp> {
    each(of_hooks.into_iter().chain(of_site), SetupOp::Fstab)
}

/// Plans what each step has for itself, and then the user's mounts.
pub fn step(inputs: StepInputs) -> Vec<SetupOp> {
    let StepInputs {
        request, startup, ..
    } = inputs;
    let programs = &request.host_programs;
    let (running_libraries, startup_files_and_user_mounts) = match inputs.joined_mounts_in_dev {
        // A step without a GPU may still load the driver, to launch workers that have GPUs.
        Some(mounts_in_dev) => (
            vec![
                SetupOp::RestoreIfAllMissing(devices::driver_directories().into()),
                SetupOp::RestoreIfAllMissing(vec![devices::library_directory()]),
            ],
            each(mounts_in_dev.to_vec(), SetupOp::RestoreMount),
        ),
        None => (
            Vec::new(),
            [
                basic(startup.operations()),
                each(inputs.config_mounts, SetupOp::Fstab),
                request.mounts.clone(),
            ]
            .concat(),
        ),
    };
    // A container without the host's network is meant to reach nothing outside.
    let commands = match inputs.has_own_network {
        true => Vec::new(),
        false => host_programs::commands(&programs.commands, inputs.variables),
    };
    [
        basic(inputs.cgroups),
        basic(inputs.devices),
        running_libraries,
        each(request.step_mounts.clone(), SetupOp::HostMount),
        commands,
        startup_files_and_user_mounts,
        workdir(request, startup),
        // The prologs come after every mount that could cover their paths.
        host_programs::prologs(&programs.prologs),
        Vec::from_iter((!inputs.writable).then_some(SetupOp::RemountReadOnly)),
    ]
    .concat()
}

/// Where the user's home is mounted in the container, if it is mounted.
pub fn mounted_home(switches: Switches, account: &Account) -> Option<&Path> {
    switches.mount_home.then_some(match switches.remap_root {
        true => Path::new(accounts::ROOT_HOME),
        false => &account.home,
    })
}

/// Mounts or creates the directory that `HOME` names, and the one in the user's account entry.
fn homes(switches: Switches, account: &Account, variables: &Environment) -> Vec<SetupOp> {
    let mounted = mounted_home(switches, account);
    let mut created = vec![&*account.listed_home];
    created.extend(variables.path("HOME"));
    created.dedup();
    created.retain(|&home| Some(home) != mounted);
    let mount = |target| SetupOp::HostMount(Mount::bind(&account.home, target).into());
    [
        each(created, |home| SetupOp::CreateHome(home.into())),
        each(mounted, mount),
    ]
    .concat()
}

/// The image's working directory is created only if the tasks or the entrypoint start in it.
fn workdir(request: &Request, startup: &Startup) -> Vec<SetupOp> {
    let find = request.workdir.is_none().then(|| SetupOp::FindWorkdir {
        candidates: request.workdir_candidates.clone(),
        fallback: startup.workdir(),
    });
    let of_entrypoint = startup.has_probe().then(|| Operation::Directory {
        path: startup.workdir(),
        mode: 0o755,
    });
    [Vec::from_iter(find), basic(of_entrypoint)].concat()
}

fn basic(operations: impl IntoIterator<Item = impl Into<Operation>>) -> Vec<SetupOp> {
    each(operations, |operation| SetupOp::Basic(operation.into()))
}

fn each<T>(items: impl IntoIterator<Item = T>, wrap: impl Fn(T) -> SetupOp) -> Vec<SetupOp> {
    items.into_iter().map(wrap).collect()
}
