//! Ready-made images. What is slow to make is kept between runs, in `$PYXIS_FIXTURES`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::blob::copy_and_digest;
use crate::layer::archive;
use crate::process::{SYSTEM_PATH, script};
use crate::{Blob, Compression, Image, Layer, Tar, check};

/// Static busybox with all its programs in `/bin`, and no libc.
pub fn busybox() -> Image {
    static LAYER: LazyLock<Layer> = LazyLock::new(|| busybox_tar().gzip());
    Image::new()
        .layer(LAYER.clone())
        .env(&format!("PATH={SYSTEM_PATH}"))
        .command(&["sh"])
}

/// The files of [`busybox`].
pub fn busybox_tar() -> Tar {
    let tar = Tar::new()
        .directory("bin")
        .executable("bin/busybox", busybox_program())
        .directory("etc")
        .file("etc/os-release", "ID=busybox\n")
        .file("etc/passwd", "root:x:0:0:root:/root:/bin/sh\n")
        .file("etc/group", "root:x:0:\n")
        .directory_with_mode("root", 0o700)
        .directory_with_mode("tmp", 0o1777);
    check(Command::new("/bin/busybox").arg("--list"))
        .lines()
        .filter(|name| *name != "busybox")
        .fold(tar, |tar, name| {
            tar.symlink(&format!("bin/{name}"), "busybox")
        })
}

/// A static program that acts as the busybox command that it is named after.
pub fn busybox_program() -> Vec<u8> {
    fs::read("/bin/busybox").expect("busybox-static is installed")
}

/// Debian 12 with python3, and an apt repository of its own that holds the package `greeter`.
pub fn debian() -> Image {
    let system = layer("debian-12-python", |root| {
        debootstrap(root, "bookworm", "python3")
    });
    let repository = layer("apt-repository", |root| {
        check(script(include_str!("scripts/apt-repository.sh")).arg(root));
    });
    Image::new()
        .layer(system)
        .layer(repository)
        .env(&format!("PATH={SYSTEM_PATH}"))
        .command(&["bash"])
}

/// Installs a Debian release in `root`, with `packages` (joined by commas) added.
pub fn debootstrap(root: &Path, release: &str, packages: &str) {
    check(
        script(include_str!("scripts/debian.sh"))
            .arg(root)
            .args([release, packages]),
    );
}

/// A gzip layer of the tree that `fill` makes, kept under `name`.
pub fn layer(name: &str, fill: impl FnOnce(&Path)) -> Layer {
    let kept = directory(name, |kept| {
        let root = kept.join("root");
        fs::create_dir(&root).unwrap();
        fill(&root);
        let diff_id = archive(
            &root,
            Compression::Gzip,
            File::create(kept.join("blob")).unwrap(),
        );
        let digest = copy_and_digest(File::open(kept.join("blob")).unwrap(), io::sink());
        fs::write(kept.join("diff-id"), diff_id).unwrap();
        fs::write(kept.join("digest"), digest).unwrap();
        fs::remove_dir_all(root).unwrap();
    });
    let text = |name| fs::read_to_string(kept.join(name)).unwrap();
    Layer {
        blob: Blob::in_file(kept.join("blob"), text("digest")),
        diff_id: text("diff-id"),
        compression: Compression::Gzip,
    }
}

/// The directory kept under `name`. `fill` runs once, however many processes ask at a time.
///
/// Change the name when the recipe changes.
pub fn directory(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let fixtures = std::env::var_os("PYXIS_FIXTURES").map_or_else(
        || crate::cluster::build_directory().with_file_name("fixtures"),
        PathBuf::from,
    );
    fs::create_dir_all(&fixtures).unwrap();
    let lock = File::create(fixtures.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let kept = fixtures.join(name);
    if !kept.exists() {
        let partial = fixtures.join(format!("{name}.partial"));
        let _ = fs::remove_dir_all(&partial);
        fs::create_dir(&partial).unwrap();
        fill(&partial);
        fs::rename(partial, &kept).unwrap();
    }
    kept
}
