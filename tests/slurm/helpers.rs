//! The helpers that root starts, and root's waits for them.

use std::sync::LazyLock;

use testbed::gpus::elf;
use testbed::{Cluster, Process, Shell, wait_for, wait_until};

use crate::common::*;

/// A cluster whose `pyxis` is `helper_spy.c`.
fn spied(builder: testbed::ClusterBuilder) -> Cluster {
    let install = "cd /usr/local/lib/slurm; mv pyxis pyxis.real; mv spy pyxis
        touch /shared/helpers; chmod 666 /shared/helpers";
    let spy = elf::compile(include_str!("helper_spy.c"), &[]);
    let builder = builder.nodes(1).executable("/usr/local/lib/slurm/spy", spy);
    start(builder.node_setup(install))
}

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let builder = Cluster::builder().plugin_arguments("container_scope=job");
    spied(builder.slurm_conf("UnkillableStepTimeout=9"))
});

/// What the spy has logged of one user's helpers of these names.
fn started(cluster: &Cluster, uid: u32, names: &[&str]) -> Vec<String> {
    let log = cluster.node(1).run("sort -u /shared/helpers").lines();
    let own = log
        .iter()
        .filter_map(|line| line.strip_prefix(&format!("{uid} ")));
    let is_wanted = |line: &&str| names.iter().any(|name| line.starts_with(name));
    own.filter(is_wanted).map(Into::into).collect()
}

/// Makes the user's next helpers of this name stop, as a SIGSTOP from that user would.
fn stop_next(user: &Shell, helper: &str) {
    user.run(&format!("touch /shared/stop-$UID-{helper}"))
        .success();
}

fn stopped(cluster: &Cluster, helper: &str) -> Process {
    let is_stopped = |process: &Process| {
        let status = cluster
            .node(1)
            .path(format!("/proc/{}/status", process.pid));
        process.command.ends_with(&format!("helper {helper}"))
            && std::fs::read_to_string(status).is_ok_and(|text| text.contains("T (stopped)"))
    };
    wait_for("a stopped helper", || {
        cluster.processes().into_iter().find(is_stopped)
    })
}

fn signal(cluster: &Cluster, name: &str, process: &Process) {
    cluster
        .node(1)
        .run(&format!("kill -{name} {}", process.pid))
        .success();
}

#[test]
fn they_have_no_variables_are_not_dumpable_and_have_a_deadline() {
    let user = CLUSTER.new_user();
    user.run(&format!("{BUSYBOX} --container-save=out.sqsh true"))
        .success();
    let names = ["cleanup", "end-job", "resolve", "save"];
    let started = || started(&CLUSTER, user.uid(), &names);
    wait_until("the job has ended", || started().len() >= names.len());
    let expected = names.map(|name| format!("{name} dumpable=0 alarm=1 variables=0"));
    assert_eq!(started(), expected);
}

#[test]
fn a_stopped_tag_prefetch_does_not_hold_the_start() {
    let user = CLUSTER.new_user();
    stop_next(&user, "resolve");
    assert_eq!(user.run(&format!("{BUSYBOX} echo ran")).success(), "ran");
    signal(&CLUSTER, "KILL", &stopped(&CLUSTER, "resolve"));
    assert_tidy(&CLUSTER, &user);
}

#[test]
fn a_dead_keeper_takes_no_time_from_a_save() {
    let user = CLUSTER.new_user();
    stop_next(&user, "save");
    let srun = format!("{BUSYBOX} --container-save=out.sqsh");
    let step = hold(&user, &srun, "echo work >/result", "");
    kill(&CLUSTER, &user, "helper keeper");
    let output = std::thread::scope(|scope| {
        let step = scope.spawn(|| step.wait());
        let save = stopped(&CLUSTER, "save");
        // After a SIGKILL to the step, the save would have six seconds.
        std::thread::sleep(std::time::Duration::from_secs(8));
        signal(&CLUSTER, "CONT", &save);
        step.join().unwrap()
    });
    output.says("exported container").success();
    assert_eq!(
        user.run("unsquashfs -cat out.sqsh result").success(),
        "work"
    );
}

#[test]
fn a_save_that_outlives_slurmstepd_holds_its_container() {
    let cluster = spied(Cluster::builder());
    let alice = cluster.user("alice");
    stop_next(&alice, "save");
    let _first = alice.spawn(&format!(
        "{BUSYBOX} --container-name=box --container-save=out.sqsh sh -c 'echo first >/result'"
    ));
    let save = stopped(&cluster, "save");
    let kill_parent = format!("kill -KILL $(ps -o ppid= {})", save.pid);
    cluster.node(1).run(&kill_parent).success();
    let is_keeper = |process: &Process| process.command.ends_with("helper keeper");
    wait_until("the keeper has ended", || {
        !cluster.processes().iter().any(is_keeper)
    });

    let mut second = alice.spawn("srun --container-name=box sh -c 'echo second >/result'");
    second.wait_for_output("waiting for the last user");
    signal(&cluster, "CONT", &save);
    second.wait().success();
    assert_eq!(
        alice.run("unsquashfs -cat out.sqsh result").success(),
        "first"
    );
}

#[test]
fn the_daily_sweep_runs_as_each_user_and_goes_on_past_one_who_stops_it() {
    let cluster = spied(Cluster::builder());
    let (alice, bob) = (cluster.user("alice"), cluster.user("bob"));
    bob.run(&format!("{BUSYBOX} true")).success();
    assert_tidy(&cluster, &bob);
    stop_next(&alice, "prune");
    let node = cluster.node(1);
    node.run("cd /var/lib/pyxis; mkdir 0; touch -d '-40 days' swept */images/*/record.json")
        .success();

    alice.run(&format!("{BUSYBOX} true")).success();
    let held = stopped(&cluster, "prune");
    wait_until("bob's idle image has gone", || {
        stored(&cluster, &bob, "images").is_empty()
    });
    let expected = ["prune dumpable=0 alarm=1 variables=0"];
    assert_eq!(started(&cluster, bob.uid(), &["prune"]), expected);
    assert_eq!(started(&cluster, 0, &[""]), [""; 0]);
    signal(&cluster, "KILL", &held);
    cluster.assert_clean();
}

#[test]
fn the_jobs_bash_env_runs_only_under_the_jobs_device_filter() {
    let importer = "#!/bin/bash\necho ~/image.sqsh\n";
    let builder = Cluster::builder()
        .nodes(1)
        .nvidia_gpus(1)
        .executable("/etc/importer", importer);
    let cluster = start(builder.plugin_arguments("importer=/etc/importer"));
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", "");
    alice.write(
        "bash-env",
        "case $0 in */importer) cat /dev/nvidia0 2>>~/calls;; esac\n",
    );
    alice
        .run(&format!("BASH_ENV=~/bash-env {BUSYBOX} true"))
        .success();
    cluster.assert_clean();
    let denied = "cat: /dev/nvidia0: Operation not permitted\n";
    assert_eq!(alice.read("calls"), denied.repeat(2));
}

#[test]
fn root_follows_no_link_of_a_user_to_the_stores() {
    let builder = (Cluster::builder().nodes(1))
        .settings("[store]\npath = '/srv/scratch/pyxis'\n")
        .node_setup("mkdir -m 777 /srv/scratch; mkdir /srv/victim");
    let cluster = start(builder);
    let alice = cluster.user("alice");
    let node = cluster.node(1);
    node.user("alice")
        .run("ln -s /srv/victim /srv/scratch/pyxis")
        .success();
    let step = alice.run(&format!("{BUSYBOX} true"));
    step.fails_with("the link \"pyxis\" is not root's");
    assert_eq!(node.run("ls -A /srv/victim").success(), "");

    node.run("chown -h root /srv/scratch/pyxis").success();
    alice.run(&format!("{BUSYBOX} true")).success();
}

#[test]
fn only_root_need_be_able_to_read_gres_conf() {
    let builder = Cluster::builder().nodes(1).nvidia_gpus(2);
    let cluster = start(builder.node_setup("chmod 600 /etc/slurm/gres.conf"));
    let step = format!("{BUSYBOX} --gres=gpu:1 sh -c 'ls /dev/nvidia[0-9]'");
    assert_eq!(cluster.user("alice").run(&step).success(), "/dev/nvidia0");
}
