//! From a mounted root to a process that stands in its working directory.

use std::path::PathBuf;

use anyhow::Result;

use super::furnish::{Carried, Furnishing, warn_of_ignored_mounts};
use super::host_programs::Stubs;
use super::request::{Request, StartupMode};
use super::variables::setting;
use super::{Launcher, Startup, enter};
use crate::devices::Visible;
use crate::environment::{Change, Environment};
use crate::image::Digest;
use crate::messages::{Relay, RunningContainer};
use crate::runtime::accounts::Account;
use crate::runtime::assembly::Assembly;
use crate::runtime::ledger::Ledger;
use crate::runtime::namespaces::Namespaces;
use crate::runtime::plan::Operation;
use crate::store::container::Container;

pub struct Plan<'a> {
    pub request: &'a Request<'a>,
    pub account: Account,
    pub joined: Option<RunningContainer>,
    /// Whether the container has run before, and nothing runs in it now.
    pub is_idle: bool,
    pub digest: Option<Digest>,
}

pub struct Interior {
    pub directory: PathBuf,
    pub variables: Environment,
    pub gpus: Visible,
    pub own_gpus: Vec<Change>,
    pub startup: Startup,
    pub running: RunningContainer,
    pub relay: Option<Relay>,
}

impl Launcher<'_> {
    pub(super) fn finish(
        &self,
        container: &Container,
        namespaces: &Namespaces,
        plan: Plan,
    ) -> Result<Interior> {
        let (request, joins) = (plan.request, plan.joined.is_some());
        let assembly = Assembly::new(
            &container.mount_point(),
            Ledger::open(&container.undo_log())?,
        )?;
        if plan.is_idle {
            assembly.undo_earlier_starts()?;
        }
        // The step that started a running container has run its script.
        let mode = if joins {
            StartupMode::LeftToCaller
        } else {
            request.startup
        };
        let mut furnishing = Furnishing::new(self, assembly, request)?;
        let (root, merged) = (furnishing.assembly.root(), furnishing.variables.merged());
        let startup = Startup::read(root, mode, self.site, self.job, merged)?;
        furnishing.set_digest(plan.digest.as_ref());

        let (mut running, carried) = match plan.joined {
            Some(running) => {
                warn_of_ignored_mounts(request, &running.binds);
                furnishing.binds.clone_from(&running.binds);
                furnishing
                    .variables
                    .apply_from_image(setting(&running.variables));
                let carried = furnishing.for_joining(&running.mounts_in_dev)?;
                (running, carried)
            }
            None => {
                let variables = furnishing.for_container(
                    container,
                    &plan.account,
                    request.switches,
                    &request.unshare,
                )?;
                let running = RunningContainer {
                    namespaces: namespaces.clone(),
                    writable: request.switches.writable,
                    variables,
                    binds: Vec::new(),
                    mounts_in_dev: Vec::new(),
                };
                (running, Vec::new())
            }
        };
        self.trace.phase("the container's mounts");
        let gpus = furnishing.for_step(request)?;
        self.trace.phase("the step's devices and files");

        let mut stubs = Stubs::default();
        // Without the host's network, a container is meant to reach nothing outside.
        let is_cut_off = namespaces.has_own_network();
        if !is_cut_off {
            stubs.add_commands(
                &furnishing.assembly,
                &request.host_programs.commands,
                &mut furnishing.variables,
            )?;
        }
        if joins {
            furnishing.apply(carried.iter().map(Carried::mount))?;
        } else {
            furnishing.apply(startup.operations())?;
            furnishing.bind(&request.mounts)?;
            running.binds.clone_from(&furnishing.binds);
            running.mounts_in_dev = furnishing.mounts_in_dev(&request.mounts);
        }
        let of_image = startup.workdir();
        let chosen = furnishing.chosen_directory(request, &of_image);
        if chosen.is_none() || startup.has_probe() {
            furnishing.apply([Operation::Directory {
                path: of_image.clone(),
                mode: 0o755,
            }])?;
        }
        stubs.add_prologs(&furnishing.assembly, &request.host_programs.prologs)?;
        if !running.writable {
            furnishing.make_read_only()?;
        }

        let Furnishing {
            assembly,
            mut variables,
            binds,
            ..
        } = furnishing;
        let relay = stubs
            .listen(&assembly)?
            .map(|(listener, offers)| Relay::new(listener, offers, binds));
        let own_gpus = gpus.task_environment(self.job);
        assembly.switch()?;
        enter::restrict(namespaces)?;
        self.trace.phase("the user's mounts and the switch");

        let mut directory = chosen;
        if let Some(outcome) = startup.probe(variables.own(), &of_image)? {
            running.variables.apply(&outcome.changes);
            variables.apply_from_image(outcome.changes);
            directory.get_or_insert(outcome.directory);
            self.trace.phase("the entrypoint");
        }
        let directory = directory.unwrap_or(of_image);
        enter::change_directory(&directory)?;
        let overridden: Vec<_> = variables.overridden().collect();
        self.trace.note(format_args!(
            "variables that replace the job's: {overridden:?}"
        ));
        variables.apply(&[Change::set("PWD", &directory)]);
        let variables = variables.merged().clone();
        Ok(Interior {
            directory,
            variables,
            gpus,
            own_gpus,
            startup,
            running,
            relay,
        })
    }
}
