//! What root prepares for a step's tasks. It opens nothing that the user has named.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;

use super::board::Board;
use super::early_check::{EarlyCheck, tag_to_check};
use super::ending::Progress;
use super::{cgroup, slurm_conf, wishes};
use crate::channel::Fd;
use crate::config::site::{Site, SitePaths};
use crate::devices::Allocation;
use crate::helper::{Program, Roster, Supervision};
use crate::launch::{Switches, keeps_privileges};
use crate::plugin::arguments::Arguments;
use crate::plugin::gres;
use crate::plugin::options::Options;
use crate::plugin::transport::Component;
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
    pub wishes: Component,
    pub options: Options,
    pub switches: Switches,
    /// `None` for root with its real privileges.
    pub user_namespace: Option<Fd>,
    pub allocation: Allocation,
    /// The user's directory for the site's importer.
    pub runtime_directory: Option<PathBuf>,
    pub program: Program,
    pub early_check: Option<EarlyCheck>,
    /// The `cgroup.procs` for the daemons, if Slurm would wait for them in the cgroup of their task.
    pub daemons_cgroup: Option<Fd>,
    pub supervision: Supervision,
    pub board: Board,
    pub tasks: Roster,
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
        let wishes = wishes::receive(spank, id, &job)?;
        if !wishes.choices.wants_container() {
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

        let options = Options::parse(&wishes.choices, &site.settings.registries)?;
        let program = Program::for_plugin()?;
        let early_check = tag_to_check(id, &wishes, &options, &arguments, &site)
            .and_then(|source| EarlyCheck::start(&program, &user, &site, source, &job).ok());
        let defaults = Switches::by_default(&site, &job, true)?;
        let switches = Switches {
            remap_root: options.remap_root.unwrap_or(defaults.remap_root),
            mount_home: options.mount_home.unwrap_or(defaults.mount_home),
            writable: options.writable.unwrap_or(defaults.writable),
        };
        let (conf, devices) = (slurm_conf::path(), &site.settings.devices);
        let mut allocation = gres::allocation(&job, id.kind().is_script(), &conf, devices)?;
        gres::note_tasks(&mut allocation, spank, wishes.shares_gpus)?;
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
            early_check,
            daemons_cgroup: (wishes.waits_for_children.then(cgroup::open_taskless)).transpose()?,
            supervision: Supervision::new()?,
            board: Board::new()?,
            tasks: Roster::new()?,
            progress: Progress::default(),
            id,
            user,
            site,
            arguments,
            wishes,
            options,
            switches,
        }))
    }
}
