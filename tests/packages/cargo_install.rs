//! `cargo install --git`.

use std::process::Command;

use testbed::{Cluster, Plugin, check, fixtures};

use crate::make::{run_in, scratch};

#[test]
#[ignore = "builds the last commit afresh: `make test-heavy`"]
fn heavy_cargo_install_gives_a_pyxis_that_starts_containers() {
    let out = scratch();
    let commit = "git clone -q \"$CHECKOUT\" repository; git -C repository checkout -qB installed";
    run_in(out.path(), commit);
    // As on a laptop, which lacks Slurm's headers.
    let hide_headers = "mount -t tmpfs empty /usr/include/slurm && exec \"$0\" \"$@\"";
    let mut install = Command::new("unshare");
    install.args(["--mount", "sh", "-c", hide_headers, env!("CARGO")]);
    install.args(["install", "--locked", "--debug", "--root", ".", "--git"]);
    install.arg(format!("file://{}/repository", out.path().display()));
    install.arg(env!("CARGO_PKG_NAME"));
    check(
        install
            .current_dir(out.path())
            .env_remove("CARGO_TARGET_DIR"),
    );

    let program = std::fs::read(out.path().join("bin/pyxis")).unwrap();
    let builder = Cluster::builder().nodes(1).plugin(Plugin::Absent);
    let cluster = builder.executable("/usr/local/bin/pyxis", program).start();
    cluster
        .registry()
        .push("library/busybox", &fixtures::busybox());
    let start = "pyxis import docker://busybox >&2; pyxis start busybox.sqsh cat /etc/os-release";
    assert_eq!(cluster.user("alice").run(start).success(), "ID=busybox");
}
