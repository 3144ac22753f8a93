//! What srun says of a save is true, whatever happens around it.

use testbed::{Cluster, Output, Running, Shell, wait_for, wait_until};

use crate::common::*;

const WRITE_NAME: &str = "echo $SLURMD_NODENAME >/by";

/// The hint is the line that suggests `%N`.
#[track_caller]
fn assert_exports_and_one_hint(output: &Output, exports: usize) {
    output.success();
    let counts = ["exported container", "%N"].map(|text| output.stderr.matches(text).count());
    assert_eq!(counts, [exports, 1], "{output}");
}

#[test]
fn where_the_nodes_targets_are_one_file_the_first_nodes_image_stays() {
    let user = user();
    let save = "--container-save=two.sqsh --container-mounts=./started:/started";
    // On a busy machine one node could otherwise have saved before the other has begun.
    let task = format!(
        "{WRITE_NAME}; touch /started/$SLURMD_NODENAME
        until test -e /started/node1 -a -e /started/node2; do sleep 0.1; done"
    );
    for srun in [
        format!("{BUSYBOX} -N2 {save} sh -c '{task}'"),
        format!("{BUSYBOX} -N2 {save} sh -c '{task}; sleep $((SLURM_NODEID * 2))'"),
        format!("{BUSYBOX} -N2 {save} sh -c '{task}; sleep $((2 - SLURM_NODEID * 2))'"),
        format!("{BUSYBOX} -w node1 {save} : -w node2 sh -c '{task}; sleep $SLURM_PROCID'"),
    ] {
        let output = user.run(&format!("mkdir started; {srun}; rm -r started"));
        assert_exports_and_one_hint(&output, 1);
        let saved = user.run("unsquashfs -cat two.sqsh by; rm two.sqsh; ls -A");
        assert_eq!(saved.lines(), ["node1"], "{output}");
    }
    assert_tidy(cluster(), &user);
    for node in cluster().nodes() {
        assert_eq!(user.on(node).run("pyxis list").success(), "");
    }
}

#[test]
fn a_first_node_that_begins_after_anothers_save_replaces_that_ones_image() {
    // A step's leader evaluates this setting before it looks at the save's target.
    let late = "ENROOT_UNSHARE_PID $(until test $SLURMD_NODENAME = node2 -o -e ~/two.sqsh; do sleep 0.1; done)\n";
    let cluster = start(Cluster::builder().file("/etc/enroot/enroot.conf", late));
    let alice = cluster.user("alice");
    let output = alice.run(&format!(
        "{BUSYBOX} -N2 --container-save=two.sqsh sh -c '{WRITE_NAME}'"
    ));
    assert_exports_and_one_hint(&output, 2);
    let saved = alice.run("unsquashfs -cat two.sqsh by; ls -A");
    assert_eq!(saved.lines(), ["node1", "two.sqsh"]);
    cluster.assert_clean();
}

#[test]
fn targets_on_the_nodes_own_disks_are_all_written() {
    let user = user();
    for host in cluster().nodes() {
        user.on(host).run("mkdir /tmp/$USER").success();
    }
    let output = user.run(&format!(
        "{BUSYBOX} -N2 --container-save=/tmp/$USER/own.sqsh sh -c '{WRITE_NAME}'"
    ));
    output.success();
    assert!(!output.stderr.contains("%N"), "{output}");
    for host in cluster().nodes() {
        let saved = user
            .on(host)
            .run("cd /tmp/$USER; ls -A; unsquashfs -cat own.sqsh by");
        assert_eq!(saved.lines(), ["own.sqsh", host.name()]);
    }
}

#[test]
fn srun_fails_with_a_save_whatever_has_become_of_the_home() {
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .shared_disk("home", 64)
            .shared_disk("small", 1),
    );
    (cluster
        .login()
        .run("mount -o remount,nr_inodes=50 /shared/home"))
    .success();
    let alice = cluster.user("alice");
    let use_up_inodes =
        "--container-mount-home sh -c 'for n in $(seq 60); do touch ~/$n; done 2>&-; true'";
    let with_quota = alice.env("HOME", "/shared/home");
    let output = with_quota.run(&format!(
        "{BUSYBOX} --container-save=~/out.sqsh {use_up_inodes}"
    ));
    output
        .fails_with("--container-save failed")
        .says("No space left");
    assert_eq!(output.stderr.matches("--container-save failed").count(), 1);
    alice.run(&recovery(&output.stderr)).success();

    // Each host has a /tmp of its own.
    let unshared = alice.env("HOME", "/tmp");
    let output = unshared.run(&format!(
        "{BUSYBOX} --container-save=/shared/small/out.sqsh true"
    ));
    output.fails_with("--container-save failed");
    let use_up_inodes = use_up_inodes
        .replace("-mount-home", "-mounts=/shared/home")
        .replace('~', "/shared/home");
    let output = unshared.run(&format!(
        "rm /shared/home/*; {BUSYBOX} --container-save=/shared/home/out.sqsh {use_up_inodes}"
    ));
    output.fails_with("--container-save failed");
    assert_eq!(alice.run("find /shared -name '.pyxis*'").success(), "");
}

/// Starts a step with much to save, ends it with `end`, and stops its helper once that writes the image.
fn stopped_save(cluster: &Cluster, user: &Shell, end: &str) -> (Running, u32) {
    stopped_save_with(cluster, user, "", end)
}

pub fn stopped_save_with(
    cluster: &Cluster,
    user: &Shell,
    options: &str,
    end: &str,
) -> (Running, u32) {
    let task =
        "mkdir /result; for n in $(seq 40); do head -c 1000000 /dev/urandom >/result/$n; done
        echo ready; read line";
    let mut step = user.spawn(&format!(
        "{BUSYBOX} -w node1 {options} --container-save=out.sqsh sh -c '{task}'"
    ));
    step.wait_for_output("ready");
    match end {
        "" => step.send("\n"),
        command => drop(user.run(command).success()),
    }
    let is_save = |process: &testbed::Process| {
        process.uid == user.uid() && process.command.ends_with("helper save")
    };
    let helper = wait_for("the save", || cluster.processes().into_iter().find(is_save)).pid;
    let open_files = cluster.login().path(format!("/proc/{helper}/fd"));
    wait_until("the save reads the job's files", || {
        let mut files = std::fs::read_dir(&open_files).unwrap().flatten();
        files.any(|file| {
            (file.path().read_link()).is_ok_and(|to| to.iter().any(|name| name == "result"))
        })
    });
    user.run(&format!("kill -STOP {helper}")).success();
    (step, helper)
}

fn slow_saves() -> testbed::ClusterBuilder {
    Cluster::builder()
        .nodes(1)
        .settings("[save]\ncompressor = 'xz'\nlevel = 1")
}

#[test]
fn a_save_from_a_store_that_is_being_deleted_fails_and_promises_nothing() {
    let cluster = start(slow_saves());
    for (deleted, message) in [
        ("", "the job's changes are lost"),
        (
            "/containers/*/files/result/9",
            "some of the job's changes are lost",
        ),
        (
            "/layers/*/root/bin/ls",
            "files of the image have been deleted",
        ),
    ] {
        let user = cluster.new_user();
        let (step, helper) = stopped_save(&cluster, &user, "");
        let script = format!("rm -r {}{deleted}; kill -CONT {helper}", store_of(&user));
        cluster.node(1).run(&script).success();
        let output = step.wait();
        output.fails_with("--container-save failed").says(message);
        assert!(
            !output.stderr.contains("is kept") && !output.stderr.contains("exported"),
            "{output}"
        );
        assert_eq!(user.run("ls -A").success(), "");
    }
    cluster.assert_clean();
}

#[test]
fn a_store_that_is_deleted_while_the_job_runs_fails_its_save() {
    for deleted in ["", "/*"] {
        let user = user();
        let srun = format!("{BUSYBOX} -w node1 --container-save=out.sqsh");
        let step = hold(&user, &srun, "echo work >/result", "");
        cluster()
            .node(1)
            .run(&format!("rm -r {}{deleted}", store_of(&user)))
            .success();
        let output = step.wait();
        output
            .fails_with("--container-save failed")
            .says("the job's changes are lost");
        assert!(!output.stderr.contains("is kept"), "{output}");
        assert_eq!(user.run("ls -A").success(), "");
    }
}

#[test]
fn a_later_container_of_the_same_name_is_not_saved_in_place_of_a_deleted_one() {
    let user = user();
    let srun = format!("{BUSYBOX} -w node1 --container-name=box");
    let step = hold(
        &user,
        &format!("{srun} --container-save=out.sqsh"),
        "echo work >/result",
        "",
    );
    cluster()
        .node(1)
        .run(&format!("rm -r {}/*", store_of(&user)))
        .success();
    user.run(&format!("{srun} true")).success();
    step.wait().fails_with("the job's changes are lost");
    assert_eq!(user.run("ls -A").success(), "");
}

#[test]
fn a_container_in_enroots_data_directory_is_kept_only_until_the_epilog() {
    let builder = Cluster::builder().nodes(1).shared_disk("small", 1);
    let cluster = start(builder.file("/etc/enroot/enroot.conf", "ENROOT_DATA_PATH /var/tmp\n"));
    let output = (cluster.user("alice")).run(&format!(
        "{BUSYBOX} --container-save=/shared/small/out.sqsh true"
    ));
    output.fails_with("until the site deletes /var/tmp/.pyxis-");
}

#[test]
fn srun_waits_for_a_save_that_outlasts_its_own_wait_after_a_cancel() {
    let cluster = start(
        slow_saves()
            .slurm_conf("KillWait=1")
            .slurm_conf("UnkillableStepTimeout=180"),
    );
    let alice = cluster.user("alice");
    let (mut step, helper) = stopped_save(&cluster, &alice, "scancel --me");
    step.wait_for_output("waiting for --container-save");
    alice.run(&format!("kill -CONT {helper}")).success();
    let output = step.wait();
    output.says("--container-save has finished");
    assert!(
        !output.stderr.contains("failed") && !output.stderr.contains("did not"),
        "{output}"
    );
    let saved = alice.run("ls -A; unsquashfs -l out.sqsh | grep -c result/");
    assert_eq!(saved.lines(), ["out.sqsh", "40"]);
    cluster.assert_clean();
}
