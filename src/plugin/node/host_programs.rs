//! Which of the host's programs a step's container can run.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pyxis_spank::slurm_conf;
use tracing::warn;

use super::step::Step;
use crate::environment::Environment;
use crate::launch::host_programs::{HostPrograms, Prolog, prolog_stub};
use crate::messages::Key;
use crate::sys::process::redirect_descriptor;

const COMMANDS: [&str; 7] = [
    "srun", "sbatch", "scontrol", "squeue", "scancel", "sinfo", "sacct",
];

pub fn find(step: &Step, job: &Environment, tasks: u32) -> HostPrograms {
    // A prolog that only the image has runs in the container.
    let prolog =
        |path: PathBuf| (path.is_absolute() && is_program(&path)).then_some(Prolog { path, tasks });
    let of_user = step.component.task_prolog.clone();
    HostPrograms {
        commands: if has_commands(step) {
            commands(job)
        } else {
            Vec::new()
        },
        prologs: slurm_conf::task_prolog()
            .into_iter()
            .chain(of_user)
            .filter_map(prolog)
            .collect(),
    }
}

fn has_commands(step: &Step) -> bool {
    let asked = step.further_options.slurm_commands;
    let is_allowed = step.site.settings.container.slurm_commands.unwrap_or(true);
    if !is_allowed && asked == Some(true) && step.component.options.is_own(Key::SlurmCommands) {
        warn!("ignoring --container-slurm-commands: the site has set slurm_commands = false");
    }
    is_allowed && asked.unwrap_or(step.id.kind().is_script())
}

/// Slurm 24.11.0 to 24.11.6 and 25.05.0 to 25.05.1 start a prolog by executing slurmstepd again,
/// through a descriptor. The image lacks its libraries, so a stub takes its place. Call this in the
/// container.
pub fn replace_script_launcher() -> io::Result<()> {
    let Ok(stub) = File::open(prolog_stub(0)) else {
        return Ok(());
    };
    let identity = |path: &Path| path.metadata().map(|found| (found.dev(), found.ino()));
    let daemon = identity("/proc/self/exe".as_ref())?;
    for entry in fs::read_dir("/proc/self/fd")?.flatten() {
        if identity(&entry.path()).is_ok_and(|found| found == daemon)
            && let Ok(number) = entry.file_name().to_string_lossy().parse()
        {
            redirect_descriptor(number, stub.as_fd())?;
        }
    }
    Ok(())
}

/// As the job would find them on the host, or else beside slurmstepd.
fn commands(job: &Environment) -> Vec<PathBuf> {
    let mut directories: Vec<_> =
        std::env::split_paths(job.get("PATH").unwrap_or_default()).collect();
    let daemon = std::env::current_exe().unwrap_or_default();
    directories.extend(daemon.ancestors().nth(2).map(|prefix| prefix.join("bin")));
    directories.extend(["/usr/local/bin", "/usr/bin"].map(PathBuf::from));
    directories.retain(|directory| directory.is_absolute());
    let find = |name| {
        directories
            .iter()
            .map(|directory| directory.join(name))
            .find(|path| is_program(path))
    };
    COMMANDS.into_iter().filter_map(find).collect()
}

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}
