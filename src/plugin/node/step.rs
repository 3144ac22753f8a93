//! What root prepares for a step's tasks. It opens nothing that the user has named.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;

use super::barrier::StartBarrier;
use super::ending::Progress;
use super::prefetch::{TagPrefetch, tag_to_check};
use super::{cgroup, job_options, slurm_conf};
use crate::channel::Fd;
use crate::config::site::{Site, SitePaths};
use crate::devices::Allocation;
use crate::helper::{PidList, Program, StepIpc};
use crate::launch::{Switches, keeps_privileges};
use crate::messages::Component;
use crate::plugin::arguments::Arguments;
use crate::plugin::gres;
use crate::plugin::options::Options;
use crate::runtime::user_namespace;
use crate::spank::Spank;
use crate::store::location;
use crate::sys::process::Credentials;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Ordinary,
    Batch,
    /// The shell that salloc starts on a node.
    Interactive,
    Extern,
}

impl StepKind {
    /// Whether it stands for the whole job, and starts other steps.
    pub fn is_script(self) -> bool {
        matches!(self, Self::Batch | Self::Interactive)
    }
}

#[derive(Clone, Copy)]
pub struct StepId {
    pub job: u32,
    step: u32,
}

impl StepId {
    /// Whether it is a script, or the first step that srun has started.
    pub fn is_first(self) -> bool {
        self.step == 0 || self.kind().is_script()
    }

    pub fn kind(self) -> StepKind {
        match self.step {
            0xffff_fffa => StepKind::Interactive,
            0xffff_fffb => StepKind::Batch,
            0xffff_fffc => StepKind::Extern,
            _ => StepKind::Ordinary,
        }
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            StepKind::Ordinary => write!(f, "{}.{}", self.job, self.step),
            special => write!(f, "{}.{}", self.job, format!("{special:?}").to_lowercase()),
        }
    }
}

pub struct Step {
    pub id: StepId,
    pub user: Credentials,
    pub site: Site,
    pub arguments: Arguments,
    pub component: Component,
    pub options: Options,
    pub switches: Switches,
    /// `None` for root with its real privileges.
    pub user_namespace: Option<Fd>,
    pub allocation: Allocation,
    /// The user's directory for the site's importer.
    pub runtime_directory: Option<PathBuf>,
    pub program: Program,
    pub prefetch: Option<TagPrefetch>,
    /// The `cgroup.procs` for the daemons, if Slurm would wait for them in the cgroup of their task.
    pub daemons_cgroup: Option<Fd>,
    pub ipc: StepIpc,
    pub barrier: StartBarrier,
    pub tasks: PidList,
    pub progress: Progress,
}

impl Step {
    /// `None` for a step that runs on the host.
    pub fn prepare(spank: &Spank) -> Result<Option<Self>> {
        let id = StepId {
            job: spank.job_id()?,
            step: spank.step_id()?,
        };
        if id.kind() == StepKind::Extern {
            return Ok(None);
        }
        let (job, user) = (spank.environment()?, spank.user()?);
        gres::mark_script(spank, &job, id.kind().is_script())?;
        let site = Site::load(SitePaths::default());
        // Also for a step on the host, which may run `pyxis pull`.
        let provided = site
            .as_ref()
            .map_or(Ok(()), |site| location::provide(site, &user));
        if id.kind() == StepKind::Batch && !Arguments::supports_sbatch(spank) {
            return Ok(None);
        }
        let component = job_options::receive(spank, id, &job)?;
        if !component.options.wants_container() {
            return Ok(None);
        }
        let (site, arguments) = (site?, Arguments::of(spank)?);
        // Where root cannot write, as on NFS, the user may still be able to.
        provided.or_else(|error| {
            if site.settings.store.root().exists() {
                Ok(())
            } else {
                Err(error)
            }
        })?;

        let options = Options::parse(&component.options, &site.settings.registries)?;
        let program = Program::for_plugin()?;
        let prefetch = tag_to_check(id, &component, &options, &arguments, &site)
            .and_then(|source| TagPrefetch::start(&program, &user, &site, source, &job).ok());
        let defaults = Switches::by_default(&site, &job, true)?;
        let switches = Switches {
            remap_root: options.remap_root.unwrap_or(defaults.remap_root),
            mount_home: options.mount_home.unwrap_or(defaults.mount_home),
            writable: options.writable.unwrap_or(defaults.writable),
        };
        let (conf, devices) = (slurm_conf::path(), &site.settings.devices);
        let mut allocation = gres::allocation(&job, id.kind().is_script(), &conf, devices)?;
        gres::note_tasks(&mut allocation, spank, component.shares_gpus)?;
        let create_namespace = || user_namespace::create_for(&user, switches.remap_root);
        let provide_runtime = |_| location::provide_directory(&arguments.runtime_path, &user);
        Ok(Some(Self {
            user_namespace: (!keeps_privileges(user.uid, &site, &job)?)
                .then(create_namespace)
                .transpose()?,
            allocation,
            runtime_directory: arguments
                .importer
                .as_ref()
                .map(provide_runtime)
                .transpose()?,
            program,
            prefetch,
            daemons_cgroup: (component.waits_for_children.then(cgroup::open_taskless))
                .transpose()?,
            ipc: StepIpc::new()?,
            barrier: StartBarrier::new()?,
            tasks: PidList::new()?,
            progress: Progress::default(),
            id,
            user,
            site,
            arguments,
            component,
            options,
            switches,
        }))
    }
}
