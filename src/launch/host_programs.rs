//! Stubs that stand in for the host's programs. `helper::relay` runs the real ones.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::variables::Variables;
use crate::channel::Fd;
use crate::environment::Change;
use crate::messages::HostProgram;
use crate::runtime::assembly::Assembly;
use crate::runtime::plan::{Mount, Operation, STEP_DIRECTORY, Source};
use crate::runtime::root::descriptor_path;
use crate::sys::library::STUB;

/// Where a command is put so that it is also found after a script has replaced `PATH`.
const USUAL_DIRECTORIES: [&str; 3] = ["/usr/bin", "/bin", "/usr/local/bin"];

#[derive(Debug, Default)]
pub struct HostPrograms {
    /// To be found in the container's `PATH`, by their own names.
    pub commands: Vec<PathBuf>,
    pub prologs: Vec<Prolog>,
}

#[derive(Debug)]
pub struct Prolog {
    /// Absolute, and the same in the container.
    pub path: PathBuf,
    pub tasks: u32,
}

/// What has been put in a container.
#[derive(Default)]
pub struct Stubs(Vec<HostProgram>);

impl Stubs {
    pub fn add_commands(
        &mut self,
        assembly: &Assembly,
        commands: &[PathBuf],
        variables: &mut Variables,
    ) -> Result<()> {
        if commands.is_empty() {
            return Ok(());
        }
        let own = Path::new(STEP_DIRECTORY).join("bin");
        let path = variables
            .merged()
            .text("PATH")
            .unwrap_or("/usr/bin:/bin")
            .to_owned();
        let is_searched = |directory: &&str| path.split(':').any(|entry| entry == *directory);
        let usual = USUAL_DIRECTORIES.into_iter().find(is_searched);
        for program in commands {
            let name = program.file_name().context("a command has no name")?;
            self.add(assembly, &own.join(name), program, None)?;
            if let Some(directory) = usual {
                let (path, target) = (Path::new(directory).join(name), own.join(name));
                assembly.apply(&Operation::Symlink { path, target })?;
            }
        }
        if usual.is_none() {
            variables.apply(&[Change::set("PATH", format!("{path}:{}", own.display()))]);
        }
        Ok(())
    }

    /// Call this after all other mounts, which could cover a prolog's path.
    pub fn add_prologs(&mut self, assembly: &Assembly, prologs: &[Prolog]) -> Result<()> {
        for (number, prolog) in prologs.iter().enumerate() {
            let stub = prolog_stub(number);
            self.add(assembly, &stub, &prolog.path, Some(prolog.tasks))?;
            let mount = Mount::new(Source::Container(stub), &prolog.path);
            assembly.apply(&mount.into())?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        assembly: &Assembly,
        path: &Path,
        program: &Path,
        runs: Option<u32>,
    ) -> Result<()> {
        assembly.apply(&stub_at(path))?;
        self.0.push(HostProgram {
            stub: rustix::fs::fstat(assembly.open(path)?)?.st_ino,
            program: program.to_owned(),
            prolog_runs: runs.map(Into::into),
        });
        Ok(())
    }

    /// The socket that the stubs call, and what they may ask for. `None` if there is no stub.
    pub fn listen(self, assembly: &Assembly) -> Result<Option<(Fd, Vec<HostProgram>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let directory = assembly.open(STEP_DIRECTORY.as_ref())?;
        let listener = UnixListener::bind(descriptor_path(&directory).join("relay"))?;
        Ok(Some((Fd::new(listener), self.0)))
    }
}

/// Where a container has the stub of its prolog `number`.
pub fn prolog_stub(number: usize) -> PathBuf {
    Path::new(STEP_DIRECTORY).join(format!("prolog{number}"))
}

pub fn stub_at(path: &Path) -> Operation {
    Operation::File {
        path: path.to_owned(),
        content: STUB.to_vec(),
        mode: 0o755,
    }
}
