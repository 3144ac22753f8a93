//! A test's own mount namespace and files, and the ways to make and unpack an image.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountPropagationFlags, mount_change};
use spank_pyxis::config::save::SaveSettings;
use spank_pyxis::progress::Progress;
use spank_pyxis::squashfs::{self, Image};
use spank_pyxis::store::{Layer, Snapshot};
use tempfile::TempDir;
use testbed::check;

use crate::listing::Listing;
use crate::random::Random;

pub struct Sandbox {
    root: TempDir,
    names: Cell<u32>,
}

impl Sandbox {
    /// Moves the calling thread into a private mount namespace.
    pub fn new() -> Self {
        unshare(CloneFlags::CLONE_NEWNS).expect("these tests need root");
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount_change("/", private).unwrap();
        Self {
            // `/tmp` may be a tmpfs without extended attributes.
            root: TempDir::with_prefix_in("squashfs-test-", "/var/tmp").unwrap(),
            names: Cell::new(0),
        }
    }

    /// A path in the sandbox that is not in use.
    pub fn path(&self) -> PathBuf {
        self.names.set(self.names.get() + 1);
        self.root.path().join(self.names.get().to_string())
    }

    pub fn directory(&self) -> PathBuf {
        let path = self.path();
        fs::create_dir(&path).unwrap();
        path
    }

    pub fn tree(&self, random: &mut Random, entries: usize) -> PathBuf {
        let tree = self.directory();
        random.fill(&tree, entries);
        tree
    }

    pub fn mksquashfs(&self, tree: &Path, options: &str) -> PathBuf {
        let (image, mut command) = (self.path(), Command::new("mksquashfs"));
        command
            .arg(tree)
            .arg(&image)
            .args(["-all-root", "-mem", "64M"]);
        check(command.args(options.split_whitespace()));
        image
    }

    pub fn unsquashfs(&self, image: &Path) -> PathBuf {
        let tree = self.path();
        check(Command::new("unsquashfs").arg("-d").arg(&tree).arg(image));
        tree
    }

    pub fn unpack(&self, image: &Path) -> Result<PathBuf> {
        let tree = self.directory();
        squashfs::unpack(&open(image)?, &tree, &Progress::default())?;
        Ok(tree)
    }

    /// `settings` is the `[save]` table.
    pub fn save(&self, snapshot: &Snapshot, settings: &str, epoch: Option<i64>) -> Result<PathBuf> {
        let (image, progress) = (self.path(), Progress::default());
        let settings: SaveSettings = toml::from_str(settings)?;
        snapshot.write(&File::create_new(&image)?, &settings, epoch, &progress)?;
        assert_eq!(progress.done(), progress.total());
        Ok(image)
    }

    /// Checks what our server and our unpacker make of an image.
    #[track_caller]
    pub fn assert_we_read(&self, image: &Path, expected: &Listing) {
        let usable = expected.clone().usable();
        Listing::of(&self.serve(image).path).assert_is(&usable, "our server's mount");
        let unpacked = Listing::of(&self.unpack(image).unwrap());
        unpacked.assert_is(&usable.without_devices(), "the unpacked tree");
    }

    /// Checks what the kernel, `unsquashfs` and we make of an image.
    #[track_caller]
    pub fn assert_all_read(&self, image: &Path, expected: &Listing) {
        Listing::of(&self.kernel_mount(image).path).assert_is(expected, "the kernel's mount");
        Listing::of(&self.unsquashfs(image)).assert_is(expected, "unsquashfs's tree");
        self.assert_we_read(image, expected);
    }
}

pub fn open(image: &Path) -> Result<Image> {
    Image::open(squashfs::open_file(image)?.0, image)
}

/// A snapshot of directories and image files, the bottom one first.
pub fn snapshot(layers: &[&Path]) -> Snapshot {
    let layer = |path: &&Path| match path.is_dir() {
        true => Layer::Directory(path.to_path_buf()),
        false => Layer::Image(open(path).unwrap()),
    };
    Snapshot::of(layers.iter().map(layer).collect())
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, text: &str) {
    let message = format!("{:#}", result.err().expect("it succeeded"));
    assert!(message.contains(text), "no {text:?} in {message:?}");
}
