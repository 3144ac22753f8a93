//! The systems that the machine can run, and their disks.

use std::path::PathBuf;

use crate::check;
use crate::fixtures::{self, DEBIAN_TESTING, SLURM_PACKAGES, mmdebstrap};
use crate::process::script;

const PACKAGES: &str = "systemd-sysv udev dbus kmod initramfs-tools procps netbase mount passwd \
    nfs-kernel-server docker-registry busybox-static squashfs-tools bindfs hwloc-nox";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    /// Debian 13: Slurm 24.11 on Linux 6.12.
    Slurm2411,
    /// Debian testing: Slurm 26.05 on that release's kernel.
    Slurm2605,
    /// Debian 13 on Debian 11's kernel: Slurm 24.11 on Linux 5.10.
    Linux510,
}

impl Platform {
    /// The one that `PYXIS_TEST_VM` names.
    pub fn chosen() -> Self {
        match std::env::var("PYXIS_TEST_VM").as_deref() {
            Ok("24.11") => Self::Slurm2411,
            Ok("26.05") => Self::Slurm2605,
            Ok("linux-5.10") => Self::Linux510,
            other => panic!("PYXIS_TEST_VM must be 24.11, 26.05 or linux-5.10: {other:?}"),
        }
    }

    /// The directory with its kernel, initrd and disk.
    pub(super) fn disk(self) -> PathBuf {
        // Debian testing has no autofs daemon, so systemd is the automounter there.
        let (release, kernel_release, automounter) = match self {
            Self::Slurm2411 => ("trixie", "trixie", "autofs"),
            Self::Slurm2605 => (DEBIAN_TESTING, DEBIAN_TESTING, ""),
            Self::Linux510 => ("trixie", "bullseye", "autofs"),
        };
        fixtures::directory(&format!("vm-{release}-{kernel_release}"), |kept| {
            let root = kept.join("root");
            check(script("mkdir -m 755 \"$1\"").arg(&root));
            check(script(include_str!("before-install.sh")).arg(&root));
            let kernel = format!("linux-image-amd64/{kernel_release}");
            let packages = format!("{PACKAGES} {SLURM_PACKAGES} {kernel} {automounter}");
            let second_source = Some(kernel_release).filter(|source| *source != release);
            check(mmdebstrap(&root, release, &packages).args(second_source));
            check(script(include_str!("make-disk.sh")).arg(kept));
        })
    }
}
