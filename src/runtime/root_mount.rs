//! The mounts that a root can be made of, and their flags.
//!
//! No user's path goes into an option string. The options name descriptors and short relative paths.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{CWD, StatVfsMountFlags, XattrFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountAttrFlags, MountFlags, MoveMountFlags};

use super::root::descriptor_path;
use super::user_namespace::Ids;
use crate::mount_table;
use crate::sys::namespace::restrict_mount_tree;

pub struct Overlay<'a> {
    /// The directory that the layers' names start from.
    pub directory: &'a Path,
    /// The top layer comes first.
    pub layers: &'a [PathBuf],
    pub upper: &'a Path,
    pub work: &'a Path,
    /// Whether to skip the sync of the whole disk that an unmount otherwise makes.
    pub volatile: bool,
}

impl Overlay<'_> {
    /// Mounts the overlay, and changes this process's working directory to do so.
    pub fn mount(&self, target: &Path) -> Result<()> {
        let (upper, work) = (File::open(self.upper)?, File::open(self.work)?);
        // Without user xattrs the mount succeeds, and renames and removals in it fail later.
        rustix::fs::fsetxattr(&work, "user.pyxis", b"", XattrFlags::empty())
            .context("the store's file system has no user xattrs")?;
        std::env::set_current_dir(self.directory)?;
        let layers: Vec<_> = self.layers.iter().map(|l| l.to_string_lossy()).collect();
        let options = format!(
            "lowerdir={},upperdir={},workdir={},userxattr{}",
            layers.join(":"),
            descriptor_path(&upper).display(),
            descriptor_path(&work).display(),
            if self.volatile { ",volatile" } else { "" },
        );
        let options = CString::new(options)?;
        mount::mount("pyxis", target, "overlay", MountFlags::empty(), &*options)
            .context("the kernel refuses an overlay on the store's file system")
    }
}

/// Mounts an empty FUSE file system, and returns the descriptor that serves it. The kernel wants
/// the device opened in the user namespace that mounts it.
pub fn mount_fuse(target: &Path) -> Result<OwnedFd> {
    let device = File::options().read(true).write(true).open("/dev/fuse");
    let device = device.context("cannot open /dev/fuse")?;
    let Ids { uid, gid } = Ids::current();
    let fd = device.as_raw_fd();
    let options = CString::new(format!(
        "fd={fd},rootmode=40000,user_id={uid},group_id={gid}"
    ))?;
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    mount::mount("pyxis", target, "fuse", flags, &*options)
        .context("the kernel refuses a FUSE mount")?;
    Ok(device.into())
}

/// Mounts a detached tree.
pub fn attach(tree: BorrowedFd, target: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", CWD, target, flags)?)
}

/// The flags that a bind can add, by the names that three system calls have for them.
const RESTRICTIONS: [(MountFlags, MountAttrFlags, StatVfsMountFlags); 5] = [
    (
        MountFlags::RDONLY,
        MountAttrFlags::MOUNT_ATTR_RDONLY,
        StatVfsMountFlags::RDONLY,
    ),
    (
        MountFlags::NOSUID,
        MountAttrFlags::MOUNT_ATTR_NOSUID,
        StatVfsMountFlags::NOSUID,
    ),
    (
        MountFlags::NODEV,
        MountAttrFlags::MOUNT_ATTR_NODEV,
        StatVfsMountFlags::NODEV,
    ),
    (
        MountFlags::NOEXEC,
        MountAttrFlags::MOUNT_ATTR_NOEXEC,
        StatVfsMountFlags::NOEXEC,
    ),
    (
        MountFlags::NOSYMFOLLOW,
        MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW,
        StatVfsMountFlags::empty(),
    ),
];

/// Adds flags to a bind and the mounts under it. Access-time flags are the host's to set: the
/// kernel locks them in a user namespace.
pub fn restrict(mounted: BorrowedFd, flags: MountFlags) -> io::Result<()> {
    let asked = RESTRICTIONS.iter().filter(|names| flags.contains(names.0));
    let attributes: MountAttrFlags = asked.clone().map(|names| names.1).collect();
    if attributes.is_empty() {
        return Ok(());
    }
    match restrict_mount_tree(mounted, attributes.bits().into()) {
        // Before Linux 5.12 flags are set one mount at a time.
        Err(e) if Errno::from_io_error(&e) == Some(Errno::NOSYS) => {
            let flags = asked.map(|names| names.0).collect();
            remount(&descriptor_path(&mounted), flags, MountFlags::empty())?;
            for below in mounts_under(&std::fs::read_link(descriptor_path(&mounted))?)? {
                match remount(&below, flags, MountFlags::empty()) {
                    Err(e) if is_unreachable(&e) => {}
                    other => other?,
                }
            }
            Ok(())
        }
        other => other,
    }
}

/// Whether a remount has failed because the mount is covered, closed to this user, or has lost its
/// server. The container cannot write to such a mount either.
fn is_unreachable(error: &io::Error) -> bool {
    let covered = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::INVAL];
    let closed = [Errno::ACCESS, Errno::NOTCONN, Errno::STALE];
    Errno::from_io_error(error).is_some_and(|e| covered.contains(&e) || closed.contains(&e))
}

/// Remounts one mount writable or read-only, and leaves the mounts on it as they are.
pub fn set_writable(mounted: BorrowedFd, writable: bool) -> io::Result<()> {
    let (none, read_only) = (MountFlags::empty(), MountFlags::RDONLY);
    match writable {
        true => remount(&descriptor_path(&mounted), none, read_only),
        false => remount(&descriptor_path(&mounted), read_only, none),
    }
}

/// Adds to one mount those of `flags` that a bind can have.
pub(super) fn add_flags(mounted: BorrowedFd, flags: MountFlags) -> io::Result<()> {
    let possible: MountFlags = RESTRICTIONS.iter().map(|names| names.0).collect();
    remount(
        &descriptor_path(&mounted),
        flags & possible,
        MountFlags::empty(),
    )
}

/// Gives a mount's file system more flags, and new options.
pub(super) fn reconfigure(mounted: BorrowedFd, flags: MountFlags, options: &str) -> io::Result<()> {
    let path = descriptor_path(&mounted);
    Ok(mount::mount_remount(
        &path,
        restrictions(&path)? | flags,
        options,
    )?)
}

fn remount(path: &Path, add: MountFlags, remove: MountFlags) -> io::Result<()> {
    let flags = (restrictions(path)? | add) - remove;
    Ok(mount::mount_remount(path, flags | MountFlags::BIND, "")?)
}

/// The flags that a mount has, which a remount must repeat.
fn restrictions(path: &Path) -> io::Result<MountFlags> {
    let present = rustix::fs::statvfs(path)?.f_flag;
    let kept = RESTRICTIONS
        .iter()
        .filter(|names| present.intersects(names.2));
    Ok(kept.map(|names| names.0).collect())
}

pub(crate) fn mounts_under(top: &Path) -> io::Result<Vec<PathBuf>> {
    let mounts = mount_table::read()?;
    let paths = mounts.into_iter().map(|mount| mount.point);
    Ok(paths
        .filter(|path| path.starts_with(top) && path != top)
        .collect())
}
