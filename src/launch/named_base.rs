//! Makes a named container outlive the `.sqsh` that it is based on.
//!
//! A site image or a file of the shared cache gets a hold. Any other file is copied into the store,
//! while the step runs where that is safe, and else before it.

use anyhow::Result;

use super::launcher::Launcher;
use super::locking::LockedContainer;
use super::request::Request;
use crate::messages::{CopyFile, FinishCopy};
use crate::progress::display::Style;
use crate::store::container::{Container, ImageFile, Lower, SetupLock};
use crate::store::location::keeps_open_files;
use crate::store::{Base, CachedFile};

/// Makes the copy that must come before the step, if one must. This needs no lock on the container.
pub fn copy_first(launcher: &Launcher, request: &Request, lower: Lower) -> Result<Lower> {
    match &lower {
        Lower::File(file)
            if !file.is_copy
                && cached(launcher, file).is_none()
                && !may_copy_later(launcher, request, file)? =>
        {
            copy(launcher, request, file)
        }
        _ => Ok(lower),
    }
}

/// Records `lower` as the container's base. Also returns whether the step must copy it before it ends.
pub fn record(
    launcher: &Launcher,
    request: &Request,
    container: &Container,
    lower: Lower,
) -> Result<(Lower, bool)> {
    let write = |base: Base| match container.base().is_ok_and(|recorded| recorded == base) {
        true => Ok(()),
        false => base.write(container.path()),
    };
    let mut lower = copy_first(launcher, request, lower)?;
    if let Some(file) = lower.file().filter(|file| !file.is_copy)
        && let Some(cached) = cached(launcher, file)
    {
        write(Base::Image(cached.id.clone()))?;
        // Users cannot write in a shared cache that has only the site's images.
        match cached.hold_for(container.path()) {
            Ok(()) => return Ok((lower, false)),
            Err(_) => lower = copy(launcher, request, file)?,
        }
    }
    write(lower.base())?;
    let needs_copy = lower.file().is_some_and(|file| !file.is_copy);
    Ok((lower, needs_copy))
}

/// Whether a step that joins a container must wait for its copy too. One that names a file cannot know
/// that another step has made the container, so its user may take its end to mean that the file is free.
pub fn must_await_copy(
    launcher: &Launcher,
    request: &Request,
    setup_lock: &SetupLock,
    file: &ImageFile,
) -> bool {
    setup_lock.id.is_named()
        && !file.is_copy
        && launcher.awaits_copy(request)
        && (setup_lock.container.base()).is_ok_and(|base| base == file.base())
}

/// Keeps the step from ending until the store has a copy of `file`.
pub fn await_copy(
    launcher: &Launcher,
    locked: &LockedContainer,
    file: &ImageFile,
    style: Style,
) -> Result<()> {
    launcher.add_copy(FinishCopy {
        copy: copy_request(launcher, file, style),
        container: locked.setup_lock.id.clone(),
        in_use_lock: locked.in_use_lock.clone(),
    })
}

fn cached(launcher: &Launcher, file: &ImageFile) -> Option<CachedFile> {
    CachedFile::at(&file.path, &launcher.store.settings().store)
}

fn may_copy_later(launcher: &Launcher, request: &Request, file: &ImageFile) -> Result<bool> {
    Ok(launcher.awaits_copy(request)
        && launcher.background()?.enabled
        && keeps_open_files(&file.path))
}

fn copy(launcher: &Launcher, request: &Request, file: &ImageFile) -> Result<Lower> {
    let copy = copy_request(launcher, file, request.progress);
    launcher.program.ask(&copy, launcher.job).map(Lower::File)
}

fn copy_request(launcher: &Launcher, file: &ImageFile, style: Style) -> CopyFile {
    CopyFile {
        store: launcher.store_handle.clone(),
        image: file.clone(),
        style,
    }
}
