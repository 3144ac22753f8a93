//! One run of a job, which a requeue ends.

use crate::environment::Environment;
use crate::store::JobKey;

pub fn restarts(variables: &Environment) -> u32 {
    variables
        .text("SLURM_RESTART_COUNT")
        .and_then(|count| count.parse().ok())
        .unwrap_or(0)
}

pub fn job_key(job: u32, variables: &Environment) -> JobKey {
    let cluster = variables.text("SLURM_CLUSTER_NAME").unwrap_or_default();
    JobKey(format!("{cluster}.{job}.{}", restarts(variables)))
}
