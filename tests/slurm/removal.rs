//! Removing or replacing a container in which steps run.

use testbed::Shell;

use crate::common::*;
use crate::save_faults::stopped_save_with;

const BOX: &str = "srun -w node1 --container-name=box";

/// A new user, whose first job has made their store on node1, and their shell there.
fn user_and_node() -> (Shell, Shell) {
    let user = user();
    user.run(&format!("{ON_NODE1} true")).success();
    let node = user.on(cluster().node(1));
    (user, node)
}

#[test]
fn the_name_is_free_at_once_and_the_files_go_with_the_last_step() {
    let (user, node) = user_and_node();
    let first = hold(
        &user,
        &format!("{BOX} --container-image=busybox"),
        "echo old >/file",
        "cat /file",
    );
    let last = "echo later >>/file; cat /file /etc/os-release";
    let second = hold(&user, &format!("{BOX} --container-save=out.sqsh"), "", last);

    let listed = node.run("pyxis remove -f pyxis_box; pyxis list");
    assert_eq!(listed.success(), "");
    let names = node.run("pyxis list -f | cut -d' ' -f1").lines();
    assert_eq!(names, ["NAME", "<removed>", "<removed>"]);
    node.run("pyxis prune --all").says("under a container");
    user.run(&format!("{BOX} true"))
        .fails_with("does not exist");
    let new = hold(
        &user,
        &format!("{BOX}:create --container-image=busybox"),
        "test ! -e /file; echo new >/file",
        "",
    );

    assert_eq!(first.wait().lines(), ["ready", "old"]);
    assert_eq!(stored(cluster(), &user, "steps").len(), 1);
    assert_eq!(
        second.wait().says("exported container pyxis_box").lines(),
        ["ready", "old", "later", "ID=busybox"]
    );
    assert_eq!(
        user.run("unsquashfs -cat out.sqsh file etc/os-release")
            .lines(),
        ["old", "later", "ID=busybox"]
    );
    assert_eq!(user.run(&format!("{BOX}:exec cat /file")).success(), "new");
    new.wait().success();
    assert_tidy(cluster(), &user);
    assert_eq!(stored(cluster(), &user, "containers"), ["pyxis_box"]);
}

#[test]
fn a_save_that_is_under_way_goes_on() {
    for options in ["--container-name=box", ""] {
        let (user, node) = user_and_node();
        let slow = user.env("ENROOT_SQUASH_OPTIONS", "-comp gzip -Xcompression-level 9");
        let slow = slow.env("ENROOT_MAX_PROCESSORS", "1");
        let (step, helper) = stopped_save_with(cluster(), &slow, options, "");
        let remove = format!("pyxis remove -f $(pyxis list); kill -CONT {helper}");
        node.run(&remove).success();
        step.wait().says("exported container").success();
        let size = user.run("unsquashfs -cat out.sqsh 'result/*' | wc -c");
        assert_eq!(size.success(), "40000000");
        assert_tidy(cluster(), &user);
        assert_eq!(stored(cluster(), &user, "containers"), [""; 0]);
    }
}

#[test]
fn a_removed_container_whose_save_fails_is_kept() {
    let (user, node) = user_and_node();
    let srun = format!("mkdir out; {BOX} --container-image=busybox --container-save=out/a.sqsh");
    let step = hold(&user, &srun, "echo work >/file", "");
    node.run("pyxis remove -f pyxis_box; chmod 500 out")
        .success();
    let output = step.wait();
    output.fails_with("--container-save failed");
    assert_tidy(cluster(), &user);
    user.run(&recovery(&output.stderr)).success();
    assert_eq!(
        user.run("unsquashfs -cat rescued.sqsh file").success(),
        "work"
    );
}

#[test]
fn an_unnamed_container_is_removed_by_the_name_that_the_list_shows() {
    let (user, node) = user_and_node();
    let srun = format!("{BUSYBOX} -w node1 --container-save=out.sqsh");
    let step = hold(&user, &srun, "echo work >/file", "");
    node.run("pyxis remove -f $(pyxis list -f | awk '/^pyxis_/ { print $1 }')")
        .success();
    assert!(!node.run("pyxis list -f").success().contains("pyxis_"));
    step.wait().success();
    assert_eq!(user.run("unsquashfs -cat out.sqsh file").success(), "work");
    assert_tidy(cluster(), &user);
    assert_eq!(stored(cluster(), &user, "containers"), [""; 0]);
}

#[test]
fn load_replaces_a_running_container_and_remove_asks_about_one() {
    let (user, node) = user_and_node();
    node.run("pyxis load -n box busybox").success();
    for command in [
        "pyxis load -f -n box busybox; pyxis start box test ! -e /file",
        "echo y | pyxis remove box",
    ] {
        let running = hold(&node, "pyxis start -w box", "echo old >/file", "cat /file");
        node.run(command).success();
        assert_eq!(running.wait().lines(), ["ready", "old"]);
        assert_tidy(cluster(), &user);
    }
    assert_eq!(stored(cluster(), &user, "containers"), [""; 0]);
}
