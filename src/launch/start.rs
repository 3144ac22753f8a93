//! The sequence of a start: lock the container, mount its rootfs, apply the plan, and `pivot_root`.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::Result;
use pyxis_base::cgroup::memory_limit;
use rustix::fs::Mode;
use tracing::warn;

use super::data_images::DataImages;
use super::drop_ins::SiteMounts;
use super::enroot_variables::{self, DIGEST_VARIABLE, Facts};
use super::hooks::HookOutput;
use super::launcher::Launcher;
use super::locking::{LockedContainer, State};
use super::plan::{self, ContainerInputs, StepInputs};
use super::request::{ContainerRequest, Request, StartupMode};
use super::rootfs_setup::RootfsSetup;
use super::rootfs_source::{RootfsSource, Served};
use super::setup_op::SetupOp;
use super::start_source::StartSource;
use super::startup::Startup;
use super::variables::{Variables, setting};
use super::{enter, hooks, host_programs};
use crate::config::container::TmpPlace;
use crate::devices;
use crate::environment::{Change, Environment};
use crate::helper::{Daemon, Helper};
use crate::image::Digest;
use crate::messages::{Cleanup, ContainerUse, JoinInfo, KeeperRequest, Listener, RunningContainer};
use crate::runtime::accounts::Account;
use crate::runtime::namespaces::{Isolation, Namespaces};
use crate::runtime::plan::Mount;
use crate::runtime::standard;
use crate::store::container::{Container, ContainerId, ImageFile, Record, SetupLock};
use crate::store::location::share_a_disk;

/// A container that this process is inside of. Other steps wait for its setup lock until
/// [`Launched::hand_over`].
pub struct Launched {
    /// The message for the step's other tasks.
    pub join_info: JoinInfo,
    /// The message for the keeper.
    pub keep: KeeperRequest,
    /// The changes to the variables that name this process's own GPUs.
    pub own_gpus: Vec<Change>,
    pub startup: Startup,
    /// The container's base, if that is a file.
    pub image: Option<ImageFile>,
    pub record: Record,
    pub source: StartSource,
    /// Whether this start has created the container.
    pub is_new: bool,
    pub setup_lock: SetupLock,
    keeper: Daemon,
}

impl Launched {
    /// Commits a new container, sends the keeper its message, and releases the setup lock.
    pub fn hand_over(mut self, launcher: &Launcher) -> Result<JoinInfo> {
        if self.is_new {
            self.setup_lock.commit()?;
        }
        launcher.add_daemon(self.keeper.send(self.keep)?)?;
        launcher.trace.phase("handing over to the keeper");
        Ok(self.join_info)
    }
}

/// Moves this process, which must have one thread, into the container.
pub fn start(launcher: &Launcher, request: &Request) -> Result<Launched> {
    let umask = rustix::process::umask(Mode::from_raw_mode(0o022));
    let launched = start_with_our_umask(launcher, request);
    rustix::process::umask(umask);
    launched
}

fn start_with_our_umask(launcher: &Launcher, request: &Request) -> Result<Launched> {
    let Launcher { store, trace, .. } = launcher;
    if store.is_nearly_full() {
        if let ContainerRequest::Named { name, .. } = &request.container {
            // Otherwise the sweep could remove it as idle.
            Container::refresh_records(store.container(&ContainerId::Named(name.clone())).path());
        }
        launcher.sweep()?;
    }
    let shares_spool_disk =
        (request.spool.as_ref()).is_some_and(|spool| share_a_disk(spool, store.path()));
    // Such a keeper says why it stops a container, and a step's warns of unsaved files.
    let errors = if shares_spool_disk || request.job.is_some() {
        Stdio::inherit()
    } else {
        Stdio::null()
    };
    // It loads while the image is found, and so is ready long before its request.
    let keeper = launcher.program.start_daemon(Helper::Keeper, errors)?;
    let image = RootfsSource::fetch_unlocked(launcher, request)?;
    let mut locked = LockedContainer::acquire(
        store,
        &request.container,
        request.image.as_ref(),
        &launcher.further_settings.denied,
    )?;
    trace.phase("locking the container");
    let (source, record) = RootfsSource::open(launcher, &mut locked, request, image)?;
    let mut data_images = DataImages::open(launcher, request, &mut locked.state)?;
    let account = Account::current(launcher.job);
    // A value such as `$(id -u)` must be evaluated outside the user namespace.
    let settings = launcher.site.enroot.in_force(launcher.job)?;
    trace.phase("finding the image");

    let joined = locked.state.joined();
    let namespaces =
        enter::own_namespaces(launcher, request, joined.map(|running| &running.namespaces))?;
    let container_use = ContainerUse {
        mounts: namespaces.mount.clone(),
        joined: joined.map(|running| running.namespaces.mount.clone()),
        in_use_lock: locked.in_use_lock.clone(),
    };
    launcher.add_cleanup(&Cleanup::Unmount(container_use.clone()))?;
    let Served { image, server } = source.mount(launcher, &locked, request.progress)?;
    data_images.mount(launcher, &locked.setup_lock.container)?;
    let is_new = matches!(locked.state, State::New { .. });
    let mut keep = KeeperRequest {
        store: launcher.store_handle.clone(),
        listener: Listener::open(&locked.setup_lock, request.job)?,
        running: joined.cloned().unwrap_or_else(|| RunningContainer {
            namespaces: namespaces.clone(),
            writable: request.switches.writable,
            variables: Default::default(),
            binds: Vec::new(),
            mounts_in_dev: Vec::new(),
            started: None,
        }),
        container_use,
        relay: None,
        lifeline: launcher.lifeline(),
        needs_sync: is_new && locked.setup_lock.id.is_named(),
        shares_spool_disk,
        server,
        data_servers: data_images.servers,
        step: None,
        unsaved: None,
    };
    trace.phase("mounting the root");

    let isolated = Vec::from_iter(namespaces.isolated.iter().map(|(kind, _)| *kind));
    let exported = enroot_variables::exported(Facts {
        request,
        job: launcher.job,
        settings: &settings,
        isolated: &isolated,
        root: &locked.setup_lock.container.mount_point(),
        record: &record,
    });
    let start = Start {
        launcher,
        request,
        container: &locked.setup_lock.container,
        state: &locked.state,
        account,
        digest: record.digest.as_ref(),
        isolated,
        settings,
        exported,
        terminal: standard::terminal(),
        data_images: data_images.directories,
    };
    let entered = start.set_up_and_enter(namespaces, &mut keep);
    let (join_info, own_gpus, startup) = entered.map_err(|error| store.explain_full_disk(error))?;
    Ok(Launched {
        join_info,
        keep,
        own_gpus,
        startup,
        image,
        source: StartSource::of(launcher, &locked.state, &record),
        record,
        is_new,
        setup_lock: locked.setup_lock,
        keeper,
    })
}

/// The inputs of the part of a start that follows the mount of the rootfs.
struct Start<'a> {
    launcher: &'a Launcher<'a>,
    request: &'a Request<'a>,
    container: &'a Container,
    state: &'a State,
    account: Account,
    digest: Option<&'a Digest>,
    isolated: Vec<Isolation>,
    /// Enroot's settings in force.
    settings: Environment,
    /// The variables for hooks, and for `${NAME}` in the site's and the image's files.
    exported: Environment,
    terminal: Option<PathBuf>,
    data_images: BTreeMap<PathBuf, PathBuf>,
}

impl Start<'_> {
    /// Applies the plan, and leaves this process in its working directory. Adds to `keep` what the
    /// keeper must know of the result.
    fn set_up_and_enter(
        &self,
        namespaces: Namespaces,
        keep: &mut KeeperRequest,
    ) -> Result<(JoinInfo, Vec<Change>, Startup)> {
        let Launcher {
            site, job, trace, ..
        } = self.launcher;
        let (request, joins) = (self.request, self.state.joined().is_some());
        let is_idle = matches!(self.state, State::Idle(_));
        let running = &mut keep.running;
        let mut setup = RootfsSetup::open(self.container, is_idle, running, trace)?;
        setup.data_images.clone_from(&self.data_images);
        let identity = (self.account).variables(setup.root(), self.account.is_remapped());
        let mut variables =
            Variables::read(request, setup.root(), &identity, site, &self.exported)?;
        variables.apply(&[self.digest_variable()]);

        let (mut config_mounts, mut config_rc) = (Vec::new(), None);
        if joins {
            warn_of_ignored_mounts(request, running);
            variables.apply_from_image(setting(&running.variables));
            let (terminal, in_dev) = (self.terminal.as_deref(), &running.mounts_in_dev);
            setup.apply(&plan::joined_container(setup.root(), terminal, in_dev))?;
        } else {
            HookOutput {
                config_mounts,
                config_rc,
                ..
            } = self.set_up_container(&mut setup, &mut variables, running)?;
        }
        // The step that started a running container has run its `/etc/rc`.
        let mode = match joins {
            true => StartupMode::LeftToCaller,
            false => request.startup,
        };
        // A hook may have changed that script.
        let mut startup = Startup::read(setup.root(), mode, &self.exported, variables.merged())?;
        if let Some(script) = request.rc.clone().or(config_rc) {
            startup.replace_rc(script, variables.merged());
        }
        trace.phase("the container's mounts");

        // The devices depend on the variables and mounts that the hooks have added.
        let wanted = devices::Request {
            allocation: request.allocation,
            job,
            container: &enroot_variables::for_devices(request, &self.settings, variables.merged()),
            root: setup.root(),
            settings: &site.settings.devices,
        };
        let devices = devices::additions_with_libraries(&wanted, &request.libraries)?;
        variables.apply(&devices.environment);
        setup.apply(&plan::step(StepInputs {
            request,
            startup: &startup,
            variables: variables.merged(),
            cgroups: standard::cgroups(),
            devices: devices.operations,
            config_mounts,
            joined_mounts_in_dev: joins.then_some(&running.mounts_in_dev),
            has_own_network: namespaces.has_own_network(),
            writable: running.writable,
        }))?;
        if setup.has_unlinked_command {
            variables.apply(&[host_programs::extend_path(variables.merged())]);
        }
        trace.phase("the step's devices and the user's mounts");

        if !joins {
            running.binds.clone_from(&setup.binds);
            running.mounts_in_dev.clone_from(&setup.mounts_in_dev);
        }
        keep.relay = setup.open_relay()?;
        let of_image = startup.workdir();
        let requested = request.workdir.as_ref().map(|path| of_image.join(path));
        let mut directory = requested.or(setup.found_workdir.take());
        let own_gpus = devices.visible.task_changes(job, &request.gpu_binding);
        setup.pivot_root()?;
        enter::restrict(&namespaces)?;
        trace.phase("pivot_root");

        if let Some(report) = startup.probe(variables.own(), &of_image)? {
            running.variables.apply(&report.changes);
            variables.apply_from_image(report.changes);
            directory.get_or_insert(report.directory);
            trace.phase("the entrypoint");
        }
        running.started.get_or_insert_with(SystemTime::now);
        let directory = directory.unwrap_or(of_image);
        enter::change_directory(&directory)?;
        let overridden: Vec<_> = variables.overridden().collect();
        trace.print(format_args!(
            "variables that replace the job's: {overridden:?}"
        ));
        variables.apply(&[Change::set("PWD", &directory)]);
        let join_info = JoinInfo {
            namespaces,
            directory,
            variables: job.changes_to(variables.merged()),
            gpus: devices.visible,
        };
        Ok((join_info, own_gpus, startup))
    }

    /// Applies the container's part of the plan, runs the hooks, and applies the mounts that follow them.
    fn set_up_container(
        &self,
        setup: &mut RootfsSetup,
        variables: &mut Variables,
        running: &mut RunningContainer,
    ) -> Result<HookOutput> {
        let Launcher {
            site, directory, ..
        } = self.launcher;
        let site_mounts = SiteMounts::read(site, &self.exported, directory)?;
        let (root, switches) = (setup.root(), self.request.switches);
        if let Some(home) = plan::mounted_home(switches, &self.account) {
            running.variables.set("HOME", home);
            variables.apply_from_site([Change::set("HOME", home)]);
        }
        setup.apply(&plan::new_container(ContainerInputs {
            request: self.request,
            root,
            account: &self.account,
            variables: variables.merged(),
            terminal: self.terminal.as_deref(),
            tmp: self.tmp()?,
            time_zone: standard::time_zone(root),
            isolated: &self.isolated,
            site_mounts: site_mounts.before_hooks,
        })?)?;

        let output = hooks::run(
            self.launcher,
            self.request,
            &self.exported,
            self.container,
            &variables.own(),
        )?;
        setup.mounts_in_dev.extend_from_slice(&output.mounts_in_dev);
        setup.apply(&plan::after_hooks(
            output.mounts.clone(),
            site_mounts.after_hooks,
        ))?;
        running.variables.apply(&output.variables);
        variables.apply_from_hooks(output.variables.clone());
        Ok(output)
    }

    /// The mount on `/tmp`. For one on the disk, this creates the directory.
    fn tmp(&self) -> Result<Mount> {
        let of_site = self.launcher.site.settings.container.tmp;
        if let TmpPlace::Memory = self.request.tmp.unwrap_or(of_site) {
            return Ok(standard::tmp_in_memory(memory_limit()));
        }
        let tmp = self.container.temporary_directory()?;
        std::fs::set_permissions(&tmp, PermissionsExt::from_mode(0o1777))?;
        Ok(Mount::bind(tmp, "/tmp"))
    }

    fn digest_variable(&self) -> Change {
        let digest = self.digest.map(ToString::to_string);
        let shown = digest.as_deref().unwrap_or("unknown");
        self.launcher.trace.print(format_args!("digest {shown}"));
        match digest {
            Some(digest) => Change::set(DIGEST_VARIABLE, digest),
            None => Change::unset(DIGEST_VARIABLE),
        }
    }
}

fn warn_of_ignored_mounts(request: &Request, running: &RunningContainer) {
    let is_missing = |path: &Path| running.binds.iter().all(|bind| bind.source != path);
    let mut sources = request.mounts.iter().filter_map(SetupOp::host_source);
    if request.has_explicit_mounts || sources.any(is_missing) {
        warn!(
            "ignoring --container-mounts: the container is running, and keeps the mounts that it has"
        );
    }
}
