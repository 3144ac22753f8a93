//! Plans the stubs that stand in for the host's programs. `helper::relay` runs the real programs.

use std::path::{Path, PathBuf};

use super::setup_op::SetupOp;
use crate::environment::{Change, Environment};
use crate::runtime::plan::{Operation, STEP_DIRECTORY};
use crate::sys::library::STUB;

/// A command is linked in one of these, so that it is found even after a script has replaced `PATH`.
const USUAL_DIRECTORIES: [&str; 3] = ["/usr/bin", "/bin", "/usr/local/bin"];

#[derive(Debug, Default)]
pub struct HostPrograms {
    /// The programs that the container finds in its `PATH`, by their own names.
    pub commands: Vec<PathBuf>,
    pub prologs: Vec<Prolog>,
}

#[derive(Debug)]
pub struct Prolog {
    /// An absolute path, which is the same in the container.
    pub path: PathBuf,
    pub tasks: u32,
}

pub(super) fn commands(programs: &[PathBuf], variables: &Environment) -> Vec<SetupOp> {
    let is_searched = |directory: &&str| search_path(variables).split(':').any(|d| d == *directory);
    let usual = USUAL_DIRECTORIES.into_iter().find(is_searched);
    let command = |program: &PathBuf| {
        let name = program.file_name()?;
        Some(SetupOp::Command {
            program: program.clone(),
            stub: stub_directory().join(name),
            link: usual.map(|directory| Path::new(directory).join(name)),
        })
    };
    programs.iter().filter_map(command).collect()
}

pub(super) fn prologs(prologs: &[Prolog]) -> Vec<SetupOp> {
    let prolog = |(number, prolog): (usize, &Prolog)| SetupOp::Prolog {
        program: prolog.path.clone(),
        stub: prolog_stub(number),
        runs: prolog.tasks,
    };
    prologs.iter().enumerate().map(prolog).collect()
}

/// The change that adds the directory of the commands' stubs to `PATH`.
pub(super) fn extend_path(variables: &Environment) -> Change {
    let path = format!("{}:{}", search_path(variables), stub_directory().display());
    Change::set("PATH", path)
}

fn search_path(variables: &Environment) -> &str {
    variables.text("PATH").unwrap_or("/usr/bin:/bin")
}

fn stub_directory() -> PathBuf {
    Path::new(STEP_DIRECTORY).join("bin")
}

/// Where a container has the stub of its prolog `number`.
pub fn prolog_stub(number: usize) -> PathBuf {
    Path::new(STEP_DIRECTORY).join(format!("prolog{number}"))
}

pub(super) fn stub_at(path: &Path) -> Operation {
    Operation::File {
        path: path.to_owned(),
        content: STUB.to_vec(),
        mode: 0o755,
    }
}
