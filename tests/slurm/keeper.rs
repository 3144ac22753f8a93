//! A keeper lasts as long as its step needs it, and no longer.

use testbed::{Cluster, Process, wait_until};

use crate::common::*;

fn keeper_of(cluster: &Cluster, user: &testbed::Shell) -> Option<Process> {
    let is_keeper =
        |process: &Process| process.uid == user.uid() && process.command.ends_with("helper keeper");
    cluster.processes().into_iter().find(is_keeper)
}

#[test]
fn tasks_that_outlive_slurmstepd_keep_their_container() {
    let cluster = start(Cluster::builder().nodes(1));
    for image in ["busybox --container-name=box", "./image.sqsh"] {
        let user = cluster.new_user();
        make_sqsh(&user, "image.sqsh", "echo served >unread");
        let task = "echo $SLURM_JOB_ID.$SLURM_STEP_ID $PPID ready; exec >/work/out 2>&1; echo first >/tmp/mark
            until [ -e /work/go ]; do sleep 0.1; done; cat /unread 2>/dev/null; echo last >/file; cat /file";
        let mut step = user.spawn(&format!(
            "srun --container-mounts=.:/work --container-image={image} sh -c '{task}'"
        ));
        let printed = step.wait_for_output("ready");
        let [label, stepd, ..] = printed.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{printed}");
        };
        wait_until("the task has left its output", || user.path("out").exists());
        cluster
            .node(1)
            .run(&format!(
                "kill -KILL {stepd}; while kill -0 {stepd}; do sleep 0.1; done"
            ))
            .success();

        // A second mount of the same files would have a new `/tmp`.
        let name = if image.ends_with("box") { "box" } else { label };
        let joined = user.run(&format!("srun --container-name={name} cat /tmp/mark"));
        assert_eq!(joined.success(), "first");
        user.write("go", "");
        wait_until("the keeper has ended", || {
            keeper_of(&cluster, &user).is_none()
        });
        if name == "box" {
            assert_eq!(
                user.run("srun --container-name=box cat /file").success(),
                "last"
            );
        } else {
            assert_eq!(user.read("out"), "served\nlast\n");
        }
        wait_until("the keeper has cleaned up", || {
            stored(&cluster, &user, "steps").is_empty()
        });
    }
}

#[test]
fn a_lack_of_descriptors_ends_neither_joining_nor_the_relay() {
    let user = user();
    let script = "echo ready; until [ -e /work/short ]; do sleep 0.1; done
        sinfo --version >/dev/null 2>&1; echo tried; until [ -e /work/go ]; do sleep 0.1; done
        sinfo --version | grep -c slurm";
    let options =
        "-w node1 --container-image=busybox --container-name=box --container-mounts=.:/work";
    let job = user.sbatch(options, script);
    job.wait_for_output("ready");
    let keeper = keeper_of(cluster(), &user).unwrap().pid;
    let limit = |count: u32| {
        user.run(&format!("prlimit --pid {keeper} --nofile={count}:"))
            .success()
    };

    // Each `accept` has its descriptor already, so it is the one after these calls that fails.
    limit(3);
    user.run(&format!("touch short; {ON_NODE1} pyxis list --fancy"))
        .success();
    job.wait_for_output("tried");
    limit(1024);
    user.run(&format!(
        "{ON_NODE1} --container-name=box:exec touch /work/go"
    ))
    .success();
    assert_eq!(job.wait().lines(), ["ready", "tried", "1"]);
}

#[test]
fn a_script_that_leaves_an_srun_behind_ends_without_a_complaint() {
    let user = user();
    // The stubs race with Slurm's last SIGKILL, so there are several jobs.
    for _ in 0..3 {
        let job = user.sbatch("--container-image=busybox", "srun sleep 30 & sleep 1");
        let end = job.wait();
        assert_eq!(end.state, "COMPLETED");
        assert!(!end.output.contains("keeper"), "{}", end.output);
    }
    cluster().assert_nothing_left_of(&user);
}
