//! A container that fills the disk of slurmd's spool is stopped, and the node stays in service.

use testbed::{Cluster, Tar};

use crate::common::*;

/// A node whose store is on a small disk, with or without the spool.
fn cluster_with_small_disk(has_spool: bool) -> Cluster {
    let mut setup =
        "mount --mkdir -t tmpfs -o size=200M,nr_inodes=5000,mode=755 disk /var/lib/pyxis"
            .to_owned();
    if has_spool {
        setup += "; mkdir /var/lib/pyxis/spool; mount --mkdir --bind /var/lib/pyxis/spool /var/spool/slurmd";
    }
    start(Cluster::builder().nodes(1).node_setup(&setup))
}

#[test]
fn the_container_that_fills_the_disk_is_stopped_and_others_run_on() {
    let cluster = cluster_with_small_disk(true);
    let (alice, bob) = (cluster.user("alice"), cluster.user("bob"));
    let logging = "head -c 20000000 /dev/zero >/data; sleep 1; (while sleep 0.05; do date >>/data || true; done) 2>&- &";
    let bystander = hold(&bob, BUSYBOX, logging, "echo survived");
    for fill in [
        "for n in $(seq 300); do head -c 1000000 /dev/zero >/big$n; sleep 0.01; done",
        "sleep 1; cat /dev/zero >/big",
        "sleep 1; for n in $(seq 6000); do echo >/small$n; done",
    ] {
        // A named container's files stay, and so does the lack of room.
        let output = alice.run(&format!(
            "{BUSYBOX} --container-name=box sh -c '{fill}; sleep 600'"
        ));
        output.fails_with("the container was stopped, as it was filling the disk");
        assert_eq!(bob.sbatch("", "echo ran").wait().lines(), ["ran"]);
        alice.run("srun pyxis remove -f pyxis_box").success();
    }
    let fill = "pyxis start -w docker://busybox sh -c 'cat /dev/zero >/big; sleep 600'";
    (alice.run(&format!("srun {fill}"))).fails_with("the container was stopped");
    assert_eq!(bystander.wait().lines(), ["ready", "survived"]);
    cluster.assert_clean();
}

#[test]
fn images_are_evicted_before_a_container_is_stopped() {
    let cluster = cluster_with_small_disk(true);
    let large = busybox_with(Tar::new().file("large", vec![1; 100 << 20]));
    cluster.registry().push("library/large", &large);
    let alice = cluster.user("alice");
    alice.run("srun --container-image=large true").success();
    let fill = "for n in $(seq 130); do head -c 1000000 /dev/zero >/big$n; sleep 0.03; done";
    alice.run(&format!("{BUSYBOX} sh -ec '{fill}'")).success();
    assert!(!alice.run("srun pyxis images").success().contains("large"));
}

#[test]
fn on_a_disk_of_its_own_a_container_only_runs_out_of_space() {
    let cluster = cluster_with_small_disk(false);
    let task = "sh -c 'cat /dev/zero >/big; sleep 1; rm /big; echo went on'";
    let output = cluster.user("alice").run(&format!("{BUSYBOX} {task}"));
    assert_eq!(output.says("No space left").success(), "went on");
}
