//! Gets the options of a batch job's later components to its script.
//!
//! sbatch copies the script's variables before it parses the second component. So when a later one
//! turns out to have options of its own, sbatch executes itself again, and is told of them beforehand.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::environment::Environment;
use crate::messages::Component;
use crate::messages::job_variables::HETJOB_COMPONENTS;

/// `known` and the components after it. `given` has the variables that sbatch started with.
pub fn all_components(known: &[Component], given: &Environment) -> Result<Vec<Component>> {
    let told = HETJOB_COMPONENTS.read(given)?.unwrap_or_default();
    if let [.., previous, last] = known
        && known.len() > told.len()
        && previous.options != last.options
    {
        return re_exec(known, given);
    }
    Ok([known, told.get(known.len()..).unwrap_or_default()].concat())
}

fn re_exec<T>(known: &[Component], given: &Environment) -> Result<T> {
    let words = super::command_line::words();
    ensure!(
        words
            .iter()
            .any(|word| word.as_encoded_bytes().starts_with(b"--wrap") || is_script(word.as_ref())),
        "a later component has container options of its own: give sbatch the script as a file, not on its input"
    );
    let mut variables = given.clone();
    variables.apply(&HETJOB_COMPONENTS.write(Some(&known.to_vec()), given)?);
    let mut sbatch = Command::new(std::env::current_exe()?);
    sbatch
        .arg0(&words[0])
        .args(&words[1..])
        .env_clear()
        .envs(variables.iter());
    Err(sbatch.exec()).context("cannot run sbatch again")
}

pub fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && start == *b"#!"
}
