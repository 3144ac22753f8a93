//! The container of one `RUN`. No process of it outlasts the command, or a cancelled build.
//!
//! Unlike a job's container it has the image's own `/tmp` and `/run`, and none of the user's accounts
//! or of the site's mounts and hooks. The undo log takes out what it does add.

use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};

use super::processes::{Pids, Processes};
use super::request::{Mounted, Request};
use crate::build::stage::Program;
use crate::config::devices::DeviceSettings;
use crate::devices::{self, Allocation, Binding, is_selection_variable};
use crate::environment::Environment;
use crate::runtime::namespaces::{Isolation, create_cgroup_namespace};
use crate::runtime::plan::{FileSystem, Mount, Operation, STEP_DIRECTORY, Source};
use crate::runtime::root::Root;
use crate::runtime::root_mount::Overlay;
use crate::runtime::rootfs::Rootfs;
use crate::runtime::undo_log::UndoLog;
use crate::runtime::{accounts, standard};
use crate::sys::process::CommandSetup;
use crate::sys::seccomp::pretend_id_changes;

const LOADER_CACHE: &str = "/etc/ld.so.cache";
/// It lists the libraries that `ldconfig` has seen, and only makes its next run faster.
const LDCONFIG_CACHE: &str = "/var/cache/ldconfig/aux-cache";

/// The GPUs of the step that a build runs in.
pub struct Gpus {
    pub allocation: Allocation,
    pub binding: Binding,
}

pub struct Container<'a> {
    pub request: &'a Request,
    pub home: &'a str,
    pub gpus: Option<(&'a Gpus, &'a DeviceSettings)>,
    /// The variables of the build itself.
    pub job: &'a Environment,
}

impl Container<'_> {
    pub fn upper(&self) -> PathBuf {
        self.request.workspace.join("files")
    }

    pub fn undo_log(&self) -> PathBuf {
        self.request.workspace.join("undo-log")
    }

    /// Call this in a new process with one thread, in the user namespace. It returns `None` if the
    /// container cannot have such `pids`.
    pub fn run(&self, pids: Pids) -> Result<Option<ExitStatus>> {
        let Some(processes) = Processes::isolate(pids)? else {
            return Ok(None);
        };
        if !self.request.process.has_network {
            Isolation::Network.create()?;
        }
        let rootfs = self.mount_root()?;
        let apply =
            |operations: &[Operation]| operations.iter().try_for_each(|one| rootfs.apply(one));
        apply(&system_mounts(rootfs.root()))?;
        let mut variables = self.variables();
        let of_gpus = self.add_gpus(rootfs.root(), &mut variables)?;
        apply(&of_gpus)?;
        apply(&self.own_mounts())?;
        let root = rootfs.pivot_root()?;
        // Without it the command only sees the limits under another path.
        let _ = create_cgroup_namespace();
        pretend_id_changes().context("cannot install the seccomp filter")?;

        let modified = |path| fs::metadata(path).and_then(|found| found.modified()).ok();
        let before = [LOADER_CACHE, LDCONFIG_CACHE].map(modified);
        let status = processes.wait_for(&self.spawn(&variables)?)?;
        if !of_gpus.is_empty() && modified(LOADER_CACHE) != before[0] {
            let cleaned = devices::remove_driver_from_loader_cache(&root, &of_gpus);
            cleaned.map_or(Ok(()), |content| fs::write(LOADER_CACHE, content))?;
            if modified(LDCONFIG_CACHE) != before[1] {
                let _ = fs::remove_file(LDCONFIG_CACHE);
            }
        }
        Ok(Some(status))
    }

    fn mount_root(&self) -> Result<Rootfs> {
        let Request {
            stack,
            height,
            workspace,
            ..
        } = self.request;
        let (upper, work, target) = (self.upper(), workspace.join("work"), workspace.join("root"));
        [&upper, &work, &target]
            .into_iter()
            .try_for_each(fs::create_dir)?;
        let overlay = Overlay {
            directory: stack,
            layers: &Vec::from_iter((0..*height).rev().map(|number| number.to_string().into())),
            upper: &upper,
            work: &work,
            volatile: true,
        };
        overlay.mount(&target).context(
            "RUN needs an overlay: build on a compute node, or set PYXIS_STORE to a directory on a local disk",
        )?;
        Rootfs::new(&target, UndoLog::open(&self.undo_log())?)
    }

    fn variables(&self) -> Environment {
        let mut variables: Environment = self.request.process.variables.iter().collect();
        variables.set_default("HOME", self.home);
        variables.extend(self.request.more_variables.iter());
        variables
    }

    fn add_gpus(&self, root: &Root, variables: &mut Environment) -> Result<Vec<Operation>> {
        let Some((gpus, settings)) = self.gpus else {
            return Ok(Vec::new());
        };
        variables.extend(
            self.job
                .iter()
                .filter(|(name, _)| is_selection_variable(name)),
        );
        let additions = devices::additions(&devices::Request {
            allocation: &gpus.allocation,
            job: self.job,
            container: variables,
            root,
            settings,
        })?;
        variables.apply(&additions.environment);
        variables.apply(&additions.visible.task_changes(self.job, &gpus.binding));
        Ok(additions.operations)
    }

    /// Those of `--mount`, and what else the command needs.
    fn own_mounts(&self) -> Vec<Operation> {
        let Request {
            process, mounts, ..
        } = self.request;
        let file = |path: &Path, content: &[u8], mode| Operation::File {
            path: path.into(),
            content: content.into(),
            mode,
        };
        let mut operations = Vec::new();
        for (index, (target, mounted)) in mounts.iter().enumerate() {
            let mount = match mounted {
                Mounted::Path {
                    path,
                    is_writable: true,
                } => Mount::bind(path, target),
                Mounted::Path { path, .. } => Mount::bind(path, target).read_only(),
                Mounted::Tmpfs => Mount::file_system(FileSystem::Tmpfs, target, "mode=1777"),
                Mounted::Secret { content, mode } => {
                    let path = Path::new(STEP_DIRECTORY).join(format!("secret-{index}"));
                    operations.push(file(&path, content, *mode));
                    Mount::new(Source::Container(path), target).read_only()
                }
            };
            operations.push(mount.into());
        }
        if let Program::Script(text) = &process.program {
            operations.push(file(&script_path(), text.as_bytes(), 0o755));
        }
        operations.push(Operation::Directory {
            path: process.directory.clone().into(),
            mode: 0o755,
        });
        operations
    }

    fn spawn(&self, variables: &Environment) -> Result<Child> {
        let process = &self.request.process;
        let (program, arguments) = match &process.program {
            Program::Script(_) => (script_path(), &[][..]),
            Program::Words(words) => (words[0].clone().into(), &words[1..]),
        };
        let mut command = Command::new(&program);
        command.args(arguments).env_clear().envs(variables.iter());
        command.current_dir(&process.directory).stdin(Stdio::null());
        command.stderr(std::io::stdout().as_fd().try_clone_to_owned()?);
        command
            .afresh()
            .spawn()
            .with_context(|| match &process.program {
                Program::Script(text) => {
                    format!("cannot run {}", text.lines().next().unwrap_or_default())
                }
                Program::Words(_) => format!("cannot run {}", program.display()),
            })
    }
}

fn script_path() -> PathBuf {
    Path::new(STEP_DIRECTORY).join("script")
}

fn system_mounts(root: &Root) -> Vec<Operation> {
    let names = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];
    let of_host = names.map(|path| Mount::mirror(path).read_only().optional());
    let mounts = [Mount::mirror("/proc"), Mount::mirror("/sys").read_only()]
        .into_iter()
        .chain(of_host);
    [
        mounts
            .chain(standard::cgroups())
            .map(Operation::from)
            .collect(),
        standard::per_step(None),
        standard::shared_in_dev(&[]),
        Vec::from_iter(accounts::keep_apt_root(root)),
    ]
    .concat()
}
