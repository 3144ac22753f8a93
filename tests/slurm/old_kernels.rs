//! Kernels that lack newer system calls, as RHEL 8's may. A seccomp filter answers for them.

use std::sync::LazyLock;

use testbed::gpus::{DRIVER_VERSION, Distribution, Layout, Tree, elf};
use testbed::{Cluster, ClusterBuilder};

use crate::common::*;

const CALLS: [(&str, libc::c_long); 5] = [
    ("openat2", libc::SYS_openat2),
    ("pidfd_open", libc::SYS_pidfd_open),
    ("close_range", libc::SYS_close_range),
    ("mount_setattr", libc::SYS_mount_setattr),
    ("open_tree", libc::SYS_open_tree),
];
const NO_JOINING: &str = "this kernel lacks the system call open_tree, which came with Linux 5.2";

/// Each of the first nodes lacks one call, and the last lacks them all.
fn missing_on(node: usize) -> &'static [(&'static str, libc::c_long)] {
    CALLS.get(node - 1..node).unwrap_or(&CALLS)
}

/// A cluster in which the calls that `/etc/enosys/NODE` lists fail on that node.
fn with_filters() -> ClusterBuilder {
    let slurmd = "#!/bin/sh\nexec enosys $(cat /etc/enosys/$(hostname)) /usr/sbin/slurmd \"$@\"\n";
    let enosys = elf::compile(include_str!("enosys.c"), &[]);
    Cluster::builder()
        .executable("/usr/local/bin/enosys", enosys)
        .executable("/usr/local/sbin/slurmd", slurmd)
}

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let nodes = CALLS.len() + 1;
    let machine = Tree::new().nvidia_gpus().nvidia_driver(Layout::Ubuntu);
    let mut builder = (machine.install(with_filters().nodes(nodes)))
        .gres("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
        .settings("[store]\nmin_free = '0'\n")
        .node_setup("mkdir -m 777 /srv/data /srv/data/below; mount -t tmpfs below /srv/data/below");
    for node in 1..=nodes {
        let numbers = missing_on(node).iter().map(|call| call.1.to_string());
        let list = Vec::from_iter(numbers).join(",");
        builder = builder.file(&format!("/etc/enosys/node{node}"), list);
    }
    let cluster = start(builder);
    let image = Distribution::Bare.image(&Tree::new());
    cluster.registry().push("library/cuda", &image);
    cluster
});

fn works_or_names_the_call(node: usize) {
    let (user, missing) = (CLUSTER.new_user(), missing_on(node));
    let srun = format!("srun -w node{node}");

    let mounts = "--container-mounts=/srv/data:/rw,/srv/data:/ro:ro";
    let task = "sh -ec 'touch /rw/a /rw/below/a; touch /ro/a /ro/below/a 2>&1 | grep -c Read-only
        echo kept >/file; sleep 600 >/dev/null 2>&1 &'";
    let first = format!("{srun} --container-image=busybox {mounts} --container-save=a.sqsh {task}");
    assert_eq!(user.run(&first).lines(), ["2"]);

    let gpu = "--gres=gpu:1 --container-image=cuda --container-readonly /bin/load libcuda.so.1";
    let loaded = user.run(&format!("{srun} {gpu}")).success();
    assert_eq!(loaded, format!("libcuda {DRIVER_VERSION}"));

    let named = format!("{srun} --container-image=./a.sqsh --container-name=box");
    let owner = hold(&user, &named, "cat /file; echo more >>/file", "");
    let joined = user.run(&format!("{named} cat /file"));
    match missing.iter().any(|call| call.0 == "open_tree") {
        true => assert_eq!(
            joined
                .fails_with(NO_JOINING)
                .stderr
                .matches("pyxis: ")
                .count(),
            1,
            "{joined}"
        ),
        false => assert_eq!(joined.lines(), ["kept", "more"]),
    }
    assert_eq!(owner.wait().lines(), ["kept", "ready"]);
    user.run(&format!("{named} --container-save=b.sqsh true"))
        .success();

    // The command inherits the filter from slurmd.
    let commands = "pyxis create --name copy b.sqsh; pyxis start copy cat /file
        pyxis export --output c.sqsh copy; pyxis remove --force copy
        pyxis start c.sqsh cat /file; pyxis doctor";
    let lines = user.run(&format!("{srun} sh -ec '{commands}'")).lines();
    assert_eq!(lines[..4], ["kept", "more", "kept", "more"]);
    for (name, _) in CALLS {
        let is_named = |line: &String| line.contains(&format!("lacks the system call {name}, "));
        let is_missing = missing.iter().any(|call| call.0 == name);
        assert_eq!(lines.iter().any(is_named), is_missing, "{name}: {lines:#?}");
    }
    CLUSTER.assert_nothing_left_of(&user);
}

#[test]
fn an_optional_mount_that_cannot_be_made_read_only_is_left_out() {
    let refused = format!("{}={}", libc::SYS_mount_setattr, libc::EPERM);
    let cluster = start(with_filters().nodes(1).file("/etc/enosys/node1", refused));
    let alice = cluster.user("alice");
    alice.write("data/file", "");
    // A container with the host's network could not start, as its `/sys` is a read-only bind.
    let srun = format!("{BUSYBOX} --container-unshare=net --container-mounts=./data:/data:ro");
    let output = alice.run(&format!("{srun}+nofail sh -c 'touch /data/new; ls /data'"));
    assert_eq!(alice.run("ls data").lines(), ["file"]);
    assert_eq!(output.lines(), ["new"]);
    output.says("leaving out an optional mount whose flags cannot be set");
    alice
        .run(&format!("{srun} true"))
        .fails_with("on /data: Operation not permitted");
}

macro_rules! tests {
    ($($name:ident: $node:literal),*) => {$(
        #[test]
        fn $name() {
            works_or_names_the_call($node);
        }
    )*};
}

tests! {
    without_openat2: 1,
    without_pidfd_open: 2,
    without_close_range: 3,
    without_mount_setattr: 4,
    without_open_tree: 5,
    without_any_of_them: 6
}
