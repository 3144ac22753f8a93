//! A container's root file system, before anything is put on it.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tracing::warn;

use super::Launcher;
use super::claim::{Claim, State};
use super::request::WantedImage;
use crate::channel::Fd;
use crate::config::container::RootForm;
use crate::helper::{Daemon, Kind};
use crate::image::Digest;
use crate::messages::{Copy, Serve};
use crate::progress::display::Style;
use crate::runtime::root::Root;
use crate::runtime::root_mount::{Overlay, attach, mount_fuse, set_writable};
use crate::runtime::user_namespace::Ids;
use crate::store::Base;
use crate::store::container::{ImageFile, JobRun, Lower, Record, SetupLock};

const COPY_AFTER_SECONDS: u32 = 60;
/// The end of the step that started a container kills whatever is in its namespace just then.
const COPY_ATTEMPTS: usize = 4;

pub struct Foundation {
    pub digest: Option<Digest>,
    material: Material,
    style: Style,
}

enum Material {
    Directories(Lower),
    File {
        image: ImageFile,
        server: Daemon,
        copy_after: Option<Duration>,
    },
    /// A copy of a running container's mounts.
    Mounted(OwnedFd),
}

impl Launcher<'_> {
    /// The part that happens in the host's namespaces.
    pub(super) fn gather(
        &self,
        claim: &Claim,
        image: Option<&WantedImage>,
        style: Style,
    ) -> Result<Foundation> {
        let container = &claim.setup_lock.container;
        let (material, digest) = match &claim.state {
            State::New { creator } => {
                let image = image.context("no image was named")?;
                self.lay_new(&claim.setup_lock, image, *creator, style)?
            }
            State::Idle(record) => {
                let base = container.base()?;
                let lower = self.unpacked(Lower::open(&self.store, base.clone())?, style)?;
                let lower = match self.root_form()? {
                    RootForm::Copy if container.is_untouched() => {
                        self.copy(&claim.setup_lock, lower, style)?
                    }
                    _ => lower,
                };
                if lower.base() != base {
                    lower.base().write(container.path())?;
                }
                (Material::Directories(lower), record.digest.clone())
            }
            State::Running {
                record,
                running,
                joins,
            } => {
                if let Ok(Base::File { path, .. }) = container.base() {
                    warn!(
                        "{} can be read only until the step that started the container ends",
                        path.display()
                    );
                }
                let copy = || running.namespaces.copy_root(*joins);
                let tree = (1..COPY_ATTEMPTS).fold(copy(), |tree, _| tree.or_else(|_| copy()))?;
                (Material::Mounted(tree), record.digest.clone())
            }
        };
        Ok(Foundation {
            digest,
            material,
            style,
        })
    }

    fn lay_new(
        &self,
        setup_lock: &SetupLock,
        image: &WantedImage,
        creator: Option<JobRun>,
        style: Style,
    ) -> Result<(Material, Option<Digest>)> {
        let obtained = self.obtain(image, style)?;
        let lower = match self.root_form()? {
            RootForm::Copy => self.copy(setup_lock, obtained.lower, style)?,
            // A named container must outlive the file.
            RootForm::Overlay if setup_lock.id.is_named() => {
                self.unpacked(obtained.lower, style)?
            }
            RootForm::Overlay => obtained.lower,
        };
        let record = Record {
            image: image.pull.source.to_string(),
            digest: obtained.digest.clone(),
            creator,
        };
        let written = lower
            .base()
            .write(setup_lock.container.path())
            .and_then(|()| setup_lock.stage_record(&record));
        written.map_err(|error| self.store.explain_full_disk(error))?;
        let material = match lower {
            Lower::File(image) => {
                let seconds = self.site.settings.container.copy_after_seconds;
                let delay = Duration::from_secs(seconds.unwrap_or(COPY_AFTER_SECONDS).into());
                Material::File {
                    copy_after: (obtained.may_change && !image.is_copy).then_some(delay),
                    server: self.program.start_daemon(Kind::Serve, Stdio::inherit())?,
                    image,
                }
            }
            other => Material::Directories(other),
        };
        Ok((material, obtained.digest))
    }

    fn root_form(&self) -> Result<RootForm> {
        Ok(match self.job.text("PYXIS_ROOT").unwrap_or_default() {
            "" => self.site.settings.container.root,
            "copy" => RootForm::Copy,
            "overlay" => RootForm::Overlay,
            other => bail!("PYXIS_ROOT must be overlay or copy, not {other:?}"),
        })
    }

    /// Gives an untouched container a copy of `lower`, and returns what it lies on from then on.
    fn copy(&self, setup_lock: &SetupLock, lower: Lower, style: Style) -> Result<Lower> {
        lower.base().write(setup_lock.container.path())?;
        let request = Copy {
            store: self.handle.clone(),
            container: setup_lock.id.clone(),
            image: lower.file().cloned(),
            style,
        };
        self.program.ask(&request, self.job)?;
        Base::None.write(setup_lock.container.path())?;
        Ok(Lower::None)
    }

    /// Mounts the root, writable. Returns the image's file, if the container lies on one.
    pub(super) fn mount_root(
        &self,
        setup_lock: &SetupLock,
        foundation: Foundation,
    ) -> Result<Option<ImageFile>> {
        let Foundation {
            material, style, ..
        } = foundation;
        let target = setup_lock.container.mount_point();
        let mut lower = match material {
            Material::Mounted(tree) => {
                attach(tree.as_fd(), &target)
                    .context("cannot mount the running container's root")?;
                set_writable(Root::open(&target)?.as_fd(), true)?;
                return Ok(None);
            }
            Material::Directories(lower) => lower,
            Material::File {
                image,
                mut server,
                copy_after,
            } => match mount_fuse(&target) {
                Ok(device) => {
                    let order = Serve {
                        store: self.handle.clone(),
                        image: image.clone(),
                        device: Fd::new(device),
                        owner: Ids::current(),
                        copy_after,
                        lifeline: self.lifeline(),
                    };
                    self.note_daemon(order.give_to(&mut server)?)?;
                    Lower::File(image)
                }
                Err(error) => {
                    drop(server);
                    warn!(
                        "unpacking {} in the store, as FUSE cannot be had: {error:#}",
                        image.path.display()
                    );
                    let lower = self.unpacked(Lower::File(image), style)?;
                    lower.base().write(setup_lock.container.path())?;
                    lower
                }
            },
        };
        if let Err(error) = self.mount_overlay(setup_lock, &lower) {
            if !setup_lock.container.is_untouched() {
                return Err(error.context("cannot mount the container"));
            }
            warn!("copying the image, as an overlay cannot be had: {error:#}");
            lower = self.copy(setup_lock, lower, style)?;
        }
        if let Lower::None = lower {
            rustix::mount::mount_bind(setup_lock.container.files(), &target)
                .context("cannot mount the container")?;
        }
        Ok(lower.file().cloned())
    }

    fn mount_overlay(&self, setup_lock: &SetupLock, lower: &Lower) -> Result<()> {
        let target = setup_lock.container.mount_point();
        let (directory, layers) = match lower {
            Lower::Stored(_, lease) => (&lease.directory, &lease.layers),
            // The overlay covers the FUSE mount that it lies on.
            Lower::File(_) => (&target, &vec![PathBuf::from(".")]),
            Lower::None => return Ok(()),
        };
        setup_lock.renew_work_directory(&self.store)?;
        let overlay = Overlay {
            directory,
            layers,
            upper: &setup_lock.container.files(),
            work: &setup_lock.container.work(),
            volatile: !setup_lock.id.is_named(),
        };
        overlay.mount(&target)
    }
}
