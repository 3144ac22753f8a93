//! What Slurm's variables say of the job and the step that a process runs in.

use std::path::PathBuf;

use pyxis_spank::slurm_conf;

use crate::environment::Environment;
use crate::store::JobKey;

pub fn is_in_job(variables: &Environment) -> bool {
    variables.contains("SLURM_JOB_ID")
}

pub fn node_name(variables: &Environment) -> Option<&str> {
    variables.text("SLURMD_NODENAME")
}

/// slurmd's spool directory, for a process that runs on a node.
pub fn spool_directory(variables: &Environment) -> Option<PathBuf> {
    node_name(variables).map(slurm_conf::spool_directory)
}

/// A process outside Slurm counts as the first task too.
pub fn is_first_task(variables: &Environment) -> bool {
    variables.text("SLURM_PROCID").is_none_or(|id| id == "0")
}

pub fn restarts(variables: &Environment) -> u32 {
    variables
        .text("SLURM_RESTART_COUNT")
        .and_then(|count| count.parse().ok())
        .unwrap_or(0)
}

/// The key of one run of a job, which a requeue ends.
pub fn job_key(job: u32, variables: &Environment) -> JobKey {
    let cluster = variables.text("SLURM_CLUSTER_NAME").unwrap_or_default();
    JobKey::of_job(
        &job.to_string(),
        &format!("{cluster}.{job}.{}", restarts(variables)),
    )
}

/// The same for the job that this process runs in.
pub(crate) fn own_job_key(variables: &Environment) -> Option<JobKey> {
    Some(job_key(
        variables.text("SLURM_JOB_ID")?.parse().ok()?,
        variables,
    ))
}

/// The key under which the nodes of one `srun pyxis pull` pin a tag. A later pull has another.
pub fn step_key(variables: &Environment) -> Option<JobKey> {
    variables
        .text("SLURM_STEP_NUM_NODES")
        .filter(|&count| count != "1")?;
    let parts = [
        "SLURM_CLUSTER_NAME",
        "SLURM_JOB_ID",
        "SLURM_STEP_ID",
        "SLURM_SRUN_COMM_PORT",
    ];
    let parts = parts.map(|name| variables.text(name).unwrap_or(""));
    Some(JobKey::of_job(parts[1], &parts.join(".")))
}
