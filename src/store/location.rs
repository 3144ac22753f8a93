//! Where a user's store is.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{self, Gid, Mode, Uid};

use crate::config::site::Site;
use crate::environment::Environment;
use crate::sys::process::Credentials;

const ENROOT_DATA: &str = "ENROOT_DATA_PATH";

/// The `f_type` of NFS, Lustre, GPFS, BeeGFS, CephFS, PanFS, WekaFS and two kinds of SMB.
const NETWORK_FILE_SYSTEMS: [u32; 9] = [
    0x6969,
    0x0bd0_0bd0,
    0x4750_4653,
    0x1983_0326,
    0x00c3_6400,
    0xaad7_aaea,
    0x1803_1977,
    0xff53_4d42,
    0xfe53_4d42,
];

/// The calling user's store for jobs on this machine.
pub fn for_jobs(site: &Site, environment: &Environment) -> Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let of_enroot = match site.settings.store.path {
        Some(_) => None,
        None => site.enroot.path(ENROOT_DATA, environment)?,
    };
    // The dot keeps it out of `enroot list`.
    Ok(for_this_machine(match of_enroot {
        Some(data) => data.join(format!(".pyxis-{uid}")),
        None => site.settings.store.user_directory(uid),
    }))
}

/// The store for jobs, or one in the user's home on a machine where no job has made that.
pub fn for_commands(site: &Site, environment: &Environment) -> Result<PathBuf> {
    if let Some(chosen) = environment.get("PYXIS_STORE").filter(|p| !p.is_empty()) {
        return Ok(chosen.into());
    }
    let usual = for_jobs(site, environment)?;
    if fs::access(nearest_existing(&usual), fs::Access::WRITE_OK).is_ok() {
        return Ok(usual);
    }
    let data = environment.path("XDG_DATA_HOME").map(Path::to_owned);
    let data = data.or_else(|| Some(environment.path("HOME")?.join(".local/share")));
    Ok(data.map_or(usual, |data| for_this_machine(data.join("pyxis"))))
}

/// Locks and sockets do not reach across machines, so each has a store of its own.
pub(super) fn for_this_machine(directory: PathBuf) -> PathBuf {
    match is_on_network(nearest_existing(&directory)) {
        true => directory.join(&*rustix::system::uname().nodename().to_string_lossy()),
        false => directory,
    }
}

pub fn is_on_network(path: &Path) -> bool {
    fs::statfs(path).is_ok_and(|found| NETWORK_FILE_SYSTEMS.contains(&(found.f_type as u32)))
}

pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|path| path.exists()).unwrap_or(path)
}

/// Has root make the directory of a user's store, where the user could not.
pub fn provide(site: &Site, user: &Credentials) -> Result<()> {
    if site.settings.store.path.is_none() && site.enroot.values().contains(ENROOT_DATA) {
        return Ok(());
    }
    provide_directory(site.settings.store.root(), user).map(drop)
}

/// Has root make `parent/UID` for a user alone.
pub fn provide_directory(parent: &Path, user: &Credentials) -> Result<PathBuf> {
    let path = parent.join(user.uid.to_string());
    let provide = || -> std::io::Result<()> {
        if std::fs::symlink_metadata(&path).is_ok_and(|found| found.uid() == user.uid) {
            return Ok(());
        }
        make_open_to_all(parent)?;
        let above = std::fs::metadata(parent)?;
        // Where users can write, they could have put anything under that name.
        if above.uid() != 0 || above.mode() & 0o022 != 0 {
            return Ok(());
        }
        DirBuilder::new()
            .mode(0o700)
            .recursive(true)
            .create(&path)?;
        let (owner, group) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        let flags = fs::AtFlags::SYMLINK_NOFOLLOW;
        Ok(fs::chownat(
            fs::CWD,
            &path,
            Some(owner),
            Some(group),
            flags,
        )?)
    };
    provide().with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// Makes the missing directories of `path` with mode 755, whatever the umask.
pub(super) fn make_open_to_all(path: &Path) -> std::io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|path| !path.exists()).collect();
    for directory in missing.into_iter().rev() {
        DirBuilder::new()
            .mode(0o755)
            .recursive(true)
            .create(directory)?;
        fs::chmod(directory, Mode::from_raw_mode(0o755))?;
    }
    Ok(())
}
