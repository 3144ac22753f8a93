//! A named container starts from a `.sqsh` at once, and outlives it.

use spank_pyxis::squashfs::open_file;
use testbed::{Cluster, Running, Shell, wait_until};

use crate::common::*;

const BOX: &str = "srun -Q -w node1 --container-name=box";
const NUMBERS: &str = "seq 300000 >numbers";

/// Keeps every copy of `image.sqsh` on node1 from making progress, until the result is waited for.
fn block_copies(cluster: &Cluster, user: &Shell) -> Running {
    let key = open_file(&user.path("image.sqsh")).unwrap().1.key();
    user.run(&format!("{ON_NODE1} pyxis images")).success();
    let lock = format!("{}/locks/{key}", store_of(user));
    let mut holder = (user.on(cluster.node(1))).spawn(&format!("flock {lock} -c 'echo held; cat'"));
    holder.wait_for_output("held");
    holder
}

fn wait_for_helper(cluster: &Cluster, user: &Shell, name: &str) {
    let is_it = |p: &testbed::Process| p.uid == user.uid() && p.command.ends_with(name);
    wait_until(name, || cluster.processes().iter().any(is_it));
}

#[track_caller]
fn assert_whole(user: &Shell) {
    let output = user.run(&format!("{BOX} tail -n1 /numbers"));
    assert_eq!((&*output.success(), &*output.stderr), ("300000", ""));
}

#[test]
fn the_command_runs_before_the_copy_and_the_step_ends_after_it() {
    let user = user();
    make_sqsh(&user, "image.sqsh", NUMBERS);
    let blocker = block_copies(cluster(), &user);
    let mut step = user.spawn(&format!("{BOX} --container-image=image.sqsh echo ran"));
    step.wait_for_output("ran");
    wait_for_helper(cluster(), &user, "helper finish-copy");
    user.run("rm image.sqsh").success();
    assert!(!step.has_ended());
    assert_eq!(stored(cluster(), &user, "copies"), [""; 0]);
    blocker.wait().success();
    step.wait().success();

    assert_eq!(stored(cluster(), &user, "copies").len(), 1);
    assert_eq!(stored(cluster(), &user, "images"), [""; 0]);
    assert_eq!(stored(cluster(), &user, "partial"), [""; 0]);
    user.run(&format!(
        "{ON_NODE1} pyxis prune --all; {ON_NODE1} pyxis verify"
    ))
    .success();
    assert_whole(&user);
    user.run(&format!(
        "{ON_NODE1} pyxis export box; {ON_NODE1} pyxis start box true"
    ))
    .success();
    assert_eq!(
        user.run("unsquashfs -cat box.sqsh numbers | wc -l")
            .success(),
        "300000"
    );
    assert_tidy(cluster(), &user);
}

#[test]
fn a_file_is_copied_once_for_all_its_containers() {
    let user = user();
    make_sqsh(&user, "image.sqsh", NUMBERS);
    let create = "--container-image=image.sqsh";
    user.run(&format!(
        "{BOX}1 {create} rm /numbers & {BOX} {create} true; wait $!; echo other >image.sqsh"
    ))
    .success();
    assert_eq!(stored(cluster(), &user, "copies").len(), 1);
    assert_whole(&user);
    user.run(&format!("{BOX}1 test ! -e /numbers")).success();
}

#[test]
fn a_step_that_names_the_file_and_joins_also_ends_after_the_copy() {
    let user = user();
    make_sqsh(&user, "image.sqsh", NUMBERS);
    let blocker = block_copies(cluster(), &user);
    let create = format!("{BOX} --container-image=image.sqsh");
    let first = hold(&user, &create, "", "");
    assert_whole(&user);
    let second = user.spawn(&format!("{create} true"));
    wait_for_helper(cluster(), &user, "helper finish-copy");
    assert!(!second.has_ended());
    blocker.wait().success();
    second.wait().success();
    assert_eq!(stored(cluster(), &user, "copies").len(), 1);
    user.run("echo other >image.sqsh").success();
    first.wait().success();
    assert_whole(&user);
}

#[test]
fn a_writer_of_the_file_waits_for_the_copy() {
    let user = user();
    make_sqsh(&user, "image.sqsh", NUMBERS);
    let blocker = block_copies(cluster(), &user);
    let step = hold(
        &user,
        &format!("{BOX} --container-image=image.sqsh"),
        "",
        "tail -n1 /numbers",
    );
    let has_policy = |policy: &str| {
        let show = "chrt -p $(pgrep -u $UID -f '[h]elper background$')";
        (user.on(cluster().node(1)).run(show).stdout).contains(policy)
    };
    wait_until("the copy is idle work", || has_policy("SCHED_IDLE"));
    user.run("dd if=/dev/zero of=image.sqsh count=1 oflag=nonblock")
        .fails_with("Resource temporarily unavailable");
    let writer = user.spawn("echo other >image.sqsh");
    wait_until("the copy has its share", || has_policy("SCHED_OTHER"));
    blocker.wait().success();
    writer.wait().success();
    assert_eq!(step.wait().lines(), ["ready", "300000"]);
    assert_whole(&user);
}

#[test]
fn the_copy_comes_first_on_a_file_server_or_without_work_in_the_background() {
    let export = "install -d -m 1777 /shared/export; bindfs /shared/export /srv";
    let cluster = start(Cluster::builder().nodes(1).host_setup(export));
    for (image, background) in [("/srv/image.sqsh", "yes"), ("./image.sqsh", "no")] {
        let user = cluster.new_user().env("PYXIS_BACKGROUND", background);
        make_sqsh(&user, "image.sqsh", NUMBERS);
        user.run("cp -n image.sqsh /shared/export").success();
        let mounts = format!("--container-mounts={}:/store", store_of(&user));
        let listed = user.run(&format!(
            "{BOX} --container-image={image} {mounts} sh -c 'ls /store/copies/*; ls /store/partial'"
        ));
        assert_eq!(listed.lines(), ["image.sqsh", "record.json"]);
        user.run(&format!("rm {image}")).success();
        assert_whole(&user);
    }
    cluster.assert_clean();
}

fn with_short_kill_timeouts() -> Cluster {
    let builder = Cluster::builder().nodes(1).slurm_conf("KillWait=1");
    start(builder.slurm_conf("UnkillableStepTimeout=15"))
}

#[track_caller]
fn assert_ends_without_a_drain(cluster: &Cluster, user: &Shell, step: Running) {
    let _ = step.wait();
    wait_until("the job's end", || {
        user.run("squeue -h").success().is_empty()
    });
    cluster.assert_no_drained_node();
}

#[test]
fn a_killed_step_waits_for_its_copy_only_while_that_is_safe_for_the_node() {
    let cluster = with_short_kill_timeouts();
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", NUMBERS);
    let blocker = block_copies(&cluster, &alice);
    let step = alice.spawn(&format!("{BOX} --container-image=image.sqsh true"));
    wait_for_helper(&cluster, &alice, "helper finish-copy");
    alice.run("scancel --me; rm image.sqsh").success();
    assert_ends_without_a_drain(&cluster, &alice, step);
    blocker.wait().success();
    assert_eq!(
        alice.run(&format!("{BOX} tail -n1 /numbers")).success(),
        "300000"
    );
    cluster.assert_clean();
}

#[test]
fn the_next_step_waits_for_the_copy_of_a_step_that_was_killed_with_its_keeper() {
    let cluster = with_short_kill_timeouts();
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", NUMBERS);
    let blocker = block_copies(&cluster, &alice);
    let create = format!("{BOX} --container-image=image.sqsh");
    let step = hold(&alice, &create, "", "");
    alice.run("scancel --me -s KILL; rm image.sqsh").success();
    assert_ends_without_a_drain(&cluster, &alice, step);
    // The next step would wait only 25 s for a container whose keeper was killed.
    let mut next = alice.spawn(&format!("{BOX} tail -n1 /numbers 2>&1"));
    next.wait_for_output("waiting for the last user");
    alice.run("sleep 27").success();
    blocker.wait().success();
    assert_eq!(next.wait().lines().last().unwrap(), "300000");
    cluster.assert_clean();
}

#[test]
fn under_job_scope_a_container_that_is_still_being_copied_ends_with_its_job() {
    let builder = Cluster::builder().nodes(1);
    let cluster = start(builder.plugin_arguments("container_scope=job"));
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", NUMBERS);
    let blocker = block_copies(&cluster, &alice);
    let step = alice.spawn(&format!("{BOX} --container-image=image.sqsh true"));
    kill(&cluster, &alice, "helper finish-copy");
    step.wait().says("it goes on after the step");
    wait_until("the name is free", || {
        stored(&cluster, &alice, "containers").is_empty()
    });
    blocker.wait().success();
    cluster.assert_clean();
}

#[test]
fn the_next_step_finishes_a_copy_that_was_killed_or_says_what_is_left() {
    for (change, is_kept) in [("true", true), ("rm image.sqsh", false)] {
        let user = user();
        make_sqsh(&user, "image.sqsh", NUMBERS);
        let blocker = block_copies(cluster(), &user);
        let step = user.spawn(&format!("{BOX} --container-image=image.sqsh touch /own"));
        kill(cluster(), &user, "helper finish-copy");
        step.wait().says("it goes on after the step");
        kill(cluster(), &user, "helper cleanup");
        blocker.wait().success();
        let next = user.run(&format!("{change}; {BOX} ls /own"));
        if is_kept {
            next.success();
            user.run("rm image.sqsh").success();
            assert_whole(&user);
        } else {
            next.fails_with("has no copy")
                .says("--changes-only pyxis_box");
        }
    }
}

#[test]
fn a_file_that_the_store_has_no_room_for_fails_before_the_command() {
    let disk = "mkdir -p /var/lib/pyxis; mount -t tmpfs -o size=3m,mode=755 store /var/lib/pyxis";
    let cluster = start(Cluster::builder().nodes(1).node_setup(disk));
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", NUMBERS);
    let output = alice.run(&format!("{BOX} --container-image=image.sqsh echo ran"));
    assert_eq!(output.fails_with("is full").stdout, "");
    assert_eq!(alice.run("srun pyxis list").success(), "");
    cluster.assert_clean();
}

#[test]
fn a_site_image_or_a_shared_file_is_not_copied_and_not_pruned_under_a_container() {
    let settings = "[store]\nshared_cache = \"/shared/cache\"\n";
    let cluster = start(
        Cluster::builder()
            .settings(settings)
            .shared_disk("cache", 64),
    );
    for (host, scope) in [
        (cluster.node(1), "--site"),
        (cluster.login(), "--site --shared"),
        (cluster.node(2), "--shared"),
    ] {
        let user = cluster.new_user();
        let (owner, pull) = match scope {
            "--shared" => (
                user.on(host),
                "srun -w node2 --container-image=busybox true".into(),
            ),
            _ => (host.user("root"), format!("pyxis pull {scope} busybox")),
        };
        let create = format!("{BOX} --container-image=busybox touch /own");
        owner.run(&pull).success();
        user.run(&create).success();
        for area in ["copies", "images"] {
            assert_eq!(stored(&cluster, &user, area), [""; 0], "{scope}");
        }
        let prune = format!("pyxis prune {scope} --all");
        let kept = format!(
            "under a container: docker.io/library/busybox:latest (uid {})",
            user.uid()
        );
        assert_eq!(owner.run(&prune).says(&kept).success(), "freed 0 B");
        assert_eq!(user.run(&format!("{BOX} ls /own")).stderr, "");

        user.run(&format!("{ON_NODE1} pyxis remove -f pyxis_box"))
            .success();
        assert!(owner.run(&prune).success().starts_with("removed"));

        // A file that is deleted by hand is pulled again, by its digest.
        owner
            .run(&format!("srun -w node2 pyxis prune --all; {pull}"))
            .success();
        user.run(&create).success();
        let by_hand = "rm -f /var/lib/pyxis/site/*.sqsh /shared/cache/*/*.sqsh";
        cluster.node(1).run(by_hand).success();
        user.run(&format!("{BOX} ls /own"))
            .says("imported")
            .success();
    }
    cluster.assert_clean();
}
