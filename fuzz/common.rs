//! What several targets share.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{MemfdFlags, memfd_create};
use spank_pyxis::squashfs::Image;

pub fn memory_file(content: &[u8]) -> File {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(content).unwrap();
    file
}

pub fn open_image(file: File) -> Result<Image> {
    Image::open(file, Path::new("fuzz.sqsh"))
}

/// Gives `fill` an empty directory, and checks that it changes nothing beside that. There is a
/// file at `../outside/file` for it to try.
pub fn confined(fill: impl FnOnce(&Path)) {
    let top = tempfile::tempdir().unwrap();
    let [inside, outside, file] =
        ["inside", "outside", "outside/file"].map(|name| top.path().join(name));
    fs::create_dir(&inside).unwrap();
    fs::create_dir(&outside).unwrap();
    fs::write(&file, "untouched").unwrap();
    let state = |path: &Path| {
        let found = path.symlink_metadata().unwrap();
        (
            found.ino(),
            found.mode(),
            found.nlink(),
            found.len(),
            found.modified().unwrap(),
        )
    };
    let states = || [top.path(), &outside, &file].map(state);
    let before = states();
    fill(&inside);
    assert_eq!(states(), before, "something outside the tree has changed");
}
