//! `max_container_idle_days`.

use testbed::{Cluster, Shell, example, wait_until};

use crate::common::*;

/// Makes all of the user's containers look as if nothing had happened in them for that long.
fn backdate(cluster: &Cluster, user: &Shell, days: u32) {
    let touch = format!(
        "find {}/containers -maxdepth 2 ! -name sentinel -exec touch -h -d '{days} days ago' {{}} +",
        store_of(user)
    );
    cluster.node(1).run(&touch).success();
}

fn names(cluster: &Cluster, user: &Shell) -> Vec<String> {
    user.on(cluster.node(1)).run("pyxis list").lines()
}

#[test]
fn idle_containers_go_only_under_the_setting_and_never_those_with_work_in_hand() {
    let cluster = start(Cluster::builder().nodes(1));
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    let named = |name| format!("{BUSYBOX} --container-name={name}");
    let (cancelled, job) = hold_job(&alice, &named("cancelled"), "");
    alice.run(&format!("scancel --signal=KILL {job}")).success();
    wait_until("the step is killed", || cancelled.has_ended());
    alice
        .run(&format!("{} true; mkdir out", named("reused")))
        .success();
    let (unsaved, job) = hold_job(
        &alice,
        &format!("{BUSYBOX} --container-save=out/a.sqsh"),
        "",
    );
    alice.run("chmod 555 out").success();
    unsaved.wait().says("the container is kept");
    cluster.assert_clean();
    let running = hold(&alice, &named("running"), "", "ls /etc/os-release");
    let unsaved = format!("pyxis_unsaved_{job}.0");
    let all = ["pyxis_cancelled", "pyxis_reused", "pyxis_running", &unsaved];

    backdate(&cluster, &alice, 4000);
    node.run("pyxis prune --all-users").success();
    assert_eq!(names(&cluster, &alice), all);
    node.write(
        "/etc/pyxis/pyxis.toml",
        example("max_container_idle_days = 14"),
        0o644,
    );
    backdate(&cluster, &alice, 13);
    node.run("pyxis prune --all-users").success();
    assert_eq!(names(&cluster, &alice), all);

    backdate(&cluster, &alice, 15);
    // Neither looking at a container nor removing images uses it, or removes it.
    alice
        .on(node)
        .run("pyxis list -f; pyxis export pyxis_cancelled; pyxis prune --all")
        .success();
    assert_eq!(names(&cluster, &alice), all);
    alice.run("srun --container-name=reused true").success();
    wait_until("the step's cleanup removes one", || {
        names(&cluster, &alice) == all[1..]
    });
    assert_eq!(running.wait().lines(), ["ready", "/etc/os-release"]);
    assert_tidy(&cluster, &alice);
    assert_eq!(names(&cluster, &alice), all[1..]);
    let again = || alice.run(&format!("{} true", named("cancelled")));
    again()
        .says("the container cancelled was removed")
        .says("max_container_idle_days")
        .success();
    assert!(!again().stderr.contains("removed"));
}

#[test]
fn the_daily_prune_and_roots_command_reach_users_who_run_nothing() {
    let settings = "[store]\nmax_container_idle_days = 1\nmax_idle_days = 1\n";
    let cluster = start(Cluster::builder().nodes(1).settings(settings));
    let (alice, bob, node) = (cluster.user("alice"), cluster.user("bob"), cluster.node(1));
    let leave = || {
        alice
            .run(&format!("{BUSYBOX} --container-name=left true"))
            .success();
        assert_tidy(&cluster, &alice);
        backdate(&cluster, &alice, 2);
    };
    leave();
    node.run("touch -d '2 days ago' /var/lib/pyxis/swept")
        .success();
    bob.run(&format!("{BUSYBOX} true")).success();
    wait_until("the daily prune", || names(&cluster, &alice).is_empty());
    cluster.assert_clean();

    leave();
    // A node that has crashed leaves its steps' containers too.
    let store = store_of(&alice);
    node.run(&format!(
        "cd {store}; cp -a containers/pyxis_left steps/7.0+dead; touch -d '2 days ago' images/*/record.json"
    ))
    .success();
    assert_eq!(
        node.run("pyxis prune --all-users").lines()[..2],
        [
            "removed docker.io/library/busybox:latest of alice",
            "removed the idle container pyxis_left of alice"
        ]
    );
    assert_tidy(&cluster, &alice);
}

#[test]
fn the_sweep_before_a_start_on_a_full_disk_spares_that_starts_container() {
    let mount = "mount --mkdir -t tmpfs -o size=100M,mode=755 disk /var/lib/pyxis";
    let builder = Cluster::builder().nodes(1).node_setup(mount);
    let cluster = start(builder.settings("[store]\nmax_container_idle_days = 1\n"));
    let (alice, named) = (
        cluster.user("alice"),
        format!("{BUSYBOX} --container-name=box"),
    );
    alice
        .run(&format!("{named} sh -c 'echo work >/note'"))
        .success();
    assert_tidy(&cluster, &alice);
    backdate(&cluster, &alice, 2);
    cluster
        .node(1)
        .run("fallocate -l 95M /var/lib/pyxis/foreign")
        .success();
    assert_eq!(alice.run(&format!("{named} cat /note")).success(), "work");
}

/// A keeper that is suspended for days and then killed leaves the same state.
#[test]
fn the_end_of_a_step_is_a_use_even_if_its_keeper_has_long_been_dead() {
    let settings = "[store]\nmax_container_idle_days = 1\n";
    let cluster = start(Cluster::builder().nodes(1).settings(settings));
    let alice = cluster.user("alice");
    let step = hold(&alice, &format!("{BUSYBOX} --container-name=box"), "", "");
    kill(&cluster, &alice, "helper keeper");
    wait_until("the keeper has gone", || {
        !(cluster.processes().iter()).any(|process| process.command.contains("helper keeper"))
    });
    backdate(&cluster, &alice, 2);
    step.wait().success();
    assert_tidy(&cluster, &alice);
    cluster.node(1).run("pyxis prune --all-users").success();
    assert_eq!(names(&cluster, &alice), ["pyxis_box"]);
}
