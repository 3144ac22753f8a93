//! Ready-made images. What is slow to make is kept between runs, in `$PYXIS_FIXTURES`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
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
    let system = kept_layer(&debian_system());
    let repository = layer("apt-repository", |root| {
        check(script(include_str!("scripts/apt-repository.sh")).arg(root));
    });
    Image::new()
        .layer(system)
        .layer(repository)
        .env(&format!("PATH={SYSTEM_PATH}"))
        .command(&["bash"])
}

/// Debian 12 with Open MPI, mpi4py and Slurm's PMI2 client library.
pub fn open_mpi() -> Image {
    let system = layer("debian-12-open-mpi", |root| {
        unpack_debian_system(root);
        install(root, "python3-mpi4py libpmi2-0");
    });
    Image::new()
        .layer(system)
        .env(&format!("PATH={SYSTEM_PATH}"))
}

/// Debian 12 with the servers and clients of OpenSSH, PostgreSQL and rsync.
pub fn servers() -> Image {
    let system = layer("debian-12-servers-rsync", |root| {
        unpack_debian_system(root);
        install(root, "openssh-server openssh-client postgresql rsync");
    });
    Image::new()
        .layer(system)
        .env(&format!("PATH={SYSTEM_PATH}"))
}

/// Debian 12, python3 and `pip install torch` in five gzip layers. It takes minutes to make.
///
/// Like NVIDIA's images, it sets `PYTORCH_VERSION`.
pub fn pytorch() -> Image {
    const VERSION: &str = "2.16.0";
    const PARTS: [&str; 4] = ["1", "2", "3", "4"];
    let system = debian_system();
    let kept = directory(&format!("pytorch-{VERSION}-compiled"), |kept| {
        let trees = kept.join("trees");
        fs::create_dir(&trees).unwrap();
        check(
            script(include_str!("scripts/pytorch.sh"))
                .env("TMPDIR", &trees)
                .arg(&trees)
                .arg(system.join("blob"))
                .arg(format!("torch=={VERSION}")),
        );
        std::thread::scope(|scope| {
            for part in PARTS {
                let tree = trees.join(part);
                scope.spawn(move || keep_layer(&tree, &kept.join(part)));
            }
        });
        fs::remove_dir_all(trees).unwrap();
    });
    let image = Image::new().layer(kept_layer(&system));
    PARTS
        .iter()
        .fold(image, |image, part| {
            image.layer(kept_layer(&kept.join(part)))
        })
        .env(&format!("PATH={SYSTEM_PATH}"))
        .env(&format!("PYTORCH_VERSION={VERSION}"))
        .command(&["bash"])
}

/// A package from PyPI and all that it needs, for the Python of [`debian`]. Its programs are in `/usr/local/bin`.
pub fn python_package(name: &str, version: &str) -> Layer {
    layer(&format!("{name}-{version}-installed"), |root| {
        let packages = root.join("usr/local/lib/python3.11/dist-packages");
        let mut pip = Command::new("/usr/bin/python3");
        pip.args("-m pip install --quiet --no-cache-dir --target".split(' '));
        check(pip.arg(&packages).arg(format!("{name}=={version}")));
        // Not every package has programs or data.
        for part in ["bin", "etc", "share"] {
            let _ = fs::rename(packages.join(part), root.join("usr/local").join(part));
        }
    })
}

fn debian_system() -> PathBuf {
    layer_directory("debian-12-python", |root| {
        debootstrap(root, "bookworm", "python3")
    })
}

fn unpack_debian_system(root: &Path) {
    let unpack = r#"tar -xzf "$1" --numeric-owner -C "$2""#;
    check(script(unpack).arg(debian_system().join("blob")).arg(root));
}

fn install(root: &Path, packages: &str) {
    let mut install = script(include_str!("scripts/install.sh"));
    check(install.arg(root).args(packages.split_whitespace()));
}

/// A clean Debian 12 with its Slurm, 22.05, for [`ClusterBuilder::root`](crate::ClusterBuilder::root).
pub fn debian_12_root() -> PathBuf {
    root("debian-12-slurm", |root| {
        unpack_debian_system(root);
        install(root, SLURM_PACKAGES);
    })
}

/// Debian 13 with its Slurm, 24.11, and the programs that tests run on a host.
pub fn debian_13_root() -> PathBuf {
    root("debian-13-slurm-ssh-and-tools", |root| {
        debootstrap(root, "trixie", "python3");
        install(root, &format!("{SLURM_PACKAGES} {HOST_TOOLS}"));
    })
}

/// The same from Debian testing, with Slurm 26.05.
pub fn debian_testing_root() -> PathBuf {
    root("debian-testing-slurm-ssh-and-tools", |root| {
        let packages =
            format!("bsdutils mount netbase passwd python3 {SLURM_PACKAGES} {HOST_TOOLS}");
        check(&mut mmdebstrap(root, DEBIAN_TESTING, &packages));
    })
}

/// A root with one of Debian 13's QEMU packages. Installed on the machine, it could displace another QEMU.
pub fn qemu_root(package: &str) -> PathBuf {
    root(&format!("debian-13-{package}"), |root| {
        check(&mut mmdebstrap(root, "trixie", package));
    })
}

pub(crate) const DEBIAN_TESTING: &str = "forky";
pub(crate) const SLURM_PACKAGES: &str = "munge slurm-client slurmctld slurmd";
const HOST_TOOLS: &str = "apparmor bindfs binutils busybox-static curl iproute2 libpmix-dev openssh-client \
    procps rsync skopeo squashfs-tools squashfuse";

/// The command that installs `packages` in a new `root`. Unlike debootstrap it can make releases
/// that are newer than itself. Arguments that are added name further releases to take packages from.
pub(crate) fn mmdebstrap(root: &Path, release: &str, packages: &str) -> Command {
    let mut command = script(include_str!("scripts/mmdebstrap.sh"));
    command.arg(root).args([packages, release]);
    command
}

fn root(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    directory(name, |root| {
        fs::set_permissions(root, PermissionsExt::from_mode(0o755)).unwrap();
        fill(root);
    })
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
    kept_layer(&layer_directory(name, fill))
}

fn layer_directory(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    directory(name, |kept| {
        let root = kept.join("root");
        fs::create_dir(&root).unwrap();
        fill(&root);
        keep_layer(&root, kept);
    })
}

/// Turns the tree at `root` into the files that [`kept_layer`] reads.
fn keep_layer(root: &Path, kept: &Path) {
    fs::create_dir_all(kept).unwrap();
    let blob = kept.join("blob");
    let diff_id = archive(root, Compression::Gzip, File::create(&blob).unwrap());
    let digest = copy_and_digest(File::open(blob).unwrap(), io::sink());
    fs::write(kept.join("diff-id"), diff_id).unwrap();
    fs::write(kept.join("digest"), digest).unwrap();
    fs::remove_dir_all(root).unwrap();
}

fn kept_layer(kept: &Path) -> Layer {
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
