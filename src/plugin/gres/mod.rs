//! Which GPUs and other devices Slurm gave a step.
//!
//! SPANK has no item for that. The step's variables hold indexes into the node's list of GPUs,
//! and that list is rebuilt here from the files that slurmd built it from. What no variable names
//! is left for the device cgroup to tell, once there is a task to ask it.

mod autodetect;
pub(crate) mod hostlist;
pub mod node;
mod share;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use pyxis_spank::slurm_conf::{self, GresFiles};
use tracing::warn;

use self::node::Inventory;
use crate::config::devices::{DeviceSettings, GpuPolicy};
use crate::devices::{
    Allocation, Binding, Gpu, Grant, Holder, Host, parse_indexes, selected_numbers,
};
use crate::environment::{Change, Environment};
use crate::plugin::job::is_in_job;

/// The syntax of Slurm's files.
pub mod conf {
    pub use pyxis_spank::conf::{Line, Reader};
}

const NODE_NAME: &str = "SLURMD_NODENAME";
const STEP_ID: &str = "SLURM_STEP_ID";
const IN_SCRIPT: &str = "PYXIS_IN_JOB_SCRIPT";
/// Slurm sets these with a part of a GPU, even where it then clears the GPU's number.
const SIGNS_OF_A_SHARE: [&str; 2] = ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"];
/// Higher ids are those of batch scripts and their kin.
const LAST_STEP_ID: u32 = 0xffff_fff0;
/// From this release on, tasks that share their GPUs get numbers that count within the step.
const COUNTS_WITHIN_STEP_SINCE: [u32; 3] = [24, 5, 2];

/// `job` must be the step's variables before any task is bound, as in `init_post_opt`.
/// `whole_job` is for a batch script or an interactive step.
pub fn allocation(
    job: &Environment,
    whole_job: bool,
    slurm_conf: &Path,
    settings: &DeviceSettings,
) -> Result<Allocation> {
    allocation_from(job, whole_job, GresFiles::read(slurm_conf), settings)
}

pub(super) fn allocation_from(
    job: &Environment,
    whole_job: bool,
    files: Result<GresFiles>,
    settings: &DeviceSettings,
) -> Result<Allocation> {
    match settings.gpus {
        GpuPolicy::All => Ok(Allocation::everything(settings)),
        GpuPolicy::Allocated => {
            let holder = if whole_job { Holder::Job } else { Holder::Step };
            // The job's own variable of that name is still the submitter's at this point.
            let own = std::env::var(NODE_NAME).ok();
            let node = own.as_deref().or_else(|| name_in_topology(job));
            let host = Host::this_machine();
            allocated(&host, job, holder, files, node, settings)
                .context("cannot tell which GPUs Slurm gave this step")
        }
    }
}

/// Notes how the step's tasks divide its devices. `asks_to_share` is srun's `allow-task-sharing`.
pub(super) fn note_tasks(
    allocation: &mut Allocation,
    local_tasks: u32,
    slurm_version: [u32; 3],
    asks_to_share: bool,
) {
    let grant = &mut allocation.grant;
    grant.has_several_tasks = local_tasks > 1;
    // Under a cgroup, only a task that shares can open more GPUs than it is bound to.
    grant.counts_within_step = (asks_to_share || grant.is_constrained)
        && !grant.uses_uuids
        && slurm_version >= COUNTS_WITHIN_STEP_SINCE;
}

/// A job that was submitted from a step inherits that step's variables, and its script would pass for
/// the step. This marks such a script for [`of_caller`], and takes the mark from the steps under it.
pub(super) fn mark_script(job: &Environment, is_script: bool) -> Option<Change> {
    // From Slurm 26.05 on, a batch script has an id of its own there, which is no step's.
    let id = job.text(STEP_ID).and_then(|id| id.parse().ok());
    match (
        is_script && matches!(id, Some(..=LAST_STEP_ID)),
        job.contains(IN_SCRIPT),
    ) {
        (true, false) => Some(Change::set(IN_SCRIPT, "1")),
        (false, true) => Some(Change::unset(IN_SCRIPT)),
        _ => None,
    }
}

/// `task` must be the task's variables as Slurm left them.
pub(crate) fn binding(task: &Environment) -> Binding {
    Binding {
        indexes: indexes(task, Holder::Step),
        all_denied_warning: Some(
            "this task has no GPU: its device cgroup denies those that gres.conf gives the \
             step, so restart slurmd if that file has changed",
        ),
    }
}

/// The GPUs of the task that runs this command: all, where Slurm hands out none or has no part.
pub(crate) fn of_caller(variables: &Environment, settings: &DeviceSettings) -> Allocation {
    let is_managed = settings.gpus == GpuPolicy::Allocated && is_in_job(variables);
    let Some(node) = variables.text(NODE_NAME).filter(|_| is_managed) else {
        return Allocation::everything(settings);
    };
    let own = of_task(variables, node, settings).unwrap_or_else(|error| {
        warn!("taking all GPUs, as this step's own cannot be told: {error:#}");
        Allocation::default()
    });
    if own.knows_gpus() {
        return own;
    }
    let mut all = Allocation::everything(settings);
    all.grant.other_nodes = own.grant.other_nodes;
    all
}

fn of_task(task: &Environment, node: &str, settings: &DeviceSettings) -> Result<Allocation> {
    let host = Host::this_machine();
    let inventory = Inventory::read(&host, &slurm_conf::path(), node)?;
    let (holder, granted) = if inventory.is_constrained {
        // The container then has what the task can open, so the task's variables stay right.
        (Holder::Anyone, None)
    } else {
        let step = task.text(STEP_ID).and_then(|id| id.parse().ok());
        let mut granted = match step {
            Some(..=LAST_STEP_ID) if !task.contains(IN_SCRIPT) => indexes(task, Holder::Step),
            _ => indexes(task, Holder::Job),
        };
        // A script may have picked among its GPUs.
        if let Some(granted) = &mut granted
            && let Some(picked) = selected_numbers(task, granted)
        {
            *granted = picked;
        }
        (Holder::Job, granted)
    };
    divide(&host, inventory, task, granted, holder, settings)
}

fn allocated(
    host: &Host,
    job: &Environment,
    holder: Holder,
    files: Result<GresFiles>,
    node: Option<&str>,
    settings: &DeviceSettings,
) -> Result<Allocation> {
    let granted = indexes(job, holder);
    let node = node.context("Slurm did not tell this node's name");
    match node.and_then(|node| Ok(Inventory::of(host, files?, node))) {
        Ok(inventory) => divide(host, inventory, job, granted, holder, settings),
        // Such a step most likely needs no GPU.
        Err(error) if granted.is_none() => {
            let mut allocation = Allocation::default();
            allocation.grant.warning = Some(format!("this container gets no gres: {error:#}"));
            Ok(allocation)
        }
        Err(error) => Err(error),
    }
}

/// Slurm sets or clears the variable that fits the step. The other is whatever the user exported.
fn indexes(job: &Environment, holder: Holder) -> Option<Vec<usize>> {
    let variable = match holder {
        Holder::Step => "SLURM_STEP_GPUS",
        _ => "SLURM_JOB_GPUS",
    };
    job.text(variable).and_then(parse_indexes)
}

/// Picks a step's devices among the node's. `granted` holds the numbers in its variable.
fn divide(
    host: &Host,
    inventory: Inventory,
    job: &Environment,
    granted: Option<Vec<usize>>,
    holder: Holder,
    settings: &DeviceSettings,
) -> Result<Allocation> {
    let is_numbered = granted.is_some() && inventory.manages_gpus;
    let warning = doubt(&inventory, job, is_numbered);
    let mut listed = (inventory.renumbered(host)).unwrap_or(inventory.gpus);
    let granted = granted.filter(|_| !listed.is_empty()).unwrap_or_default();
    let index = granted.iter().copied().max().unwrap_or_default();
    ensure!(
        granted.is_empty() || index < listed.len(),
        "Slurm names GPU {index}, but slurm.conf and gres.conf give this node {} GPUs: \
         name each GPU's File in gres.conf, and restart slurmd after a change",
        listed.len()
    );
    note_uuids(&mut listed, &granted, job);

    let mut grant = Grant {
        is_constrained: inventory.is_constrained,
        order_is_guessed: inventory.order_is_guessed,
        uses_uuids: inventory.uses_uuids || listed.iter().any(|gpu| gpu.uuid.is_some()),
        warning,
        ..Grant::default()
    };
    // GPUs that are only guessed to be gres may be none, and so open to every job.
    let may_be_no_gres =
        grant.order_is_guessed && holder != Holder::Anyone && !inventory.has_shared_gres;
    if !is_numbered && !may_be_no_gres {
        grant.unnumbered.push((0..listed.len()).collect());
    }
    for (_, devices) in inventory.others {
        let (gpus, rest): (Vec<_>, Vec<_>) = devices.into_iter().partition(Gpu::is_known_kind);
        let mut index_of = |gpu: Gpu| {
            let known = listed.iter().position(|other| other.nodes == gpu.nodes);
            known.unwrap_or_else(|| {
                listed.push(gpu);
                listed.len() - 1
            })
        };
        let indexes = gpus.into_iter().map(&mut index_of);
        grant.unnumbered.push(indexes.collect());
        let nodes = rest.into_iter().flat_map(|device| device.nodes);
        grant.other_nodes.push(nodes.collect());
    }
    let mut allocation = Allocation::new(listed, &granted, holder, settings);
    allocation.grant = grant;
    Ok(allocation)
}

/// Why the step may have been given a GPU that its container will lack.
fn doubt(inventory: &Inventory, job: &Environment, is_numbered: bool) -> Option<String> {
    if inventory.gpus.is_empty() && (inventory.counts_gpus || is_numbered) {
        return Some(
            "Slurm counts GPUs on this node, but their files are unknown, so no container gets one: \
             name each GPU's File in gres.conf, or set gpus = \"all\" under [devices] in pyxis.toml"
                .into(),
        );
    }
    let has_share = inventory.has_shared_gres && SIGNS_OF_A_SHARE.iter().any(|v| job.contains(v));
    let mut others = inventory.others.iter();
    let gres = if inventory.is_constrained {
        return None;
    } else if !is_numbered && has_share {
        "mps or shard"
    } else if !is_numbered && inventory.is_no_consume {
        "gpu:no_consume"
    } else {
        let (name, _) = others.find(|(_, devices)| devices.iter().any(Gpu::is_known_kind))?;
        name
    };
    Some(format!(
        "this container has no GPU of the gres {gres}, since Slurm does not tell which are a \
         step's: set ConstrainDevices=yes in cgroup.conf and TaskPlugin=task/cgroup in slurm.conf"
    ))
}

/// For Slurm 21.08, whose slurmstepd has no variable of its own. Dots join the names of the node's
/// switches and its own, so one within a switch's name misleads this.
fn name_in_topology(job: &Environment) -> Option<&str> {
    let levels = job.text("SLURM_TOPOLOGY_ADDR_PATTERN")?.split('.').count();
    job.text("SLURM_TOPOLOGY_ADDR")?.splitn(levels, '.').last()
}

/// Only NVIDIA's library knows the names of MIG instances, so Slurm's are kept.
fn note_uuids(listed: &mut [Gpu], granted: &[usize], job: &Environment) {
    let list = job.text("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let names: Vec<&str> = list.split(',').collect();
    if names.len() != granted.len() {
        return;
    }
    for (&index, name) in granted.iter().zip(names) {
        let is_uuid = name.starts_with("GPU-") || name.starts_with("MIG-");
        listed[index].uuid = is_uuid.then(|| name.to_owned());
    }
}
