//! The old file stays whole until the new one is complete.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use rustix::mount::{MountFlags, UnmountFlags};
use spank_pyxis::progress::Progress;
use spank_pyxis::store::{Overwrite, SaveTarget};

use crate::mount::mount;
use crate::random::Random;
use crate::sandbox::{Sandbox, assert_fails, snapshot};

fn text(text: &str) -> impl FnOnce(&File) -> anyhow::Result<()> {
    move |mut file| Ok(file.write_all(text.as_bytes())?)
}

#[test]
fn a_target_that_cannot_be_written_is_refused_at_once() {
    let sandbox = Sandbox::new();
    let (directory, read_only) = (sandbox.directory(), sandbox.directory());
    mount("tmpfs", &read_only, MountFlags::RDONLY, "");
    for (path, expected) in [
        (directory.clone(), "it is a directory"),
        (directory.join("new/"), "it is a directory"),
        (directory.join("missing/image"), "cannot open the directory"),
        (read_only.join("image"), "Read-only file system"),
    ] {
        assert_fails(SaveTarget::open(&path), expected);
    }
    rustix::mount::unmount(&read_only, UnmountFlags::DETACH).unwrap();
}

#[test]
fn a_file_is_replaced_through_a_link_and_keeps_its_mode() {
    let sandbox = Sandbox::new();
    let (file, link) = (sandbox.path(), sandbox.path());
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    symlink(&file, &link).unwrap();
    let target = SaveTarget::open(&link).unwrap();
    assert_fails(
        target.publish(Overwrite::Refuse, text("no")),
        "already exists",
    );
    target.publish(Overwrite::Replace, text("new")).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "new");
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_full_disk_leaves_the_old_file_and_nothing_else() {
    let sandbox = Sandbox::new();
    let (tree, disk) = (sandbox.directory(), sandbox.directory());
    fs::write(tree.join("noise"), Random::new(0).noise(3 << 20)).unwrap();
    mount("tmpfs", &disk, MountFlags::empty(), "size=1m");
    fs::write(disk.join("image"), "old").unwrap();
    let (settings, progress) = (Default::default(), Progress::default());
    let write = |file: &File| snapshot(&[&tree]).write(file, &settings, None, &progress);
    let saved = SaveTarget::open(&disk.join("image"))
        .unwrap()
        .publish(Overwrite::Replace, write);
    assert_fails(saved, "No space left on device");
    assert_eq!(fs::read_to_string(disk.join("image")).unwrap(), "old");
    assert_eq!(fs::read_dir(&disk).unwrap().count(), 1);
    rustix::mount::unmount(&disk, UnmountFlags::DETACH).unwrap();
}
