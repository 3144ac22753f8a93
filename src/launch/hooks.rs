//! Runs Enroot's `hooks.d`: programs of the site or the user that see the rootfs before `pivot_root`.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::drop_ins::read_fstab;
use super::enroot_variables::is_enroots;
use super::launcher::Launcher;
use super::request::{ConfigScript, Request};
use super::startup::DEFAULT_PATH;
use crate::config::enroot::{self, DropIn};
use crate::config::fstab::FstabEntry;
use crate::environment::{Change, Environment};
use crate::helper::without_loader_variables;
use crate::image::settings_files::parse_environment;
use crate::runtime::root::descriptor_path;
use crate::runtime::root_mount::mounts_under;
use crate::store::container::Container;
use crate::sys::process::{CommandSetup, pass_descriptor};

pub const MOUNT_PROGRAM: &str = "enroot-mount";
/// Tells [`MOUNT_PROGRAM`] where to record the mount points that it creates.
pub const UNDO_LOG_VARIABLE: &str = "PYXIS_UNDO_LOG";
const LIBRARY_VARIABLE: &str = "ENROOT_LIBRARY_PATH";
const BASH: &str = "/bin/bash";

/// What the hooks have made of their two files, and what the configuration script has added.
#[derive(Default)]
pub(super) struct HookOutput {
    pub mounts: Vec<FstabEntry>,
    /// The mounts under the container's `/dev` that the hooks have made themselves.
    pub mounts_in_dev: Vec<PathBuf>,
    pub variables: Vec<Change>,
    pub config_mounts: Vec<FstabEntry>,
    pub config_rc: Option<Vec<u8>>,
}

/// The hooks get the `exported` variables, and find `container_variables` in the file that
/// `ENROOT_ENVIRON` names.
pub(super) fn run(
    launcher: &Launcher,
    request: &Request,
    exported: &Environment,
    container: &Container,
    container_variables: &Environment,
) -> Result<HookOutput> {
    let mut hooks = launcher.site.enroot.drop_ins(DropIn::Hooks, exported)?;
    hooks.retain(|hook| rustix::fs::access(hook, rustix::fs::Access::EXEC_OK).is_ok());
    if hooks.is_empty() && request.config_script.is_none() {
        return Ok(HookOutput::default());
    }
    let variables = match request.job {
        Some(_) => without_loader_variables(exported),
        None => exported.clone(),
    };
    let runner = Runner::new(launcher, variables, container)?;
    let lines = container_variables
        .iter()
        .filter(|(_, value)| !value.as_bytes().contains(&b'\n'));
    let lines =
        lines.flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat());
    let before: Vec<u8> = lines.collect();
    fs::write(runner.environ(), &before)?;

    let standard_mounts = mounts_in_dev(container)?;
    match &request.config_script {
        Some(script) => runner.run_config_script(script, &hooks)?,
        None => hooks.iter().try_for_each(|hook| runner.run_hook(hook))?,
    }
    let mut mounts_in_dev = mounts_in_dev(container)?;
    mounts_in_dev.retain(|target| !standard_mounts.contains(target));

    let after = fs::read(runner.environ())?;
    let parse = |text| parse_environment(text, exported);
    let mut variables = match after.strip_prefix(&*before) {
        Some(added) => Environment::default().changes_to(&parse(added)),
        None => parse(&before).changes_to(&parse(&after)),
    };
    variables.retain(|change| !is_enroots(change.name()) && change.name() != UNDO_LOG_VARIABLE);
    for change in &mut variables {
        runner.restore_path(change, exported);
    }
    // The script may have changed its directory.
    let directory = fs::read_link(runner.directory.join("directory"));
    let directory = directory.as_ref().unwrap_or(&launcher.directory);
    let read = |name, file: &Path| {
        let mut entries = read_fstab(name, &enroot::read(file)?, Some(exported), directory)?;
        // Here Enroot mounts only pass 0, so another line must not fail a start.
        for entry in &mut entries {
            entry.flags.optional |= entry.pass != 0;
        }
        anyhow::Ok(entries)
    };
    Ok(HookOutput {
        mounts: read("the mounts of the hooks", &runner.mounts())?,
        mounts_in_dev,
        variables,
        config_mounts: read("the mounts of the script", &runner.directory.join("mounts"))?,
        config_rc: fs::read(runner.directory.join("rc")).ok(),
    })
}

fn mounts_in_dev(container: &Container) -> Result<Vec<PathBuf>> {
    let dev = container.mount_point().canonicalize()?.join("dev");
    let mounts = mounts_under(&dev).context("cannot list the container's mounts")?;
    let inside = |path: &PathBuf| Some(Path::new("/dev").join(path.strip_prefix(&dev).ok()?));
    Ok(mounts.iter().filter_map(inside).collect())
}

/// A directory with the hooks' files and tools, and the variables that lead to them.
struct Runner<'a> {
    launcher: &'a Launcher<'a>,
    directory: PathBuf,
    variables: Environment,
}

impl<'a> Runner<'a> {
    fn new(launcher: &'a Launcher, variables: Environment, container: &Container) -> Result<Self> {
        let mut runner = Self {
            launcher,
            directory: container.temporary_directory()?,
            variables,
        };
        let (mounts, environ) = (runner.mounts(), runner.environ());
        fs::write(&mounts, "")?;
        // This is the host's number for the process, also in a new PID namespace.
        let pid = fs::read_link("/proc/self")?;
        runner.variables.extend([
            ("ENROOT_MOUNTS", mounts),
            ("ENROOT_ENVIRON", environ),
            ("ENROOT_RUNTIME_PATH", runner.directory.clone()),
            ("ENROOT_PID", pid),
            (UNDO_LOG_VARIABLE, container.undo_log()),
        ]);
        runner.provide_tools()?;
        Ok(runner)
    }

    fn environ(&self) -> PathBuf {
        self.directory.join("environment")
    }

    fn mounts(&self) -> PathBuf {
        self.directory.join("fstab")
    }

    /// Stands in for what hooks use of Enroot's package.
    fn provide_tools(&mut self) -> Result<()> {
        let tools = self.directory.join("tools");
        fs::create_dir(&tools)?;
        let library = self.variables.path(LIBRARY_VARIABLE);
        if !library.is_some_and(|library| library.join("common.sh").exists()) {
            fs::write(tools.join("common.sh"), include_str!("common.sh"))?;
            self.variables.set(LIBRARY_VARIABLE, &tools);
        }
        // The descriptor serves if the program has been replaced, or lies outside this root.
        let open = descriptor_path(&self.launcher.program);
        let installed = fs::read_link(&open).ok().filter(|path| path.is_file());
        symlink(installed.unwrap_or(open), tools.join(MOUNT_PROGRAM))?;

        // A job's `PATH` may be meant for its image, so slurmd's comes first.
        let own = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
        let of_job = self.variables.get("PATH").filter(|path| *path != own);
        let lists = [tools.as_os_str(), &own].into_iter().chain(of_job);
        let path = Vec::from_iter(lists).join(":".as_ref());
        self.variables.set("PATH", path);
        Ok(())
    }

    /// A hook that passes its `PATH` on, as `env` does, means the caller's.
    fn restore_path(&self, change: &mut Change, exported: &Environment) {
        let (ours, theirs) = (self.variables.text("PATH"), exported.text("PATH"));
        if let Change::Set(_, value) = change
            && let Some((text, ours)) = value.to_str().zip(ours)
        {
            *value = text.replace(ours, theirs.unwrap_or(DEFAULT_PATH)).into();
        }
    }

    fn run_hook(&self, hook: &Path) -> Result<()> {
        let mut command = match names_no_interpreter(hook) {
            true => Command::new(BASH),
            false => Command::new(hook),
        };
        if command.get_program() == BASH {
            command.arg(hook);
        }
        command.stdin(Stdio::null());
        command.stdout(std::io::stderr().as_fd().try_clone_to_owned()?);
        self.run(command, &format!("the hook {}", hook.display()))
    }

    fn run_config_script(&self, script: &ConfigScript, hooks: &[PathBuf]) -> Result<()> {
        let mut file = script.path.clone();
        if let Some(text) = &script.clean_text {
            file = self.directory.join("config");
            fs::write(&file, text)?;
        }
        let mut command = Command::new("bash");
        command.args(["--norc", "-c", include_str!("config_script.sh")]);
        command
            .args([&script.path, &file])
            .arg(hooks.len().to_string());
        command.args(hooks).args(&script.arguments);
        self.run(command, &format!("the script {}", script.path.display()))
    }

    fn run(&self, mut command: Command, name: &str) -> Result<()> {
        let directory = Some(&*self.launcher.directory).filter(|path| path.join(".").is_dir());
        command.current_dir(directory.unwrap_or(Path::new("/")));
        command.env_clear().envs(self.variables.iter());
        command.afresh().keeping_capabilities().dying_with_parent();
        pass_descriptor(&mut command, self.launcher.program.as_fd());
        let status = (command.status()).with_context(|| format!("cannot run {name}"))?;
        ensure!(status.success(), "{name} failed ({status})");
        Ok(())
    }
}

/// Enroot starts hooks from bash, which runs such a file itself.
fn names_no_interpreter(hook: &Path) -> bool {
    let mut start = [0; 2];
    let read = File::open(hook).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && ![b"#!", b"\x7fE"].contains(&&start)
}
