//! Small images with this machine's real dynamic loader, C library and `ldconfig`.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Tree, elf, multiarch};
use crate::{Compression, Image, Layer, check, downloads, fixtures};

/// Whose habits an image has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Debian,
    /// The C library is in `/usr/lib64`, where only the image's own cache finds it.
    Rhel,
    /// Like Debian, but with no cache and no `ld.so.conf`.
    Bare,
}

/// Ubuntu's `ldconfig` is a script around this static program.
fn ldconfig_program() -> &'static str {
    let mut candidates = ["/sbin/ldconfig.real", "/sbin/ldconfig"].into_iter();
    candidates.find(|path| Path::new(path).exists()).unwrap()
}

/// Runs `ldconfig` on the tree at `root`.
pub fn ldconfig(root: &Path, arguments: &[&str]) -> String {
    let mut command = Command::new(ldconfig_program());
    // This machine's own would pass over the libraries of an emulated architecture.
    if let Some(emulator) = std::env::var_os("PYXIS_TEST_EMULATOR") {
        let package =
            downloads::debian(&format!("libc-bin-{}", multiarch()), "bookworm", "libc-bin");
        command = Command::new(emulator);
        command.arg(package.join("sbin/ldconfig"));
    }
    check(command.arg("-r").arg(root).args(arguments))
}

impl Distribution {
    pub fn library_directory(self) -> String {
        match self {
            Self::Rhel => "/usr/lib64".to_owned(),
            _ => format!("/usr/lib/{}", multiarch()),
        }
    }

    /// Writes its files and `extra` under `root`. `/bin/load` is [`elf::load_program`], and the
    /// image's own `libown.so.1` is where only its cache finds it.
    pub fn write_to(self, root: &Path, extra: &Tree) {
        let loader = match std::env::consts::ARCH {
            "aarch64" => "/lib/ld-linux-aarch64.so.1",
            _ => "/lib64/ld-linux-x86-64.so.2",
        };
        let libc = fs::read(format!("/lib/{}/libc.so.6", multiarch())).unwrap();
        let lib = self.library_directory();
        let tree = Tree::new()
            .executable(loader, fs::read(loader).unwrap())
            .executable(&format!("{lib}/libc.so.6"), libc)
            .executable("/sbin/ldconfig", fs::read(ldconfig_program()).unwrap())
            .executable("/bin/load", elf::load_program())
            .file("/opt/libown.so.1", elf::library("libown.so.1", "own"))
            .file("/etc/ld.so.conf.d/own.conf", format!("/opt\n{lib}\n"));
        match self {
            Self::Debian => tree.file("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n"),
            Self::Rhel => tree.file("/etc/ld.so.conf", "include ld.so.conf.d/*.conf\n"),
            Self::Bare => tree.without("/etc"),
        }
        .write_to(root);
        extra.write_to(root);
        match self {
            Self::Debian => drop(ldconfig(root, &[])),
            Self::Rhel => drop(ldconfig(root, &["-c", "compat"])),
            Self::Bare => {}
        }
    }

    /// Busybox with the files of [`Distribution::write_to`].
    pub fn image(self, extra: &Tree) -> Image {
        let root = tempfile::tempdir().unwrap();
        self.write_to(root.path(), extra);
        let open = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        fs::set_permissions(&root, open).unwrap();
        fixtures::busybox().layer(Layer::from_directory(root.path(), Compression::Plain))
    }
}
