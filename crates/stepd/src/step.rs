//! What root prepares for a step's tasks.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use anyhow::{Result, anyhow};
use pyxis_base::channel::{Channel, Fd, memory_file};
use pyxis_base::directories::provide_sticky;
use pyxis_base::executable::Executable;
use pyxis_base::site::{ENROOT_CACHE_PATH, ENROOT_DATA_PATH, StorePaths};
use pyxis_base::step_ipc::{PidList, StepIpc};
use pyxis_base::sys::Credentials;
use pyxis_spank::slurm_conf::{self, GresFiles};
use pyxis_spank::{Root, StepId, StepKind};

use crate::canary::KillWatch;
use crate::events::{StartReport, Subject};
use crate::helpers::{Helpers, Work};
use crate::inspection::{Inspection, Need, Needs, StepFacts, UserSide, may_ask_for_container};
use crate::user_namespace::Unmapped;
use crate::{cgroup, directories, forwarder};

pub enum Prepared {
    /// Nothing in the step concerns the plugin.
    OnHost,
    Inspected {
        /// What [`UserSide::inspect`] has written.
        report: File,
        /// `None` if the step runs on the host, or if the report holds an error.
        container: Option<Box<ContainerStep>>,
    },
    Failed(String),
}

/// The public fields are for the tasks.
pub struct ContainerStep {
    /// `None` for root with its real privileges.
    pub user_namespace: Option<Fd>,
    /// The user's directory for the site's importer.
    pub runtime_directory: Option<PathBuf>,
    /// The tag prefetch replies here.
    pub prefetch: Option<Channel>,
    /// The `cgroup.procs` for the daemons, if Slurm would wait for them in the cgroup of their task.
    pub daemons_cgroup: Option<Fd>,
    pub ipc: StepIpc,
    /// An empty file for the tasks' start barrier.
    pub barrier: File,
    pub tasks: PidList,
    pub start_report: StartReport,
    pub(crate) id: StepId,
    pub(crate) helpers: Helpers,
    pub(crate) store_paths: Option<StorePaths>,
    pub(crate) kill_watch: KillWatch,
    pub(crate) save_advice: String,
    pub(crate) ended_tasks: AtomicU32,
    pub(crate) has_cleanup: AtomicBool,
}

impl ContainerStep {
    pub fn executable(&self) -> &Executable {
        &self.helpers.executable
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject {
            id: self.id,
            uid: self.helpers.user.uid,
            name: self.start_report.user_name(),
        }
    }
}

pub(crate) fn prepare<U: UserSide>(root: &Root) -> Result<Prepared> {
    let id = root.step_id()?;
    if id.kind() == StepKind::Extern {
        return Ok(Prepared::OnHost);
    }
    let (user, variables, options) = (root.user()?, root.environment()?, root.take_options());
    // Also for a step on the host, which may run `pyxis pull`.
    let store_paths = StorePaths::load();
    let store_directory = provide_store(&store_paths, &user);
    provide_enroot_parent(&store_paths, ENROOT_DATA_PATH);
    let is_enabled = id.kind() != StepKind::Batch || root.supports_sbatch();
    if !is_enabled || (options.is_empty() && !may_ask_for_container(&variables)) {
        return Ok(Prepared::OnHost);
    }

    let facts = StepFacts {
        id,
        variables,
        options,
        local_tasks: root.local_task_count()?,
        slurm_version: root.slurm_version()?,
        arguments: root.arguments(),
        gres_files: GresFiles::read(&slurm_conf::path()),
        store_directory,
    };
    let (report, (prefetch, prefetch_input)) = (memory_file("report")?, Channel::pair()?);
    let inspection = Inspection::start::<U>(&user, facts, &report, &prefetch)?;
    // Nearly every step that gets here wants a container, so this starts meanwhile. A fork of
    // slurmstepd takes half a millisecond, so the namespace's child forks the forwarder.
    let (ipc, posted) = StepIpc::new()?;
    let namespace = Unmapped::create_after(&user, || forwarder::start_from_child(&ipc, posted))?;
    let Needs { flags, save_advice } = inspection.needs()?;
    if !flags.contains(Need::CONTAINER) {
        return Ok(Prepared::Inspected {
            report,
            container: None,
        });
    }

    // This one is often on a file server, which a step on the host must not wait for.
    provide_enroot_parent(&store_paths, ENROOT_CACHE_PATH);
    let (executable, arguments) = (Executable::for_plugin()?, root.arguments()?);
    let helpers = Helpers {
        executable,
        user: user.clone(),
    };
    // The prefetch only saves time. Without it the leader has the tag checked, and reports what is wrong.
    let start_prefetch = || helpers.run(Work::TagPrefetch, prefetch_input, Duration::from_secs(1));
    let is_prefetching = flags.contains(Need::TAG_PREFETCH) && start_prefetch().is_ok();
    let provide_runtime = |_| directories::provide(&arguments.runtime_path, &user);
    let step = ContainerStep {
        user_namespace: match flags.contains(Need::USER_NAMESPACE) {
            true => Some(namespace.map(flags.contains(Need::REMAP_ROOT))?),
            false => namespace.discard().map(|()| None)?,
        },
        runtime_directory: arguments
            .importer
            .as_ref()
            .map(provide_runtime)
            .transpose()?,
        prefetch: is_prefetching.then_some(prefetch),
        daemons_cgroup: flags
            .contains(Need::DAEMONS_CGROUP)
            .then(cgroup::open_taskless)
            .transpose()?,
        // Other kinds of process tracking would miss a canary.
        kill_watch: match flags.contains(Need::KILL_WATCH) && slurm_conf::tracks_by_cgroup() {
            true => KillWatch::with_canary()?,
            false => KillWatch::default(),
        },
        ipc,
        barrier: memory_file("barrier")?,
        tasks: PidList::new()?,
        start_report: StartReport::new()?,
        id,
        helpers,
        store_paths: store_paths.ok(),
        save_advice,
        ended_tasks: AtomicU32::new(0),
        has_cleanup: AtomicBool::new(false),
    };
    Ok(Prepared::Inspected {
        report,
        container: Some(Box::new(step)),
    })
}

fn provide_store(paths: &Result<StorePaths>, user: &Credentials) -> Result<()> {
    match paths {
        Ok(paths) => directories::provide(paths.stores(), user).map(drop),
        Err(error) => Err(anyhow!("root cannot read the site's settings: {error:#}")),
    }
}

/// If this fails, the user's processes find the path of no use, and do without it.
fn provide_enroot_parent(paths: &Result<StorePaths>, name: &str) {
    if let Some(parent) = paths.as_ref().ok().and_then(|p| p.enroot_parent(name)) {
        let _ = provide_sticky(parent);
    }
}
