//! Finds what a container's rootfs is made from, and mounts it.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tracing::warn;

use super::image;
use super::launcher::Launcher;
use super::locking::{LockedContainer, State};
use super::request::{ContainerRequest, Mode, Request};
use crate::channel::Fd;
use crate::config::container::RootForm;
use crate::helper::{Daemon, Helper};
use crate::messages::{Copy, Serve};
use crate::progress::display::Style;
use crate::runtime::root::Root;
use crate::runtime::root_mount::{Overlay, attach, mount_fuse, set_writable};
use crate::runtime::user_namespace::Ids;
use crate::store::container::{ContainerId, ImageFile, Lower, Record, SetupLock};
use crate::store::{Base, ImageLost};

const COPY_AFTER_SECONDS: u32 = 60;

pub enum RootfsSource {
    /// The container is not running. It has a server if its base is a file.
    Base(Lower, Option<FuseServer>),
    /// A detached copy of the running container's root mount.
    Running(OwnedFd),
}

/// The helper that will serve a `.sqsh`. It starts early, while this process is on the host.
pub struct FuseServer {
    daemon: Daemon,
    /// When to copy the file into the store, if its user may overwrite it.
    copy_after: Option<Duration>,
}

impl RootfsSource {
    /// Fetches the image of a named container that does not exist yet. Under the container's setup
    /// lock, a job that is suspended during its pull would hold up all steps that want that name.
    pub fn fetch_unlocked(
        launcher: &Launcher,
        request: &Request,
    ) -> Result<Option<(Lower, Record)>> {
        let ContainerRequest::Named {
            name,
            may_be_label: false,
            mode,
            ..
        } = &request.container
        else {
            return Ok(None);
        };
        let container = launcher.store.container(&ContainerId::Named(name.clone()));
        let is_needed = request.image.is_some() && *mode != Mode::Exec && !container.exists();
        is_needed
            .then(|| open_image(launcher, request, true))
            .transpose()
    }

    /// Call this in the host's namespaces. It also returns the container's record.
    pub fn open(
        launcher: &Launcher,
        locked: &LockedContainer,
        request: &Request,
        fetched: Option<(Lower, Record)>,
    ) -> Result<(Self, Record)> {
        let setup_lock = &locked.setup_lock;
        match &locked.state {
            State::New { creator } => {
                let (lower, mut record) = match fetched {
                    Some(fetched) => fetched,
                    None => open_image(launcher, request, setup_lock.id.is_named())?,
                };
                record.creator = *creator;
                Self::of_new(launcher, setup_lock, lower, record, request.progress)
            }
            State::Idle(record) => {
                let lower = open_base(launcher, setup_lock, record, request.progress)?;
                Ok((Self::Base(lower, None), record.clone()))
            }
            State::Running {
                record,
                running,
                joins,
            } => {
                if let Ok(Base::File { path, .. }) = setup_lock.container.base() {
                    warn!(
                        "{} can be read only until the step that started the container ends",
                        path.display()
                    );
                }
                let tree = running.namespaces.copy_root(*joins)?;
                Ok((Self::Running(tree), record.clone()))
            }
        }
    }

    /// Writes the new container's base and staged record.
    fn of_new(
        launcher: &Launcher,
        setup_lock: &SetupLock,
        lower: Lower,
        record: Record,
        style: Style,
    ) -> Result<(Self, Record)> {
        let mut lower = match root_form(launcher)? {
            RootForm::Copy => copy(launcher, setup_lock, lower, style)?,
            RootForm::Overlay => lower,
        };
        // A file with a digest belongs to a cache, and no user overwrites it.
        let may_change = record.digest.is_none() && lower.file().is_some_and(|file| !file.is_copy);
        let mut write = || {
            if let (Lower::File(file), true) = (&mut lower, may_change) {
                file.keep_checksums_in(&setup_lock.container)?;
            }
            lower.base().write(setup_lock.container.path())?;
            setup_lock.stage_record(&record)
        };
        write().map_err(|error| launcher.store.explain_full_disk(error))?;
        let server = lower
            .file()
            .map(|_| FuseServer::start(launcher, may_change));
        Ok((Self::Base(lower, server.transpose()?), record))
    }

    /// Mounts the rootfs, writable. Returns the container's base, if that is a file.
    pub fn mount(
        self,
        launcher: &Launcher,
        setup_lock: &SetupLock,
        style: Style,
    ) -> Result<Option<ImageFile>> {
        let (container, target) = (&setup_lock.container, setup_lock.container.mount_point());
        let mut lower = match self {
            Self::Running(tree) => {
                attach(tree.as_fd(), &target)
                    .context("cannot mount the running container's root")?;
                set_writable(Root::open(&target)?.as_fd(), true)?;
                return Ok(None);
            }
            Self::Base(Lower::File(file), Some(server)) => {
                server.mount_or_unpack(launcher, setup_lock, file, style)?
            }
            Self::Base(lower, _) => lower,
        };
        if let Err(error) = mount_overlay(launcher, setup_lock, &lower) {
            if !container.is_untouched() {
                return Err(error.context("cannot mount the container"));
            }
            warn!("copying the image, as an overlay cannot be had: {error:#}");
            lower = copy(launcher, setup_lock, lower, style)?;
        }
        if let Lower::None = lower {
            rustix::mount::mount_bind(container.files(), &target)
                .context("cannot mount the container")?;
        }
        Ok(lower.file().cloned())
    }
}

impl FuseServer {
    fn start(launcher: &Launcher, file_may_change: bool) -> Result<Self> {
        let seconds = launcher.site.settings.container.copy_after_seconds;
        let delay = Duration::from_secs(seconds.unwrap_or(COPY_AFTER_SECONDS).into());
        let program = &launcher.program;
        Ok(Self {
            daemon: program.start_daemon(Helper::Serve, Stdio::inherit())?,
            copy_after: file_may_change.then_some(delay),
        })
    }

    /// Mounts `file` on the container's mount point, or unpacks it if the node has no FUSE.
    fn mount_or_unpack(
        mut self,
        launcher: &Launcher,
        setup_lock: &SetupLock,
        file: ImageFile,
        style: Style,
    ) -> Result<Lower> {
        match mount_fuse(&setup_lock.container.mount_point()) {
            Ok(device) => {
                let request = Serve {
                    store: launcher.store_handle.clone(),
                    image: file.clone(),
                    device: Fd::new(device),
                    owner: Ids::current(),
                    copy_after: self.copy_after,
                    lifeline: launcher.lifeline(),
                };
                launcher.add_daemon(request.send_to(&mut self.daemon)?)?;
                Ok(Lower::File(file))
            }
            Err(error) => {
                drop(self);
                warn!(
                    "unpacking {} in the store, as FUSE cannot be had: {error:#}",
                    file.path.display()
                );
                let lower = image::unpack(launcher, Lower::File(file), style)?;
                lower.base().write(setup_lock.container.path())?;
                Ok(lower)
            }
        }
    }
}

fn open_image(launcher: &Launcher, request: &Request, is_named: bool) -> Result<(Lower, Record)> {
    let image = request.image.as_ref().context("no image was named")?;
    let (lower, record) = image::open(launcher, image, request.progress)?;
    // A named container must outlive the file.
    match root_form(launcher)? {
        RootForm::Overlay if is_named => {
            Ok((image::unpack(launcher, lower, request.progress)?, record))
        }
        _ => Ok((lower, record)),
    }
}

/// Opens an idle container's base as directories, and records the base if that changes it.
fn open_base(
    launcher: &Launcher,
    setup_lock: &SetupLock,
    record: &Record,
    style: Style,
) -> Result<Lower> {
    let container = &setup_lock.container;
    let base = container.base()?;
    let lower = match Lower::of(&launcher.store, container) {
        Err(error) if error.is::<ImageLost>() => image::fetch_again(
            launcher,
            record,
            &base,
            container.platform()?,
            style,
        )
        .map_err(|cause| {
            anyhow!(
                "{error}, and cannot be fetched again: {cause:#}; `pyxis export --changes-only {}` \
                     gives the container's own files",
                setup_lock.id.label()
            )
        })?,
        other => image::unpack(launcher, other?, style)?,
    };
    let lower = match root_form(launcher)? {
        RootForm::Copy if container.is_untouched() => copy(launcher, setup_lock, lower, style)?,
        _ => lower,
    };
    if lower.base() != base {
        lower.base().write(container.path())?;
    }
    Ok(lower)
}

fn root_form(launcher: &Launcher) -> Result<RootForm> {
    Ok(match launcher.job.text("PYXIS_ROOT").unwrap_or_default() {
        "" => launcher.site.settings.container.root,
        "copy" => RootForm::Copy,
        "overlay" => RootForm::Overlay,
        other => bail!("PYXIS_ROOT must be overlay or copy, not {other:?}"),
    })
}

/// Copies `lower` into an untouched container, which has no base from then on.
fn copy(launcher: &Launcher, setup_lock: &SetupLock, lower: Lower, style: Style) -> Result<Lower> {
    lower.base().write(setup_lock.container.path())?;
    let request = Copy {
        store: launcher.store_handle.clone(),
        container: setup_lock.id.clone(),
        image: lower.file().cloned(),
        style,
    };
    launcher.program.ask(&request, launcher.job)?;
    Base::None.write(setup_lock.container.path())?;
    Ok(Lower::None)
}

fn mount_overlay(launcher: &Launcher, setup_lock: &SetupLock, lower: &Lower) -> Result<()> {
    let target = setup_lock.container.mount_point();
    let (directory, layers) = match lower {
        Lower::Stored(_, lease) => (&lease.directory, &lease.layers),
        // The overlay is mounted over the FUSE mount that is its lower directory.
        Lower::File(_) => (&target, &vec![PathBuf::from(".")]),
        Lower::None => return Ok(()),
    };
    setup_lock.renew_work_directory(&launcher.store)?;
    let overlay = Overlay {
        directory,
        layers,
        upper: &setup_lock.container.files(),
        work: &setup_lock.container.work(),
        volatile: !setup_lock.id.is_named(),
    };
    overlay.mount(&target)
}
