//! Which GPUs Slurm gave a step.
//!
//! SPANK has no item for that. The step's variables hold indexes into the node's list of GPUs,
//! and that list is rebuilt here from the files that slurmd built it from.

pub mod conf;
pub(super) mod hostlist;
pub mod node;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::config::devices::{DeviceSettings, GpuPolicy};
use crate::devices::{Allocation, Gpu, Holder, Host, parse_indexes};
use crate::environment::Environment;

/// `job` must be the step's variables before any task is bound, as in `init_post_opt`.
/// `whole_job` is for a batch script or an interactive step.
pub fn allocation(
    job: &Environment,
    whole_job: bool,
    slurm_conf: &Path,
    settings: &DeviceSettings,
) -> Result<Allocation> {
    match settings.gpus {
        GpuPolicy::All => Ok(Allocation::everything(settings)),
        GpuPolicy::Allocated => {
            let holder = if whole_job { Holder::Job } else { Holder::Step };
            allocated(&Host::this_machine(), job, holder, slurm_conf, settings)
                .context("cannot tell which GPUs Slurm gave this step")
        }
    }
}

fn allocated(
    host: &Host,
    job: &Environment,
    holder: Holder,
    slurm_conf: &Path,
    settings: &DeviceSettings,
) -> Result<Allocation> {
    // Slurm sets or clears the one that fits the step. The other is whatever the user exported.
    let variable = match holder {
        Holder::Step => "SLURM_STEP_GPUS",
        _ => "SLURM_JOB_GPUS",
    };
    let Some(granted) = job.text(variable).and_then(parse_indexes) else {
        return Ok(Allocation::default());
    };
    let node = node_name(job).context("Slurm did not set SLURM_TOPOLOGY_ADDR")?;
    let Some(mut listed) = node::gpus(host, slurm_conf, node)? else {
        return Ok(Allocation::default());
    };
    if let Some(index) = granted.iter().find(|&&index| index >= listed.len()) {
        bail!(
            "{variable} names GPU {index}, but {} and the gres.conf beside it give {node} {} GPUs: \
             name each GPU's File in gres.conf, and restart slurmd after a change",
            slurm_conf.display(),
            listed.len()
        );
    }
    note_uuids(&mut listed, &granted, job);
    Ok(Allocation::new(listed, &granted, holder, settings))
}

/// `SLURMD_NODENAME` is still the submitter's at this point. The topology address is this
/// node's already: the names of its switches and its own, joined by dots.
fn node_name(job: &Environment) -> Option<&str> {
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
