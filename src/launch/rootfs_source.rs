//! Finds what a container's rootfs is made from, and mounts it.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use tracing::warn;

use super::fuse_server::FuseServer;
use super::launcher::Launcher;
use super::locking::{LockedContainer, State};
use super::request::{ContainerRequest, Mode, Request};
use super::{image, named_base};
use crate::channel::Fd;
use crate::config::container::RootForm;
use crate::messages::{Copy, ServedImage, StepServer};
use crate::progress::display::Style;
use crate::runtime::root::Root;
use crate::runtime::root_mount::{Overlay, attach, mount_fuse, set_writable};
use crate::runtime::user_namespace::Ids;
use crate::store::container::{ContainerId, ImageFile, Lower, Record, SetupLock};
use crate::store::{Base, ImageLost, find_copy};

pub enum RootfsSource {
    /// The container is not running. It has a server if its base is a file.
    Base(Lower, Option<FuseServer>),
    /// A detached copy of the running container's root mount.
    Running(OwnedFd, Served),
}

/// Both are there if the container runs from a `.sqsh`.
#[derive(Default)]
pub struct Served {
    pub image: Option<ImageFile>,
    /// The keeper's connection to the step's server.
    pub server: Option<Fd>,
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
        locked: &mut LockedContainer,
        request: &Request,
        fetched: Option<(Lower, Record)>,
    ) -> Result<(Self, Record)> {
        let setup_lock = &locked.setup_lock;
        let explain = |error| launcher.store.explain_full_disk(error);
        match &mut locked.state {
            State::New { creator } => {
                let (lower, mut record) = match fetched {
                    Some(fetched) => fetched,
                    None => open_image(launcher, request, setup_lock.id.is_named())?,
                };
                record.creator = *creator;
                let source = Self::of_base(launcher, request, setup_lock, lower, &record)?;
                setup_lock.stage_record(&record).map_err(explain)?;
                Ok((source, record))
            }
            State::Idle(record) => {
                let lower = open_base(launcher, setup_lock, record, request.progress)?;
                let source = Self::of_base(launcher, request, setup_lock, lower, record)?;
                Ok((source, record.clone()))
            }
            State::Running {
                record,
                running,
                joins,
                server,
                ..
            } => {
                let served = serve_too(launcher, setup_lock, std::mem::take(server))?;
                let (tree, record) = (running.namespaces.copy_root(*joins)?, record.clone());
                if let Some(file) = &served.image
                    && named_base::must_await_copy(launcher, request, setup_lock, file)
                {
                    named_base::await_copy(launcher, locked, file, request.progress)?;
                }
                Ok((Self::Running(tree, served), record))
            }
        }
    }

    /// Records the base of a container that is not running, and starts the server that it needs.
    fn of_base(
        launcher: &Launcher,
        request: &Request,
        setup_lock: &SetupLock,
        lower: Lower,
        record: &Record,
    ) -> Result<Self> {
        let container = &setup_lock.container;
        let lower = match (root_form(launcher)?, lower) {
            (_, Lower::None) => Lower::None,
            (RootForm::Copy, lower) if container.is_untouched() => {
                copy(launcher, setup_lock, lower, request.progress)?
            }
            (_, lower) => lower,
        };
        let record_base = || {
            let (mut lower, needs_copy) = match setup_lock.id.is_named() {
                true => named_base::record(launcher, request, container, lower)?,
                false => lower
                    .base()
                    .write(container.path())
                    .map(|()| (lower, false))?,
            };
            // A file with a digest belongs to a cache, and no user overwrites it.
            if let (Lower::File(file @ ImageFile { is_copy: false, .. }), None) =
                (&mut lower, &record.digest)
            {
                file.keep_checksums_in(container)?;
            }
            anyhow::Ok((lower, needs_copy))
        };
        let (lower, needs_copy) =
            record_base().map_err(|error| launcher.store.explain_full_disk(error))?;
        let server = (lower.file()).map(|file| FuseServer::start(launcher, file, needs_copy));
        Ok(Self::Base(lower, server.transpose()?))
    }

    /// Mounts the rootfs, writable.
    pub fn mount(
        self,
        launcher: &Launcher,
        locked: &LockedContainer,
        style: Style,
    ) -> Result<Served> {
        let setup_lock = &locked.setup_lock;
        let (container, target) = (&setup_lock.container, setup_lock.container.mount_point());
        let (mut lower, server) = match self {
            Self::Running(tree, served) => {
                attach(tree.as_fd(), &target)
                    .context("cannot mount the running container's root")?;
                set_writable(Root::open(&target)?.as_fd(), true)?;
                return Ok(served);
            }
            Self::Base(Lower::File(file), Some(server)) => {
                mount_or_unpack(launcher, locked, server, file, style)?
            }
            Self::Base(lower, _) => (lower, None),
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
        let image = lower.file().cloned();
        let server = server.filter(|_| image.is_some());
        Ok(Served { image, server })
    }
}

/// Gives a step that joins a server of its own, which takes over when the other steps have ended.
fn serve_too(launcher: &Launcher, setup_lock: &SetupLock, other: StepServer) -> Result<Served> {
    let StepServer::Running(served) = other else {
        if let Ok(Base::File { path, .. }) = setup_lock.container.base() {
            warn!(
                "{} can be read only until the step that started the container ends",
                path.display()
            );
        }
        return Ok(Served::default());
    };
    let ServedImage {
        image,
        device,
        slots,
        owner,
    } = *served;
    let image = match find_copy(&launcher.store, &image.identity)? {
        Some(copy) => image.with_copy(copy),
        None => image,
    };
    let server = FuseServer::start(launcher, &image, false)?;
    Ok(Served {
        server: Some(server.serve(launcher, image.clone(), (device, Some(slots)), owner)?),
        image: Some(image),
    })
}

/// Mounts `file` on the container's mount point, or unpacks it if the node has no FUSE. Also returns
/// the keeper's connection to the server.
fn mount_or_unpack(
    launcher: &Launcher,
    locked: &LockedContainer,
    server: FuseServer,
    file: ImageFile,
    style: Style,
) -> Result<(Lower, Option<Fd>)> {
    let container = &locked.setup_lock.container;
    let device = match mount_fuse(&container.mount_point()) {
        Ok(device) => Fd::new(device),
        Err(error) => {
            drop(server);
            warn!(
                "unpacking {} in the store, as FUSE cannot be had: {error:#}",
                file.path.display()
            );
            let lower = image::unpack(launcher, Lower::File(file), style)?;
            lower.base().write(container.path())?;
            return Ok((lower, None));
        }
    };
    if server.plan.copies_at_once {
        named_base::await_copy(launcher, locked, &file, style)?;
    }
    let server = server.serve(launcher, file.clone(), (device, None), Ids::current())?;
    Ok((Lower::File(file), Some(server)))
}

fn open_image(launcher: &Launcher, request: &Request, is_named: bool) -> Result<(Lower, Record)> {
    let image = request.image.as_ref().context("no image was named")?;
    let (lower, record) = image::open(launcher, image, request.progress)?;
    match root_form(launcher)? {
        RootForm::Overlay if is_named => {
            Ok((named_base::copy_first(launcher, request, lower)?, record))
        }
        _ => Ok((lower, record)),
    }
}

/// Opens an idle container's base, and fetches it again if the store has lost it.
fn open_base(
    launcher: &Launcher,
    setup_lock: &SetupLock,
    record: &Record,
    style: Style,
) -> Result<Lower> {
    let container = &setup_lock.container;
    let base = container.base()?;
    let opened = match Lower::of(&launcher.store, container) {
        Err(error) if error.is::<ImageLost>() => {
            image::fetch_again(launcher, record, &base, container.platform()?, style)
                .map_err(|cause| anyhow!("{error}, and cannot be fetched again: {cause:#}"))
        }
        Err(error) if matches!(base, Base::File { .. }) => {
            Err(error.context("the store has no copy of the container's image"))
        }
        other => return other,
    };
    let name = setup_lock.id.label();
    opened.map_err(|error| {
        anyhow!("{error:#}; `pyxis export --changes-only {name}` gives the container's own files")
    })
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
