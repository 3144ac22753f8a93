//! The container of one `RUN`. No process of it outlasts the command, or a cancelled build.
//!
//! Unlike a job's container it has the image's own `/tmp` and `/run`, and none of the user's accounts
//! or of the site's mounts and hooks. The undo log takes out what it does add.

use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};

use super::driver_traces::DriverTraces;
use super::processes::{Pids, Processes};
use super::request::{Mounted, Request, Stack};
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

const UPPER: &str = "files";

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
        self.request.workspace.join(UPPER)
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
        let target = mount_overlay(&self.request.stack, &self.request.workspace)?;
        let rootfs = Rootfs::new(&target, UndoLog::open(&self.undo_log())?)?;
        let apply =
            |operations: &[Operation]| operations.iter().try_for_each(|one| rootfs.apply(one));
        apply(&system_mounts(rootfs.root()))?;
        let mut variables = self.variables();
        let of_gpus = self.add_gpus(rootfs.root(), &mut variables)?;
        apply(&of_gpus)?;
        apply(&self.own_mounts()?)?;
        let root = rootfs.pivot_root()?;
        // Without it the command only sees the limits under another path.
        let _ = create_cgroup_namespace();
        pretend_id_changes().context("cannot install the seccomp filter")?;

        let home = variables.path("HOME").unwrap_or("/".as_ref());
        let traces = self.gpus.map(|_| DriverTraces::before_command(&root, home));
        let status = processes.wait_for(&self.spawn(&variables)?)?;
        if let Some(traces) = traces {
            traces
                .remove(&of_gpus)
                .context("cannot take the driver out of the layer")?;
        }
        Ok(Some(status))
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
    fn own_mounts(&self) -> Result<Vec<Operation>> {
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
                    stage,
                    path,
                    is_writable,
                } => {
                    let workspace = self.request.workspace.join(index.to_string());
                    let top = stage.as_ref().map(|stage| mount_overlay(stage, &workspace));
                    let mount =
                        Mount::bind(top.transpose()?.unwrap_or_default().join(path), target);
                    if *is_writable {
                        mount
                    } else {
                        mount.read_only()
                    }
                }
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
        Ok(operations)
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

/// Returns the mount point, which is in `workspace` with the overlay's own files.
fn mount_overlay(stack: &Stack, workspace: &Path) -> Result<PathBuf> {
    let [upper, work, target] = [UPPER, "work", "root"].map(|name| workspace.join(name));
    [&upper, &work, &target]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    let overlay = Overlay {
        directory: &stack.path,
        layers: &Vec::from_iter(
            (0..stack.height)
                .rev()
                .map(|number| number.to_string().into()),
        ),
        upper: &upper,
        work: &work,
        volatile: true,
    };
    let advice = "RUN needs an overlay, which takes Linux 5.11 and a store on a local disk: build on a \
                  compute node, or set PYXIS_STORE to a local directory";
    overlay.mount(&target).context(advice).map(|()| target)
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
