//! Where a user's store is.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use pyxis_base::site::ENROOT_DATA_PATH;
use rustix::fs;

use super::layout::FORMAT_MARKER;
use super::own_directory::own_directory;
use crate::config::site::Site;
use crate::config::store::StoreSettings;
#[allow(deprecated)]
pub use crate::deprecated::root::{provide, provide_directory};
use crate::environment::Environment;
use crate::mount_table;
use crate::sys::host_name;

/// Starts the name of a store in Enroot's data directory. The dot keeps it out of `enroot list`.
const IN_ENROOTS: &str = ".pyxis-";

/// The `f_type` of the usual file systems that several machines mount.
const NETWORK_FILE_SYSTEMS: [u32; 9] = [
    0x6969,      // NFS
    0x0bd0_0bd0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x00c3_6400, // CephFS
    0xaad7_aaea, // PanFS
    0x1803_1977, // WekaFS
    0xff53_4d42, // CIFS
    0xfe53_4d42, // SMB2
];

/// The same for those that release 0.1.0 took for local ones, as it did 9p.
const FORMERLY_LOCAL: [u32; 8] = [
    0x6573_5546, // FUSE, and so virtiofs, GlusterFS, DAOS and JuiceFS
    0x2003_0528, // OrangeFS
    0x0116_1970, // GFS2
    0x7461_636f, // OCFS2
    0x5346_414f, // OpenAFS
    0x6b41_4653, // kAFS
    0x7375_7245, // Coda
    0x786f_4256, // VirtualBox's shared folders
];

/// The calling user's store for jobs on this machine.
pub fn for_jobs(site: &Site, environment: &Environment) -> Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let of_enroot = match site.settings.store.path {
        Some(_) => None,
        None => site.enroot.path(ENROOT_DATA_PATH, environment)?,
    };
    Ok(for_this_machine(match of_enroot {
        Some(data) => data.join(format!("{IN_ENROOTS}{uid}")),
        None => of_user(&site.settings.store, uid),
    }))
}

/// A user's directory among those of all users.
pub(super) fn of_user(settings: &StoreSettings, uid: u32) -> PathBuf {
    own_directory(settings.root(), &uid.to_string(), uid)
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
    let nearest = nearest_existing(&directory);
    if !is_on_network(nearest) {
        return directory;
    }
    let own = directory.join(host_name());
    let is_from_first_release =
        !has_type(nearest, &NETWORK_FILE_SYSTEMS) && is_store(&directory) && !is_store(&own);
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

/// Whether the store at `directory` is one that other machines may use at the same time.
pub(crate) fn is_shared_between_machines(directory: &Path) -> bool {
    is_store(directory) && is_on_network(directory) && !directory.ends_with(host_name())
}

pub fn is_on_network(path: &Path) -> bool {
    has_type(path, &[&NETWORK_FILE_SYSTEMS[..], &FORMERLY_LOCAL].concat()) || is_on_9p(path)
}

fn has_type(path: &Path, types: &[u32]) -> bool {
    fs::statfs(path).is_ok_and(|found| types.contains(&(found.f_type as u32)))
}

/// 9p passes on the `f_type` of its server's disk, so only the mount table tells.
fn is_on_9p(path: &Path) -> bool {
    let is_9p = |device| {
        let mounts = mount_table::read().unwrap_or_default();
        mounts
            .iter()
            .any(|mount| mount.device == device && mount.kind == "9p")
    };
    // A disk's file system has a major number.
    fs::stat(path).is_ok_and(|found| fs::major(found.st_dev) == 0 && is_9p(found.st_dev))
}

/// Whether filling the disk of one path fills that of the other.
pub(crate) fn share_a_disk(one: &Path, other: &Path) -> bool {
    // A Btrfs subvolume, or an overlay, has a device number of its own.
    let describe = |path| {
        let path = nearest_existing(path);
        let (device, disk) = (fs::stat(path).ok()?.st_dev, fs::statvfs(path).ok()?);
        Some((device, (disk.f_blocks, disk.f_bfree, disk.f_files)))
    };
    (describe(one).zip(describe(other)))
        .is_some_and(|(one, other)| one.0 == other.0 || one.1 == other.1)
}

pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|path| path.exists()).unwrap_or(path)
}

/// The directory in which root makes the users' stores, unless enroot.conf says where they are.
pub(crate) fn of_all_users(site: &Site) -> Option<&Path> {
    let is_enroots =
        site.settings.store.path.is_none() && site.enroot.values().contains(ENROOT_DATA_PATH);
    (!is_enroots).then(|| site.settings.store.root())
}
