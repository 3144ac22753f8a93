//! Where the store with a user's containers is.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use pyxis_base::site::ENROOT_DATA_PATH;
use rustix::fs::{Access, access};

use super::file_system::was_always_on_network;
pub use super::file_system::{is_on_network, nearest_existing};
pub(crate) use super::file_system::{keeps_open_files, share_a_disk};
use super::layout::FORMAT_MARKER;
use super::own_directory::own_directory;
use crate::config::site::Site;
use crate::config::store::StoreSettings;
#[allow(deprecated)]
pub use crate::deprecated::root::{provide, provide_directory};
use crate::environment::Environment;
use crate::sys::host_name;

/// Starts the name of a store in one of Enroot's directories. The dot keeps it out of `enroot list`.
const IN_ENROOTS: &str = ".pyxis-";
/// Root's files have this owner in a user namespace, and under root_squash.
const NOBODY: u32 = 65534;

/// The calling user's store for jobs on this machine.
pub fn for_jobs(site: &Site, environment: &Environment) -> Result<PathBuf> {
    let usual = || for_this_machine(of_user(&site.settings.store, own_uid()));
    if site.settings.store.path.is_some() {
        return Ok(usual());
    }
    let data = site.enroot.path(ENROOT_DATA_PATH, environment)?;
    let store = data.as_deref().map(in_enroot_directory);
    let of_first_release = || {
        let data = (site.enroot).path_in_first_release(ENROOT_DATA_PATH, environment)?;
        Some(in_enroot_directory(&data)).filter(|store| is_own_store(store))
    };
    Ok((store.clone().filter(|store| is_own_store(store)))
        .or_else(of_first_release)
        .or_else(|| store.filter(|store| obstacle(store).is_none()))
        .unwrap_or_else(usual))
}

/// The store that the caller's variables choose, else the one for jobs, or one in the user's home on a
/// machine where no job has made that.
pub fn for_commands(site: &Site, environment: &Environment) -> Result<PathBuf> {
    if let Some(chosen) = chosen_store(environment) {
        return Ok(chosen.into());
    } else if let Some(data) = exported_path(site, ENROOT_DATA_PATH, environment)? {
        return Ok(in_enroot_directory(&data));
    }
    let usual = for_jobs(site, environment)?;
    if access(nearest_existing(&usual), Access::WRITE_OK).is_ok() {
        return Ok(usual);
    }
    Ok(in_home(environment).map_or(usual, for_this_machine))
}

pub(super) fn chosen_store(environment: &Environment) -> Option<&OsStr> {
    (environment.get("PYXIS_STORE")).filter(|path| !path.is_empty())
}

/// The caller's own value of one of Enroot's paths. A hook's variables have the site's values, or
/// Enroot's defaults, and those move nothing.
pub(super) fn exported_path(
    site: &Site,
    name: &str,
    environment: &Environment,
) -> Result<Option<PathBuf>> {
    let Some(path) = site.enroot.exported(environment).remove(name) else {
        return Ok(None);
    };
    let mut others = environment.clone();
    others.remove(name);
    let (path, otherwise) = (std::path::absolute(path)?, site.enroot.in_force(&others)?);
    Ok(Some(path).filter(|path| otherwise.path(name) != Some(path)))
}

pub(super) fn in_home(environment: &Environment) -> Option<PathBuf> {
    let data = environment.path("XDG_DATA_HOME").map(Path::to_owned);
    let data = data.or_else(|| Some(environment.path("HOME")?.join(".local/share")));
    Some(data?.join("pyxis"))
}

/// A user's directory among those of all users.
pub(super) fn of_user(settings: &StoreSettings, uid: u32) -> PathBuf {
    own_directory(settings.root(), &uid.to_string(), uid)
}

/// The caller's store in a directory that enroot.conf names, which other users may share.
pub(crate) fn in_enroot_directory(directory: &Path) -> PathBuf {
    let name = format!("{IN_ENROOTS}{}", own_uid());
    for_this_machine(own_directory(directory, &name, own_uid()))
}

/// Why a user cannot keep files at a path.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    /// Whoever has made a directory in a place like /tmp could replace or delete all that is below it.
    #[error("{} belongs to uid {}", .0.display(), .1)]
    Taken(PathBuf, u32),
    #[error("uid {} cannot write in {}", own_uid(), .0.display())]
    Closed(PathBuf),
}

pub(super) fn obstacle(path: &Path) -> Option<Obstacle> {
    let nearest = nearest_existing(path);
    let is_like_tmp = |path: &Path| {
        path.metadata()
            .is_ok_and(|found| found.mode() & 0o1002 == 0o1002)
    };
    let taken = |directory: &Path| {
        let owner = directory.symlink_metadata().ok()?.uid();
        (![0, NOBODY, own_uid()].contains(&owner) && is_like_tmp(directory.parent()?))
            .then(|| Obstacle::Taken(directory.into(), owner))
    };
    nearest.ancestors().find_map(taken).or_else(|| {
        let is_closed = access(nearest, Access::WRITE_OK | Access::EXEC_OK).is_err();
        is_closed.then(|| Obstacle::Closed(nearest.into()))
    })
}

/// Locks and sockets do not reach across machines, so each has a store of its own.
pub(super) fn for_this_machine(directory: PathBuf) -> PathBuf {
    let nearest = nearest_existing(&directory);
    if !is_on_network(nearest) {
        return directory;
    }
    let own = directory.join(host_name());
    let is_from_first_release =
        !was_always_on_network(nearest) && is_store(&directory) && !is_store(&own);
    if is_from_first_release {
        directory
    } else {
        own
    }
}

/// Whether a store is in Enroot's data directory or in a temporary one, which sites' epilogs delete.
pub(crate) fn may_go_with_job(store: &Path) -> bool {
    let is_enroots = |name: &OsStr| name.as_encoded_bytes().starts_with(IN_ENROOTS.as_bytes());
    store.iter().any(is_enroots)
        || ["/tmp", "/dev/shm"]
            .iter()
            .any(|top| store.starts_with(top))
}

pub(crate) fn is_store(directory: &Path) -> bool {
    directory.join(FORMAT_MARKER).is_symlink()
}

pub(super) fn is_own_store(directory: &Path) -> bool {
    let marker = directory.join(FORMAT_MARKER).symlink_metadata();
    marker.is_ok_and(|found| found.is_symlink() && found.uid() == own_uid())
}

/// Whether the store at `directory` is one that other machines may use at the same time.
pub(crate) fn is_shared_between_machines(directory: &Path) -> bool {
    is_store(directory) && is_on_network(directory) && !directory.ends_with(host_name())
}

/// The directory in which root makes the users' stores, unless enroot.conf says where they are.
pub(crate) fn of_all_users(site: &Site) -> Option<&Path> {
    let is_enroots =
        site.settings.store.path.is_none() && site.enroot.values().contains(ENROOT_DATA_PATH);
    (!is_enroots).then(|| site.settings.store.root())
}

/// Root's own data path says nothing of the users'. This gives the directory above all of theirs, for
/// which nothing is evaluated.
pub(crate) fn in_place_of_roots<'a>(site: &'a Site, environment: &Environment) -> Option<&'a Path> {
    if own_uid() != 0 || of_all_users(site).is_some() || chosen_store(environment).is_some() {
        return None;
    }
    let common = site.enroot.common_directory(ENROOT_DATA_PATH);
    let usable = common.filter(|common| obstacle(common).is_none());
    Some(usable.unwrap_or(site.settings.store.root()))
}

pub(super) fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}
