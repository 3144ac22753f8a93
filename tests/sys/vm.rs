//! Containers on an emulated aarch64 machine. qemu-user has no seccomp, and cannot start the
//! helpers, so this takes a real kernel. Its pages are larger than 4 KiB, as a GH200's are.

use std::fs;
use std::path::Path;
use std::process::Command;

use testbed::gpus::{ACCEPTANCE_SCRIPT, DriverFault, Layout, Tree};
use testbed::{check, downloads, fixtures};

const KERNEL: &str = "?reverse-depends(?exact-name(linux-image-arm64-16k))";
/// Takes the unpacked kernel, the system and QEMU's root as its arguments, and runs in the directory
/// above `root`, in a mount namespace of its own.
const BOOT: &str = "set -e
    cp -a \"$2/usr\" root
    mkdir root/modules
    for module in $(find \"$1\" -name overlay.ko.xz -o -name fuse.ko.xz); do
        xz -dc $module >root/modules/$(basename $module .xz)
    done
    (cd root; find . | cpio --quiet -o -H newc) >initrd
    cp \"$1\"/boot/vmlinuz-* kernel
    mount --rbind /dev \"$3/dev\"
    mount --bind . \"$3/mnt\"
    timeout 900 chroot \"$3\" qemu-system-aarch64 -machine virt -cpu neoverse-n1 -m 2048 -nic none \
        -nographic -no-reboot -kernel /mnt/kernel -initrd /mnt/initrd -append 'quiet panic=-1' </dev/null";

fn write_root(root: &Path) {
    let read = |path: &Path| fs::read(path).unwrap();
    Tree::new()
        .nvidia_driver(Layout::Ubuntu)
        .nvidia_model(Layout::Ubuntu, DriverFault::None)
        .link("/bin", "usr/bin")
        .link("/lib", "usr/lib")
        .executable("/init", include_str!("init.sh"))
        .executable("/usr/local/bin/accept", ACCEPTANCE_SCRIPT)
        .executable(
            "/usr/local/bin/pyxis",
            read(env!("CARGO_BIN_EXE_pyxis").as_ref()),
        )
        .executable(
            "/usr/local/bin/sys-tests",
            read(&std::env::current_exe().unwrap()),
        )
        .write_to(root);
    Tree::new().nvidia_gpus().write_to(&root.join("gpus"));
}

#[test]
#[ignore = "needs the cross build: `make test-aarch64` runs it"]
fn containers_run_on_an_aarch64_kernel() {
    assert_eq!(std::env::consts::ARCH, "aarch64");
    let kernel = downloads::debian("arm64-kernel-16k", "trixie", KERNEL);
    let system = downloads::debian("arm64-busybox", "trixie", "busybox libc6 libgcc-s1");
    let directory = tempfile::tempdir().unwrap();
    write_root(&directory.path().join("root"));
    let mut boot = Command::new("unshare");
    boot.args(["--mount", "sh", "-c", BOOT, "boot"]);
    boot.args([kernel, system, fixtures::qemu_root("qemu-system-arm")]);
    let console = check(boot.current_dir(&directory));
    println!("{console}");
    let results = console.lines().filter_map(|line| line.strip_prefix("= "));
    assert_eq!(
        Vec::from_iter(results.map(str::trim_end)),
        [
            "aarch64, pages of 16 kB",
            "the stub works",
            "ids change",
            "1 overlay, the same bytes",
            "the acceptance run passes",
        ]
    );
}
