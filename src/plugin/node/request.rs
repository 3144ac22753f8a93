//! Turns a step's options into a request for a container. This runs as the user.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use pyxis_spank::{StepKind, Task};
use tracing::warn;

use super::step::Step;
use super::{annotations, frameworks, host_programs};
use crate::config::mount::MountSpec;
use crate::environment::Environment;
use crate::helper::relay::exports::Exports;
use crate::launch::{
    ContainerRequest, ImageRequest, Request, SetupOp, StartupMode, UNSHARE_PID, UserNamespace,
};
use crate::messages::{Definition, Importer, Key};
use crate::plugin::arguments::Scope;
use crate::plugin::gres;
use crate::plugin::job::{job_key, restarts, spool_directory};
use crate::plugin::options::{JobFacts, Setting};
use crate::progress::display::Style;
use crate::runtime::plan::{Mount, Operation};
use crate::runtime::user_namespace::Ids;
use crate::store::PullRequest;
use crate::store::container::{ContainerName, JobRun};

/// The image may well lack the host's locale.
const LOCALE: [&str; 3] = ["LANG", "LANGUAGE", "LC_ALL"];

/// A step as one of its tasks sees it on the host.
pub struct StepContext<'a> {
    pub task: &'a Task<'a>,
    pub step: &'a Step,
    pub job: &'a Environment,
    pub directory: PathBuf,
}

impl<'a> StepContext<'a> {
    pub fn request(&self) -> Result<Request<'a>> {
        let Step { options, site, .. } = self.step;
        if site.enroot.switch(UNSHARE_PID, self.job, None)? == Some(true) {
            warn!(
                "ignoring {UNSHARE_PID}: a step's tasks stay in the PID namespace that Slurm starts them in"
            );
        }
        let exports = Exports::of(self.job);
        let mut inherited_variables = self.job.clone();
        inherited_variables.retain(|name| {
            !LOCALE.iter().any(|known| name == *known) && !Exports::is_internal(name)
        });

        let mount_cwd = options
            .mount_cwd
            .or(site.settings.container.mount_cwd)
            .unwrap_or(false);
        let cwd = mount_cwd.then(|| self.directory_of(Setting::MountCwd));
        let definition = self.step.component.options.definition.clone();
        let definition = definition.unwrap_or_default();
        if self.is_own(Key::Environment) && self.task.node_index().unwrap_or(0) == 0 {
            annotations::warn_of_unhandled(&definition.annotations, site, self.job)?;
        }
        let mounts = self.user_mounts(cwd.as_deref(), &definition)?;
        // A script's steps start where the script is now, rather than where it started.
        let mut workdir = options.workdir.clone();
        let given = &self.step.component.options;
        if mount_cwd
            && given.outranks_file(Setting::MountCwd.into())
            && given.is_from_file(Setting::Workdir.into())
        {
            workdir = None;
        }
        let mut workdir_candidates = Vec::from_iter(self.scripts_directory(&exports));
        if !workdir_candidates.is_empty() && !self.is_own(Setting::Workdir) {
            workdir_candidates.extend(workdir.take());
        }
        workdir_candidates.extend(cwd);

        let entrypoint = [
            options.entrypoint,
            site.settings.container.entrypoint,
            self.step.arguments.execute_entrypoint,
        ];
        Ok(Request {
            image: self.image()?,
            container: self.container()?,
            switches: self.step.switches,
            user_namespace: self
                .step
                .prepared
                .user_namespace
                .clone()
                .map_or(UserNamespace::Host, UserNamespace::Given),
            unshare: options.unshare.iter().copied().collect(),
            unshares_pids: false,
            allocation: &self.step.allocation,
            gpu_binding: gres::binding(self.job),
            step_mounts: self.step_mounts()?,
            mounts,
            has_explicit_mounts: self.is_own(Setting::Mounts),
            tmp: self.step.further_options.tmp,
            libraries: (definition.libraries.iter())
                .map(|path| definition.directory.join(path))
                .collect(),
            host_programs: host_programs::find(self.step, self.job, self.task.local_task_count()?),
            workdir,
            workdir_candidates,
            inherited_variables,
            protected_prefixes: &["SLURM_", "PMI"],
            explicit_variables: self.explicit_variables(&exports, &definition),
            search_paths: exports.search_paths,
            hook_variables: self.hook_variables(&definition),
            file_variables: definition.variables,
            config_script: None,
            rc: None,
            startup: match entrypoint.into_iter().flatten().next() {
                Some(true) => StartupMode::ProbeEntrypoint {
                    show_output: options.entrypoint_log == Some(true),
                },
                _ => StartupMode::WithoutEntrypoint,
            },
            progress: self.progress_style(),
            job: Some(self.step.id.job),
            spool: spool_directory(self.job),
        })
    }

    /// A later mount covers an earlier one, so the option outranks the environment's file.
    fn user_mounts(&self, cwd: Option<&Path>, definition: &Definition) -> Result<Vec<SetupOp>> {
        let op = |spec: &MountSpec| SetupOp::from_spec(spec, self.job.path("HOME"));
        let of_file = definition.mount_specs()?;
        let mut mounts = of_file.iter().map(op).collect::<Result<Vec<_>>>()?;
        if let Some(cwd) = cwd {
            // The file's mounts may lie in the directory, and must not hide it.
            let covers = |op: &SetupOp| op.target().is_some_and(|target| cwd.starts_with(target));
            let position = mounts.iter().rposition(covers).map_or(0, |last| last + 1);
            mounts.insert(position, SetupOp::UserMount(Mount::mirror(cwd).into()));
        }
        let directory = self.directory_of(Setting::Mounts);
        for spec in &self.step.options.mounts {
            mounts.push(op(&spec.clone().relative_to(&directory))?);
        }
        Ok(mounts)
    }

    fn hook_variables(&self, definition: &Definition) -> Environment {
        let Ids { uid, gid } = Ids::current();
        let mut variables = Environment::from_iter([
            ("SLURM_JOB_UID", uid.to_string()),
            ("SLURM_JOB_GID", gid.to_string()),
            ("PYXIS_VERSION", env!("CARGO_PKG_VERSION").into()),
        ]);
        variables.set("PYXIS_RUNTIME_PATH", &self.step.arguments.runtime_path);
        for (name, value) in &definition.annotations {
            variables.set(annotations::variable(name), value);
        }
        variables
    }

    fn is_own(&self, key: impl Into<Key>) -> bool {
        self.step.component.options.is_own(key)
    }

    /// Where a containerised script wants this step: where it is itself, unless it gave `--chdir`.
    fn scripts_directory(&self, exports: &Exports) -> Option<PathBuf> {
        let directory = exports.directory.clone()?;
        let of_srun = self
            .job
            .path("PWD")
            .and_then(|path| path.canonicalize().ok());
        match of_srun.is_some_and(|path| path != self.directory) {
            true => Some(self.directory.clone()),
            false => self.step.component.has_scripts_image.then_some(directory),
        }
    }

    /// Only the first node shows progress.
    pub fn progress_style(&self) -> Style {
        match self.task.node_index() {
            Ok(1..) => Style::Hidden,
            _ => Style::Auto,
        }
    }

    pub fn facts(&self) -> JobFacts {
        JobFacts::of(self.step.id.job, self.job)
    }

    /// What the relative paths of an option start from.
    pub fn directory_of(&self, setting: Setting) -> PathBuf {
        let anchor = self
            .step
            .component
            .options
            .get(setting)
            .map(|value| &*value.directory);
        self.directory
            .join(anchor.unwrap_or(Path::new("")))
            .components()
            .collect()
    }

    fn image(&self) -> Result<Option<ImageRequest>> {
        let step = self.step;
        let Some((source, value)) = step
            .options
            .image
            .clone()
            .zip(step.component.options.get(Setting::Image))
        else {
            return Ok(None);
        };
        let importer = step
            .arguments
            .importer
            .clone()
            .zip(step.prepared.runtime_directory.clone());
        Ok(Some(ImageRequest {
            name: source.printable(&value.text.to_string_lossy()),
            pull: PullRequest {
                job: Some(job_key(step.id.job, self.job)),
                pinned: value.digest.clone(),
                ..PullRequest::new(source.relative_to(&self.directory_of(Setting::Image)))
            },
            importer: importer
                .map(|(program, directory)| Importer::new(program, self.job, directory)),
            announce: step.id.kind() == StepKind::Batch || self.task.task_count()? == 1,
        }))
    }

    fn container(&self) -> Result<ContainerRequest> {
        let Some((pattern, mode)) = &self.step.options.name else {
            return Ok(ContainerRequest::Unnamed(self.step.id.to_string()));
        };
        let (job, given) = (
            self.step.id.job,
            pattern.expand(&self.facts()).to_string_lossy().into_owned(),
        );
        Ok(ContainerRequest::Named {
            name: ContainerName::for_slurm(
                &given,
                (self.step.arguments.scope == Scope::Job).then_some(job),
            )?,
            // An unnamed container's label is JOBID.STEPID.
            may_be_label: (given.split_once('.'))
                .is_some_and(|(job, _)| job.parse::<u32>().is_ok()),
            given,
            mode: *mode,
            run: Some(JobRun {
                job,
                restarts: restarts(self.job),
            }),
        })
    }

    fn explicit_variables(&self, exports: &Exports, definition: &Definition) -> Environment {
        let (mut chosen, terminal) = (exports.variables.clone(), [("TERM".into(), None)]);
        if self.is_own(Key::Environment) {
            chosen.retain(|name| !definition.variables.keys().any(|own| name == &**own));
        }
        for (name, value) in terminal.iter().chain(&self.step.options.env) {
            let is_exported = exports.variables.contains(name)
                || exports.search_paths.iter().any(|path| name == path.name);
            // A script's export is newer than the option that the script was started with.
            if is_exported && (value.is_none() || !self.is_own(Setting::Env)) {
                continue;
            }
            if let Some(value) = value.as_deref().or(self.job.get(name)) {
                chosen.set(name, value);
            }
        }
        chosen
    }

    /// What Slurm has put on the host for this step.
    fn step_mounts(&self) -> Result<Vec<Operation>> {
        let mut mounts = Vec::new();
        let is_provided = |path: &&Path| *path == Path::new("/tmp") || path.starts_with("/dev/shm");
        if let Some(scratch) = self.job.path("TMPDIR").filter(|path| !is_provided(path)) {
            // As Slurm would, if it still saw the host.
            let _ = std::fs::create_dir(scratch);
            mounts.push(Mount::mirror(scratch).optional());
        }
        mounts.extend(frameworks::pmix_directory(self.job));
        let program = self.task.command()?.into_iter().next();
        let program = program.filter(|program| program.as_bytes().starts_with(b"/"));
        match program {
            Some(script) if self.step.id.kind() == StepKind::Batch => {
                mounts.push(Mount::mirror(script).read_only())
            }
            Some(destination) if self.step.component.broadcasts => {
                let sent = self.broadcast_files(destination);
                mounts.extend(sent.map(|path| Mount::mirror(path).optional()))
            }
            _ => {}
        }
        Ok(mounts.into_iter().map(Operation::from).collect())
    }

    /// The program that `--bcast` has sent, and the directory of `--send-libs`.
    fn broadcast_files(&self, mut program: OsString) -> [OsString; 2] {
        // Slurm names the file in a destination directory only after `task_init`.
        if program.as_bytes().ends_with(b"/") {
            program.push(format!(
                "slurm_bcast_{}_{}",
                self.step.id,
                self.facts().node
            ));
        }
        let mut libraries = program.clone();
        libraries.push("_libs");
        [program, libraries]
    }
}
