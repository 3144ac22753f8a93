//! What MPI and PyTorch expect of a launcher.

use std::path::Path;

use crate::environment::Environment;
use crate::plugin::gres::hostlist;
use crate::runtime::plan::Mount;

const PMIX_DEFAULTS: [(&str, &str); 3] = [
    ("PMIX_MCA_ptl", "PMIX_PTL_MODULE"),
    ("PMIX_MCA_psec", "PMIX_SECURITY_MODE"),
    ("PMIX_MCA_gds", "PMIX_GDS_MODULE"),
];
/// From above the kernel's ephemeral ports to the last one.
const MASTER_PORTS: std::ops::Range<u32> = 61_000..65_536;

pub fn pmix_directory(job: &Environment) -> Option<Mount> {
    let directory = job
        .path("PMIX_SERVER_TMPDIR")
        .filter(|path| Path::is_dir(path))?;
    Some(Mount::mirror(directory))
}

/// Adds to the variables of one task in a container.
pub fn complete(task: &mut Environment) {
    let given = task.clone();
    for (name, source) in PMIX_DEFAULTS {
        if let Some(value) = given.get(source) {
            task.set_default(name, value);
        }
    }
    if !given.contains("PYTORCH_VERSION") {
        return;
    }
    let number = |name| given.text(name).and_then(|text| text.parse::<u32>().ok());
    for (name, source) in [("RANK", "SLURM_PROCID"), ("LOCAL_RANK", "SLURM_LOCALID")] {
        task.set(name, number(source).unwrap_or(0).to_string());
    }
    let tasks = number("SLURM_NTASKS").unwrap_or(1);
    task.set_default("WORLD_SIZE", tasks.to_string());
    // A script's own export of the same value could not be told from this one, and would not reach
    // its steps. That matters only if those can start on another node.
    let only_node = || {
        given
            .text("SLURM_JOB_NODELIST")
            .filter(|_| number("SLURM_JOB_NUM_NODES") == Some(1))
    };
    if let Some(first) = given
        .text("SLURM_STEP_NODELIST")
        .or_else(only_node)
        .and_then(hostlist::first)
    {
        task.set_default("MASTER_ADDR", first);
    }
    let offset = number("SLURM_JOB_ID").unwrap_or(0) % MASTER_PORTS.len() as u32;
    task.set_default("MASTER_PORT", (MASTER_PORTS.start + offset).to_string());
    if tasks
        > number("SLURM_STEP_NUM_NODES")
            .or(number("SLURM_NNODES"))
            .unwrap_or(1)
    {
        task.set_default("OMP_NUM_THREADS", "1");
    }
}
