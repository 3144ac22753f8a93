//! Which component of a heterogeneous step this slurmstepd runs. SPANK has no item for that.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::sys::socket::{UnixAddr, getsockname};
use pyxis_spank::StepId;

use crate::environment::Environment;
use crate::messages::Component;

pub fn identify<'a>(
    components: &'a [Component],
    id: StepId,
    job: &Environment,
) -> Result<&'a Component> {
    let own = match components {
        [first, others @ ..] if others.iter().all(|other| is_alike(first, other)) => Some(first),
        _ if !components.iter().any(|one| one.options.wants_container()) => components.first(),
        _ => match position_in_step(&bound_socket_paths(), id) {
            Some(position) => components.get(position),
            None => by_job_id(components, id.job, job),
        },
    };
    own.context(
        "cannot tell which component of the heterogeneous step this is, and so which container it \
         wants: keep the variables SLURM_JOB_ID_HET_GROUP_*, or give each component an srun of its own",
    )
}

/// Whether it makes no difference which of the two a node takes for its own.
fn is_alike(one: &Component, other: &Component) -> bool {
    let request = |component: &Component| Component {
        group: 0,
        ..component.clone()
    };
    request(one) == request(other)
}

/// In an ordinary job the components share one job id. slurmd tells them apart by the name of
/// slurmstepd's socket, which is `NODE_JOB.STEP.COMPONENT`.
fn position_in_step(sockets: &[PathBuf], id: StepId) -> Option<usize> {
    let step = format!("_{id}.");
    sockets.iter().find_map(|socket| {
        let name = socket.file_name()?.to_str()?;
        name.rsplit_once(&step)?.1.parse().ok()
    })
}

/// The paths of this process's Unix sockets.
fn bound_socket_paths() -> Vec<PathBuf> {
    let path = |entry: std::fs::DirEntry| {
        let descriptor = entry.file_name().to_str()?.parse().ok()?;
        Some(getsockname::<UnixAddr>(descriptor).ok()?.path()?.to_owned())
    };
    let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    descriptors.flatten().filter_map(path).collect()
}

/// In a heterogeneous job each component has a job id of its own.
fn by_job_id<'a>(components: &'a [Component], id: u32, job: &Environment) -> Option<&'a Component> {
    let id = id.to_string();
    let mut matching = components.iter().filter(|component| {
        // srun uses the older word when it has made the allocation itself.
        let name = |word| format!("SLURM_JOB_ID_{word}_GROUP_{}", component.group);
        ["HET", "PACK"]
            .iter()
            .any(|word| job.text(&name(word)) == Some(&id))
    });
    matching.next().filter(|_| matching.next().is_none())
}
