//! What the error and the doctor say of a full disk.

use serde_json::Value;
use testbed::{Cluster, Shell, Tar};

use crate::common::*;

fn cluster_with_small_disk(enroot_conf: &str) -> Cluster {
    let mount = "mount --mkdir -t tmpfs -o size=100M,nr_inodes=5000,mode=755 disk /var/lib/pyxis";
    let builder = Cluster::builder().nodes(1).node_setup(mount);
    let cluster = start(builder.file("/etc/enroot/enroot.conf", enroot_conf));
    let large = busybox_with(Tar::new().file("large", vec![1; 30 << 20]));
    cluster.registry().push("library/large", &large);
    cluster
}

/// The findings about room, with their fixes.
fn doctor(user: &Shell) -> String {
    let findings: Vec<Value> =
        serde_json::from_str(&user.run("pyxis doctor --json").stdout).unwrap();
    let text = |finding: &Value| format!("{} => {}", finding["state"], finding["fix"]);
    let about_room = findings
        .iter()
        .map(text)
        .filter(|text| text.contains("free of"));
    about_room.collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_says(text: &str, said: &[&str], unsaid: &[&str]) {
    for part in said {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
    for part in unsaid {
        assert!(!text.contains(part), "{part:?} is in: {text}");
    }
}

fn pull(user: &Shell) -> String {
    let output = user.run("srun --container-image=large true");
    assert_eq!(
        output
            .fails_with("is full")
            .stderr
            .matches("is full")
            .count(),
        1,
        "{output}"
    );
    output.stderr
}

#[test]
fn a_container_is_named_to_its_owner_and_to_root_and_their_advice_works() {
    for enroot_conf in ["", "ENROOT_DATA_PATH /var/lib/pyxis/data/$(id -u)"] {
        let cluster = cluster_with_small_disk(enroot_conf);
        let (alice, bob, node) = (cluster.user("alice"), cluster.user("bob"), cluster.node(1));
        bob.run(&format!("{BUSYBOX} --container-name=small true"))
            .success();
        let fill = "sh -c 'head -c 94000000 /dev/zero >/big'";
        alice
            .run(&format!("{BUSYBOX} --container-name=big {fill}"))
            .success();
        cluster.assert_clean();

        let own = [
            "your idle containers take 89.",
            "(pyxis_big: 89.",
            "`pyxis remove NAME`",
        ];
        assert_says(&pull(&alice), &own, &["prune", "admin"]);
        // The container that a start fails in is not a running one.
        node.run("cat /dev/zero >/var/lib/pyxis/foreign || true")
            .success();
        let restart =
            alice.run("srun --container-name=big --container-mounts=/etc/hosts:/new true");
        assert_says(&restart.fails_with("is full").stderr, &own, &["running"]);
        node.run("rm /var/lib/pyxis/foreign").success();
        cluster.assert_clean();
        assert_says(&doctor(&alice.on(node)), &own, &["prune", "admin"]);
        let others = ["other users and programs take", "ask the admin"];
        assert_says(&pull(&bob), &others, &["pyxis_", "remove", "prune"]);
        cluster.assert_clean();
        assert_says(
            &doctor(&node.user("root")),
            &[
                "idle containers take 89.",
                "(pyxis_big of alice: 89.",
                "`pyxis remove --user USER NAME`",
            ],
            &["prune", "outside", "your"],
        );
        node.run("pyxis remove --user alice -f pyxis_big").success();
        bob.run("srun --container-image=large true").success();
    }
}

#[test]
fn running_containers_images_inodes_and_foreign_files_each_get_their_own_advice() {
    let cluster = cluster_with_small_disk("");
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    let root = || doctor(&node.user("root"));
    let (step, job) = hold_job(&alice, BUSYBOX, "cat /dev/zero >/big || true");
    assert_says(
        &root(),
        &[
            "running containers take 9",
            &format!("pyxis_{job}.0 of alice"),
            "cancel the jobs",
        ],
        &["remove", "prune"],
    );
    assert_says(
        &pull(&alice),
        &["your running containers take", "end their jobs"],
        &["remove", "prune"],
    );
    step.wait().success();
    cluster.assert_clean();

    alice.run("srun --container-image=large true").success();
    node.run("pyxis pull --site busybox").success();
    cluster.assert_clean();
    node.run("cat /dev/zero >/var/lib/pyxis/foreign || true")
        .success();
    assert_says(
        &root(),
        &[
            "so pulls fail: files outside the stores take 6",
            "`du -x`",
            "unused images take 3",
            "(docker.io/library/large:latest of alice: 3",
            "`pyxis prune --all-users IMAGE`",
        ],
        &["containers", "site"],
    );
    node.run("rm /var/lib/pyxis/foreign").success();

    let many = "sh -c 'for n in $(seq 6000); do echo -n >/$n || break; done 2>/dev/null; true'";
    alice
        .run(&format!("{BUSYBOX} --container-name=many {many}"))
        .success();
    cluster.assert_clean();
    assert_says(
        &root(),
        &["inodes free of 5000", " inodes (pyxis_many of alice: "],
        &["MiB"],
    );
}
