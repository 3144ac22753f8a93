//! Finds a job's containers on this node, and enters one.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use crate::cli::output::print;
use crate::config::site::{Site, SitePaths};
use crate::devices::Binding;
use crate::environment::Environment;
use crate::helper::join;
use crate::launch::enter;
use crate::messages::StepInfo;
use crate::plugin::job::node_name;
use crate::runtime::namespaces::Namespaces;
use crate::store::Placement;
use crate::store::container::{Container, ContainerId};
use crate::sys::process::CommandSetup;

/// With the first, an MPI program would take the place of a task's rank. The others describe the
/// session that the job was submitted from.
const LEFT_OUT: [&str; 5] = ["PMI", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "VSCODE_"];
/// These come from the login host. VS Code makes its sockets in the first, whether or not it exists.
const PATHS_OF_LOGIN: [&str; 2] = ["XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"];

/// One step's container on one node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub step: String,
    pub node: String,
    pub image: String,
    pub started: SystemTime,
    /// The same for all steps that have joined one container.
    pub namespace: u64,
}

struct Running {
    container: Container,
    info: StepInfo,
    /// Those of the step, which has a mount namespace of its own even if it has joined another.
    namespaces: Namespaces,
    first_namespace: u64,
}

/// Prints a line of JSON for each.
pub fn list(job: u32) -> Result<()> {
    let variables = Environment::of_process();
    for step in running_steps(job, &variables)? {
        print(serde_json::to_string(&Listed {
            step: step.info.label,
            node: node_name(&variables).unwrap_or_default().into(),
            image: step.container.record()?.unwrap_or_default().image,
            started: step.info.started,
            namespace: step.first_namespace,
        })?)?;
    }
    Ok(())
}

fn running_steps(job: u32, variables: &Environment) -> Result<Vec<Running>> {
    let site = Site::load(SitePaths::default())?;
    let usual = Placement::for_jobs(&site, variables)?.open_quietly()?;
    // The job may have had other variables, and with them another store.
    let (_, others) = Placement::stores_of_account(&site, |_| true);
    let (mut steps, mut seen) = (Vec::new(), HashSet::new());
    for store in [usual].into_iter().chain(others.into_iter().flatten()) {
        if !seen.insert(store.path().to_owned()) {
            continue;
        }
        let named = store.container_names()?.into_iter().map(ContainerId::Named);
        for id in named.chain(store.unnamed_containers()?) {
            let opened = store.container(&id).opened();
            steps.extend(opened.iter().flat_map(|container| steps_in(container, job)));
        }
    }
    Ok(steps)
}

/// This keeps no descriptor of a FUSE server's, which a process in the container must not have.
fn steps_in(container: &Container, job: u32) -> impl Iterator<Item = Running> {
    join::replies_in_job(container, job).filter_map(|reply| {
        let first = reply.container.namespaces;
        Some(Running {
            container: container.clone(),
            info: reply.info?,
            first_namespace: rustix::fs::fstat(&first.mount).ok()?.st_ino,
            namespaces: Namespaces {
                mount: reply.step,
                ..first
            },
        })
    })
}

/// This process, in a step's container.
pub struct Entered {
    /// Those of the step's tasks.
    pub variables: Environment,
    pub directory: PathBuf,
}

impl Entered {
    /// `label` is `JOB.STEP`. The process must have one thread, and is killed when that step ends.
    pub fn enter(label: &str) -> Result<Self> {
        // All steps of a job get the signals that ask it for a checkpoint.
        SigSet::from_iter([Signal::SIGUSR1, Signal::SIGUSR2]).thread_block()?;
        let own = Environment::of_process();
        let job = label.split('.').next().unwrap_or_default().parse()?;
        let ended = || format!("the container of step {label} has ended");
        let is_wanted = |step: &Running| step.info.label == label;
        let mut steps = running_steps(job, &own)?.into_iter();
        let step = steps.find(is_wanted).with_context(ended)?;
        let mut variables = step.info.read_variables()?;
        variables.retain(|name| {
            !LEFT_OUT
                .iter()
                .any(|start| name.as_bytes().starts_with(start.as_bytes()))
        });
        let gpus = step.info.gpus.task_changes(&variables, &Binding::default());
        variables.apply(&gpus);
        variables.extend(own.get("TERM").map(|name| ("TERM", name)));

        enter::enter(&step.namespaces, Path::new("/"))?;
        // The step's cleanup may have come and gone meanwhile.
        let still_runs = steps_in(&step.container, job).any(|step| is_wanted(&step));
        ensure!(still_runs, ended());
        for name in PATHS_OF_LOGIN {
            if variables.path(name).is_some_and(|path| !path.exists()) {
                variables.remove(name);
            }
        }
        if !rustix::process::getuid().is_root() {
            drop_capabilities()?;
        }
        Ok(Self {
            variables,
            directory: step.info.directory,
        })
    }

    /// `program` is sought in the container's `PATH`.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter()).afresh();
        command
    }

    /// It is no login shell, since a profile would replace the image's `PATH`.
    pub fn shell(&self) -> Command {
        self.command(self.variables.path("SHELL").unwrap_or("/bin/sh".as_ref()))
    }
}

/// Entering a user namespace gives all capabilities, and only `execve` would take them away.
fn drop_capabilities() -> rustix::io::Result<()> {
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none)
}
