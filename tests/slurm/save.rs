//! `--container-save`.

use testbed::{Cluster, Proctrack, Shell, wait_until};

use crate::common::*;

fn listing(user: &Shell, file: &str) -> Vec<String> {
    user.run(&format!(
        "unsquashfs -lls -d '' {file} | grep -v ^d; unsquashfs -l -d '' {file}"
    ))
    .lines()
}

#[test]
fn a_saved_image_has_the_jobs_changes_and_nothing_of_the_host() {
    let user = user();
    user.write("data/file", "");
    user.run("pyxis import -o plain.sqsh docker://debian")
        .success();
    let options = "--container-mounts=./data:/mnt/deep/data --container-save=same.sqsh";
    assert_eq!(
        user.sbatch(&format!("--container-image=debian {options}"), "true")
            .wait()
            .state,
        "COMPLETED"
    );
    assert_eq!(listing(&user, "same.sqsh"), listing(&user, "plain.sqsh"));

    let script = "mkdir /new; echo text >/new/a; ln /new/a /new/b; ln -s a /new/c; touch -d @1000000000 /new/a; chmod 0 /new/a
        rm -r /usr/share/doc; mkdir /usr/share/doc; useradd someone; echo X=edited >>/etc/environment; exit 3";
    let output = user.run(&format!(
        "{DEBIAN} --container-remap-root --container-save=changed.sqsh sh -ec '{script}'"
    ));
    assert_eq!(
        output
            .says(&format!(" to {}/changed.sqsh", user.home()))
            .says("pyxis: exported container pyxis_")
            .code,
        3
    );
    let check = "stat -c \"%h %Y\" /new/a; cat /new/c; ls /usr/share/doc; echo $X";
    assert_eq!(
        user.run(&format!(
            "srun --container-image=changed.sqsh sh -ec '{check}'"
        ))
        .lines(),
        ["2 1000000000", "text", "edited"]
    );
    let accounts = user
        .run("unsquashfs -cat changed.sqsh etc/passwd etc/passwd- etc/group-")
        .success();
    assert!(
        accounts.contains("someone") && !accounts.contains(user.name()),
        "{accounts}"
    );
    assert!(
        listing(&user, "changed.sqsh")
            .iter()
            .any(|line| line.starts_with("---------- root/root") && line.ends_with("/new/a"))
    );
    user.run("unsquashfs -quiet -no-progress -d out changed.sqsh usr/share/doc")
        .success();
    assert_eq!(
        rustix::fs::listxattr(user.path("out/usr/share/doc"), &mut [0u8; 0]),
        Ok(0)
    );
}

#[test]
fn a_save_is_reproducible() {
    let user = user().env("SOURCE_DATE_EPOCH", "1000000000");
    for node in ["node1", "node2"] {
        user.run(&format!(
            "{BUSYBOX} -w {node} --container-save=%N.sqsh sh -c 'echo same >/file'"
        ))
        .success();
    }
    user.run("cmp node1.sqsh node2.sqsh").success();
}

#[test]
fn a_target_that_cannot_be_written_is_refused_before_the_command() {
    let user = user();
    for (target, message) in [
        ("/etc/out.sqsh", "Permission denied"),
        ("absent/out.sqsh", "No such file"),
        ("/home", "is a directory"),
    ] {
        assert_eq!(
            user.run(&format!("{BUSYBOX} --container-save={target} echo ran"))
                .fails_with(message)
                .stdout,
            ""
        );
    }
}

#[test]
fn several_nodes_save_over_the_running_image() {
    let user = user();
    make_sqsh(&user, "image.sqsh", "");
    user.run("cd tree; srun -N2 -n4 --chdir=/ --container-image=$HOME/image.sqsh --container-save=../image.sqsh sh -c 'hostname >/by'").success();
    assert!(
        user.run("srun --container-image=image.sqsh cat /by")
            .success()
            .starts_with("node")
    );
    assert_eq!(
        user.run("ls -A").lines(),
        ["busybox.tar", "image.sqsh", "tree"]
    );
    assert_tidy(cluster(), &user);
}

#[test]
fn a_cancelled_job_with_a_background_writer_is_saved() {
    let user = user();
    let script = "echo work >/result; (trap '' TERM; while :; do date >>/log; touch /f$RANDOM; done) & echo ready; sleep 600";
    for signal in ["", "--signal=KILL"] {
        let job = user.sbatch(
            "-w node1 --container-image=busybox --container-save=%j.sqsh",
            script,
        );
        job.wait_for_output("ready");
        user.run(&format!("scancel {signal} {}", job.id)).success();
        let end = job.wait();
        assert!(
            end.state == "CANCELLED" && end.output.contains("exported"),
            "{}",
            end.output
        );
        assert_eq!(
            user.run(&format!("unsquashfs -cat {}.sqsh result", job.id))
                .success(),
            "work"
        );
    }
    assert_tidy(cluster(), &user);
}

#[test]
fn a_job_that_hits_its_time_limit_is_saved() {
    let user = user();
    let job = user.sbatch(
        "--container-image=busybox --container-save=out.sqsh",
        "echo work >/result; echo ready; sleep 600",
    );
    job.wait_for_output("ready");
    cluster()
        .user("root")
        .run(&format!("scontrol update job={} EndTime=now+1", job.id))
        .success();
    assert_eq!(job.wait().state, "TIMEOUT");
    assert_eq!(
        user.run("unsquashfs -cat out.sqsh result").success(),
        "work"
    );
}

#[test]
fn a_full_disk_keeps_the_old_file_and_the_container() {
    let cluster = start(Cluster::builder().nodes(1).shared_disk("small", 8));
    let alice = cluster.user("alice");
    make_sqsh(&alice, "/shared/small/image.sqsh", "");
    let before = alice.run("md5sum /shared/small/*").success();
    let output = alice.run(
        "srun --container-image=/shared/small/image.sqsh --container-save=/shared/small/image.sqsh \
         sh -c 'head -c 20000000 /dev/urandom >/big'",
    );
    output
        .fails_with("No space left")
        .says("--container-save failed");
    assert_eq!(
        alice
            .run("md5sum /shared/small/*; rm /shared/small/*")
            .success(),
        before
    );
    alice.run(&recovery(&output.stderr)).success();
    assert_eq!(
        alice
            .run("srun --container-image=rescued.sqsh stat -c %s /big")
            .success(),
        "20000000"
    );
    assert!(
        !alice
            .run("ls -A . /shared/small")
            .success()
            .contains(".pyxis")
    );
    cluster.assert_clean();
}

#[test]
fn a_killed_or_overlong_save_keeps_the_container_and_the_node() {
    for proctrack in [Proctrack::Cgroup, Proctrack::Linuxproc] {
        let builder = Cluster::builder()
            .nodes(1)
            .proctrack(proctrack)
            .slurm_conf("KillWait=1");
        interrupt_saves(&start(builder.slurm_conf("UnkillableStepTimeout=9")));
    }
}

#[test]
#[ignore = "needs Slurm 24.11: make test-releases"]
fn since_24_11_saves_are_watched_under_contain_spank() {
    let builder = (Cluster::builder().nodes(1).private_tmp())
        .slurm_conf("SlurmdParameters=config_overrides,contain_spank")
        .slurm_conf("KillWait=1");
    interrupt_saves(&start(builder.slurm_conf("UnkillableStepTimeout=9")));
}

fn interrupt_saves(cluster: &Cluster) {
    // One task's SIGKILL is not the step's, and takes no time from the save.
    let task = "sh -c 'test $SLURM_PROCID = 0 || kill -KILL $$; sleep 7; head -c 50000000 /dev/urandom >/noise'";
    let output = cluster
        .user("bob")
        .run(&format!("{BUSYBOX} -n2 --container-save=out.sqsh {task}"));
    output.says("exported");
    let alice = cluster.user("alice");
    let is_save = |process: &testbed::Process| process.command.ends_with("helper save");
    for interruption in [
        "scancel --me",
        "scancel $(squeue --me -hs -o %i | grep -v extern)",
    ] {
        alice
            .run("echo old >out.sqsh; rm -f rescued.sqsh")
            .success();
        // With the default compressor the save may be over before a busy machine has stopped it.
        let step = hold(
            &alice.env("ENROOT_SQUASH_OPTIONS", "-comp xz"),
            &format!("{BUSYBOX} --container-save=out.sqsh"),
            "echo work >/result; head -c 100000000 /dev/urandom >/noise",
            "",
        );
        // The helper names the container first, and is stopped as soon as it has.
        let output = std::thread::scope(|scope| {
            let step = scope.spawn(|| step.wait());
            wait_until("the container has a name", || {
                alice.run("grep -q export .pyxis-unsaved-*").code == 0
            });
            let helper = cluster.processes().into_iter().find(is_save).unwrap();
            alice
                .run(&format!(
                    "kill -STOP {0}; {interruption}; while kill -STOP {0}; do sleep 0.01; done",
                    helper.pid
                ))
                .success();
            step.join().unwrap()
        });
        output.fails_with("did not finish");
        assert_eq!(alice.read("out.sqsh"), "old\n");
        let name = recovery(&output.stderr)
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned();
        alice
            .run(&format!(
                "srun --container-name={} rm /noise; {}",
                &name["pyxis_".len()..],
                recovery(&output.stderr)
            ))
            .success();
        assert_eq!(
            alice.run("unsquashfs -cat rescued.sqsh result").success(),
            "work"
        );
    }
    cluster.assert_clean();
}

#[test]
fn a_failed_save_outlasts_the_step_or_the_job_that_owns_the_container() {
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .plugin_arguments("container_scope=job"),
    );
    let alice = cluster.user("alice");
    let owner = hold(&alice, BUSYBOX, "echo $SLURM_JOB_ID.$SLURM_STEP_ID", "");
    let label = owner.stdout().lines().next().unwrap().to_owned();
    let fail = |name: &str| {
        let options = format!("--container-name={name} --container-save=out/image.sqsh");
        alice.run("mkdir out").success();
        let step = hold(
            &alice,
            &format!("{BUSYBOX} {options}"),
            &format!("echo {name} >/result"),
            "",
        );
        alice.run("rmdir out").success();
        (
            name.to_owned(),
            step.wait().fails_with("once it has ended").stderr.clone(),
        )
    };
    let failures = [fail(&label), fail("scoped")];
    owner.wait().success();
    cluster.assert_clean();
    for (name, message) in failures {
        let result = format!(
            "{}; unsquashfs -cat rescued.sqsh result; rm rescued.sqsh",
            recovery(&message)
        );
        assert_eq!(alice.run(&result).success(), name);
    }
}

#[test]
fn the_changes_can_be_had_when_the_image_has_been_overwritten() {
    let user = user();
    make_sqsh(&user, "image.sqsh", "");
    let srun = "srun -w node1 --container-image=image.sqsh --container-save=out.sqsh";
    let step = hold(
        &user,
        srun,
        "md5sum /bin/busybox; rm /bin/ls; echo work >/result",
        "",
    );
    user.run("echo more >>image.sqsh").success();
    let export = recovery(&step.wait().fails_with("changed").stderr);
    user.run(&export).fails_with("--changes-only");
    let output = user.run(&format!(
        "{export} --changes-only; unsquashfs -cat rescued.sqsh result"
    ));
    assert_eq!(output.success(), "work");
}
