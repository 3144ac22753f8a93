//! `--container-name`.

use testbed::Cluster;

use crate::common::*;

const BOX: &str = "srun -w node1 --container-name=box";

#[test]
fn a_named_container_keeps_its_files_and_its_image() {
    let user = user();
    user.run(&format!("{BOX} true"))
        .fails_with("does not exist on this node");
    user.run(&format!("{BOX}:create --container-image=busybox sh -c 'echo kept >/file; echo X=edited >>/etc/environment'")).success();
    assert_eq!(
        user.run(&format!("{BOX} sh -c 'cat /file; echo $X'"))
            .lines(),
        ["kept", "edited"]
    );
    let other = user.run(&format!(
        "{BOX} --container-image=debian cat /etc/os-release"
    ));
    assert_eq!(
        other.says("ignoring the image debian").success(),
        "ID=busybox"
    );
    user.run(&format!("{BOX}:create --container-image=busybox true"))
        .fails_with("already exists");
    user.run(&format!("{BOX}:exec true"))
        .fails_with("not running");
    self::user()
        .run(&format!("{BOX} true"))
        .fails_with("does not exist");

    user.run(&format!("{ON_NODE1} pyxis prune --all; {BOX} --container-readonly --container-remap-root test -e /file")).success();
    assert_eq!(
        user.run(&format!("{ON_NODE1} pyxis list")).lines(),
        ["pyxis_box"]
    );
    user.run(&format!("{ON_NODE1} pyxis remove -f box"))
        .fails_with("but there is pyxis_box");
    user.run(&format!(
        "{ON_NODE1} pyxis export box; {ON_NODE1} pyxis remove -f pyxis_box"
    ))
    .success();
    assert_eq!(user.run("unsquashfs -cat box.sqsh file").success(), "kept");
    assert_eq!(stored(cluster(), &user, "containers"), [""; 0]);
}

#[test]
fn a_step_joins_a_running_container_even_after_its_starter_has_ended() {
    let user = user();
    user.write("data/mark", "");
    let options = "--container-image=busybox --container-remap-root --container-mounts=./data:/data:unbindable --container-workdir=/etc --container-unshare=uts,ipc";
    let first = hold(
        &user,
        &format!("{BOX} {options}"),
        "hostname inner; touch /tmp/shared /dev/shm/shared",
        "",
    );
    let second = hold(&user, &format!("{BOX}:exec"), "", "ls /data");
    first.wait().success();

    let look = "sh -c 'echo $(id -u) $(hostname) $(pwd) $(ls /data /tmp/shared /dev/shm/shared /other 2>/dev/null)'";
    let joined = user.run(&format!("{BOX} -n2 --container-mounts=/etc:/other {look}"));
    assert_eq!(
        joined.says("ignoring --container-mounts").lines(),
        ["0 inner / /dev/shm/shared /tmp/shared /data: mark"; 2]
    );
    user.run(&format!("{BOX} --container-mount-cwd true"))
        .says("ignoring --container-mounts");
    user.run(&format!("{BOX} --container-unshare=net true"))
        .fails_with("not in a separate network namespace");
    assert_eq!(second.wait().lines(), ["ready", "mark"]);
    user.run(&format!("{BOX} test ! -e /tmp/shared")).success();
    assert_tidy(cluster(), &user);
}

#[test]
fn no_exec_shares_the_files_alone() {
    let user = user();
    let first = hold(
        &user,
        &format!("{BOX} --container-image=busybox --container-readonly"),
        "touch /tmp/own",
        "cat /file",
    );
    let script = "sh -c 'id -u; ls /tmp /own; echo shared >/file'";
    let output = user.run(&format!(
        "{BOX}:no_exec --container-remap-root --container-mounts=tmpfs:/own {script}"
    ));
    assert_eq!(output.lines(), ["0", "/own:", "", "/tmp:"]);
    assert_eq!(first.wait().lines(), ["ready", "shared"]);
}

#[test]
fn an_unnamed_container_answers_to_its_step() {
    let user = user();
    let step = hold(
        &user,
        &format!("{BUSYBOX} -w node1"),
        "echo $SLURM_JOB_ID.$SLURM_STEP_ID | tee /tmp/label",
        "",
    );
    let label = step.stdout().lines().next().unwrap().to_owned();
    let join = format!("{ON_NODE1} --container-name={label} cat /tmp/label");
    assert_eq!(user.run(&join).success(), label);
    let on_node = user.on(cluster().node(1));
    let exec = format!(
        "pyxis exec $(pyxis list -f | awk '$1 == \"pyxis_{label}\" {{ print $2 }}') cat /tmp/label"
    );
    assert_eq!(on_node.run(&exec).success(), label);
    step.wait().success();
    user.run(&join).fails_with("does not exist");
    assert_tidy(cluster(), &user);
}

#[test]
fn steps_that_create_one_name_at_once_meet_in_one_container() {
    let user = user();
    let task =
        "touch /tmp/$SLURM_JOB_ID; until [ $(ls /tmp | wc -l) = 8 ]; do sleep 0.1; done; echo met";
    let output = user.run(&format!(
        "for n in $(seq 8); do {BOX} --container-image=busybox sh -c '{task}' & done; wait"
    ));
    assert_eq!(output.lines(), ["met"; 8]);
}

#[test]
fn dozens_of_steps_come_and_go() {
    let user = user();
    let step = "srun --overlap --container-name=box:$mode --container-image=busybox sh -c \"sleep 0.0$((RANDOM % 10)); echo $n >>/log\"";
    let script = format!(
        "#!/bin/bash\nRANDOM=7\nfor n in $(seq 48); do mode=auto; ((RANDOM % 4)) || mode=no_exec\n{step} || echo failed &\nsleep 0.$((RANDOM % 3)); done; wait
        srun --container-name=box sort -n /log"
    );
    let expected: Vec<_> = (1..=48).map(|n| n.to_string()).collect();
    assert_eq!(user.sbatch("-w node1", &script).wait().lines(), expected);
    assert_tidy(cluster(), &user);
}

#[test]
fn a_killed_keeper_does_not_let_the_files_be_mounted_twice() {
    let user = user();
    let first = hold(
        &user,
        &format!("{BOX} --container-image=busybox"),
        "",
        "echo last >/file",
    );
    kill(cluster(), &user, "helper keeper");
    let mut second = user.spawn(&format!("{BOX} cat /file"));
    second.wait_for_output("waiting for the last user");
    first.wait().success();
    assert_eq!(second.wait().success(), "last");
}

#[test]
fn a_requeued_job_finds_its_named_container_and_a_fresh_unnamed_one() {
    let user = user();
    let script = "ls /mark 2>/dev/null; touch /mark
        srun --container-name=box:create sh -c 'echo run >>/runs; wc -l </runs'
        [ -n \"$SLURM_RESTART_COUNT\" ] || { echo ready; sleep 600; }";
    let job = user.sbatch("-w node1 --requeue --container-image=busybox", script);
    job.wait_for_output("ready");
    user.run(&format!("scontrol requeue {}", job.id)).success();
    // Slurm holds a requeued job back for as long as its old credential is good.
    let release = format!("scontrol update job={} StartTime=now", job.id);
    testbed::wait_until("the job is pending", || job.states() == ["PENDING"]);
    user.run(&format!("sleep 2; {release}")).success();
    assert_eq!(job.wait().lines(), ["2"]);
}

#[test]
fn job_scope_ends_containers_with_their_job() {
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .plugin_arguments("container_scope=job use_squashfuse=1"),
    );
    let alice = cluster.user("alice");
    alice
        .run("srun pyxis load -n pyxis_lasting busybox")
        .success();
    let job = alice.sbatch(
        "",
        &format!("{BOX} --container-image=busybox touch /file; {BOX} ls /file; pyxis list"),
    );
    assert_eq!(
        job.wait().lines(),
        ["/file", &format!("pyxis_{}_box", job.id), "pyxis_lasting"]
    );
    assert_eq!(stored(&cluster, &alice, "containers"), ["pyxis_lasting"]);
    cluster.assert_clean();
}

#[test]
fn the_hosts_later_mounts_reach_a_step_that_has_joined() {
    let cluster = start(Cluster::builder().nodes(1));
    let alice = cluster.user("alice");
    alice.run("mkdir -p data/later").success();
    let first = hold(
        &alice,
        &format!("{BOX} --container-image=busybox --container-mounts=./data:/data"),
        "",
        "",
    );
    let second = hold(&alice, &format!("{BOX}:exec"), "", "cat /data/later/file");
    let mount = "cd /home/alice/data; mount -t tmpfs later later; echo mounted >later/file";
    cluster.node(1).run(mount).success();
    assert_eq!(second.wait().lines(), ["ready", "mounted"]);
    first.wait().success();
}
