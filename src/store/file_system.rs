//! What kind of file system a path is on.

use std::path::Path;

use rustix::fs;

use crate::mount_table;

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

/// Those of both kinds on which a file that one machine has open outlasts its deletion on another.
const KEEPING_OPEN_FILES: [u32; 6] = [
    0x0bd0_0bd0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x00c3_6400, // CephFS
    0x0116_1970, // GFS2
    0x7461_636f, // OCFS2
];

/// Whether a file at `path` can still be read through an open descriptor, wherever it is deleted.
pub(crate) fn keeps_open_files(path: &Path) -> bool {
    !is_on_network(path) || has_type(path, &KEEPING_OPEN_FILES)
}

pub fn is_on_network(path: &Path) -> bool {
    has_type(path, &[&NETWORK_FILE_SYSTEMS[..], &FORMERLY_LOCAL].concat()) || is_on_9p(path)
}

/// Whether release 0.1.0 knew that the file system is on the network.
pub(super) fn was_always_on_network(path: &Path) -> bool {
    has_type(path, &NETWORK_FILE_SYSTEMS)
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
