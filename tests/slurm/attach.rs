//! `pyxis attach`.

use testbed::{Cluster, wait_until};

use crate::common::*;

#[test]
fn a_command_in_a_pipe_has_the_containers_mounts_variables_and_directory() {
    let user = user();
    user.write("data/file", "mounted");
    let options =
        "-w node2 --container-mounts=./data:/data --container-workdir=/data --container-env=A=job";
    for (more, uid) in [
        ("", user.uid()),
        ("--container-remap-root --container-readonly", 0),
    ] {
        let (step, job) = hold_job(
            &user,
            &format!("{BUSYBOX} {options} {more}"),
            "echo made >/tmp/made",
        );
        // The caller's own variables would otherwise count as srun's options.
        let user =
            (user.env("A", "caller").env("PYXIS_ENVIRONMENT", "none")).env("SLURM_NTASKS", "9");
        let attach = |command: &str| user.run(&format!("pyxis attach {job} {command}"));
        let task = "sh -c 'echo $(hostname) $(cat file /tmp/made) $A $(id -u) $SLURM_STEP_ID; test ! -t 1; echo $? >&2'";
        let output = attach(task);
        assert_eq!(output.success(), format!("node2 mountedmade job {uid} 0"));
        output.says("0\n");
        let echo = format!(
            "head -c 5000000 /dev/urandom >sent; pyxis attach {job}.0 cat <sent | cmp - sent"
        );
        user.run(&echo).success();
        assert_eq!(
            user.run(&format!("echo 'echo $A' | pyxis attach {job}"))
                .success(),
            "job"
        );
        assert_eq!(attach("echo a : -n1 -- '' b").success(), "a : -n1 --  b");
        assert_eq!(attach("sh -c 'exit 7' || echo $?").success(), "7");
        let missing = attach("no-such -w x || echo $?");
        assert_eq!(
            missing
                .says("cannot run \"no-such\" in the container")
                .success(),
            "127"
        );
        step.wait().success();
    }
    cluster().assert_nothing_left_of(&user);
}

#[test]
fn a_shell_has_a_terminal_of_the_containers_own() {
    let user = user();
    let (step, job) = hold_job(&user, &format!("{BUSYBOX} --container-env=PS1=prompt:"), "");
    let shown = on_terminal(&user, &format!("pyxis attach {job}"), &SHELL_DIALOGUE);
    assert!(shown.ends_with("exit 5"), "{shown}");
    step.wait().success();
}

#[test]
fn an_interrupt_reaches_a_command_in_a_pipe() {
    let user = user();
    let (step, job) = hold_job(&user, BUSYBOX, "");
    let command =
        "sh -c 'trap \"echo caught; exit 4\" INT; echo ready; while :; do sleep 0.1; done'";
    let shown = on_terminal(
        &user,
        &format!("exec pyxis attach {job} {command} </dev/null"),
        &["ready=>\x03"],
    );
    assert!(
        shown.contains("caught") && shown.ends_with("exit 4"),
        "{shown}"
    );
    step.wait().success();
}

#[test]
fn several_containers_are_listed_and_a_step_or_a_node_chooses() {
    let user = user();
    let script = "
        hold='echo $SLURM_STEP_ID >/tmp/step; echo ready $SLURM_STEP_ID $(hostname); exec sleep 600'
        srun --overlap -N2 sh -c \"$hold\" &
        until [ -e go ]; do sleep 0.1; done
        srun --overlap -N1 -n1 -w node2 --container-image=debian sh -c \"$hold\"";
    let job = user.sbatch(
        "-N2 -J Two.sh --container-image=busybox --container-mount-cwd",
        script,
    );
    job.wait_for_output("ready 0 node1");
    job.wait_for_output("ready 0 node2");
    user.write("go", "");
    job.wait_for_output("ready 1 node2");
    let id = job.id;
    let attach = |target: &str| {
        user.run(&format!(
            "pyxis attach {target} sh -c 'echo $(hostname; cat /tmp/step)'"
        ))
    };
    attach(&id.to_string()).fails_with(&format!(
        "job {id} has 3 containers: give one of these steps in its place\n  \
         {id}.batch  node1  docker.io/library/busybox:latest\n  {id}.0      node1  "
    ));
    attach(&format!("-w node2 {id}")).fails_with("has 2 containers on node2");
    assert_eq!(attach(&format!("{id}.batch")).success(), "node1");
    assert_eq!(attach("Two.sh.0").success(), "node1 0");
    assert_eq!(attach(&format!("{id}.0 -w node2")).success(), "node2 0");
    assert_eq!(attach(&format!("{id}.1")).success(), "node2 1");
    attach(&format!("{id}.1 -w node1")).fails_with(&format!(
        "step {id}.1 has no running container on node1; these steps have one"
    ));
    attach(&format!("{id} -w node9")).fails_with("does not have the node \"node9\"");
    let relayed = user.run(&format!("pyxis attach {id}.batch squeue -h -j {id} -o %j"));
    assert_eq!(relayed.success(), "Two.sh");
    user.run(&format!("scancel {id}")).success();
    assert_eq!(job.wait().state, "CANCELLED");
}

#[test]
fn the_steps_of_one_container_count_as_one_and_a_command_ends_with_its_step() {
    let user = user();
    let script =
        "srun --container-image=busybox --container-name=box sh -c 'echo first; exec sleep 600' &
        until grep -q first slurm-$SLURM_JOB_ID.out; do sleep 0.1; done
        srun --overlap --container-name=box sh -c 'echo second; exec sleep 600' & sleep 600";
    let job = user.sbatch("", script);
    job.wait_for_output("second");
    let mut attached = user.spawn(&format!(
        "pyxis attach {} sh -c 'echo step $SLURM_STEP_ID; sleep 600'",
        job.id
    ));
    attached.wait_for_output("step 0");
    user.run(&format!("scancel {}.0", job.id)).success();
    wait_until("the command has ended", || attached.has_ended());
    let step = user.run(&format!(
        "pyxis attach {} sh -c 'echo $SLURM_STEP_ID'",
        job.id
    ));
    assert_eq!(step.success(), "1");
    user.run(&format!("scancel {}", job.id)).success();
    cluster().assert_nothing_left_of(&user);
}

#[test]
fn tasks_of_arrays_and_components_of_heterogeneous_jobs_have_their_own_names() {
    let user = user();
    let hold = "echo ready >>ready; sleep 600";
    let options = "--container-image=busybox --container-mount-cwd";
    let array = user.sbatch(&format!("{options} --array=4,5"), hold).id;
    user.write(
        "het.sh",
        format!("#!/bin/sh\nsrun --het-group=0,1 {options} sh -c '{hold}'"),
    );
    let het = user
        .run("sbatch --parsable -w node1 : -w node2 het.sh")
        .success();
    wait_until("all have started", || {
        user.run("cat ready | wc -l").success() == "4"
    });
    let attach = |job: String| {
        user.run(&format!(
            "pyxis attach {job} sh -c 'echo ${{SLURM_ARRAY_TASK_ID:-$(hostname)}}'"
        ))
    };
    assert_eq!(attach(format!("{array}_4")).success(), "4");
    assert_eq!(attach(format!("{array}_5.batch")).success(), "5");
    assert_eq!(attach(format!("{het}+0")).success(), "node1");
    assert_eq!(attach(format!("{het}+1.0")).success(), "node2");
    user.run("scancel --me").success();
    cluster().assert_nothing_left_of(&user);
}

#[test]
fn a_job_that_cannot_be_entered_is_explained() {
    let (user, other) = (user(), user());
    let (step, job) = hold_job(&user, "srun", "");
    let held = user.sbatch("--hold --container-image=busybox", "true").id;
    for (caller, job, expected) in [
        (&user, &*job, "has no running container"),
        (&other, &job, "is another user's"),
        (&user, &held.to_string(), "is PENDING"),
        (&user, "9999999", "cannot find the job \"9999999\""),
        (&user, "nameless", "you have no running job \"nameless\""),
    ] {
        caller
            .run(&format!("pyxis attach {job} true"))
            .fails_with(expected);
    }
    user.run(&format!("scancel {held}")).success();
    step.wait().success();
}

#[test]
fn a_command_has_the_gpus_of_its_step_however_they_were_asked_for() {
    let types = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";
    let cluster = start(
        Cluster::builder()
            .nvidia_gpus(4)
            .gres("gpu:a:2,gpu:b:2", types),
    );
    let (alice, bob) = (cluster.user("alice"), cluster.user("bob"));
    let other = hold(&bob, "srun -w node1 --gres=gpu:1", "", "");
    // A node with no driver behind it gives ENXIO, unless the device cgroup denies it.
    let task = "sh -c 'echo $(cat /dev/nvidia? 2>&1 | grep \"No such device\" | grep -o \"nvidia.\") [$CUDA_VISIBLE_DEVICES]'";
    let both = "nvidia1 nvidia2 [0,1]";
    for (options, expected) in [
        ("-w node1", "[]"),
        ("-w node1 --gres=gpu:2", both),
        ("-w node1 --gres=gpu:b:2", "nvidia2 nvidia3 [0,1]"),
        ("-w node1 --gres=gpu:a:1,gpu:b:1", both),
        ("-N2 --gpus-per-node=2", both),
        ("-N2 --gpus=7", "nvidia1 nvidia2 nvidia3 [0,1,2]"),
        ("-w node1 -n2 --gpus-per-task=1", both),
        ("-w node1 -n2 --gpus=2 --ntasks-per-gpu=1", both),
        ("-w node1 --gres=gpu:2 -c4", both),
    ] {
        let job = alice.sbatch(
            options,
            &format!("{BUSYBOX} {options} sh -c 'echo ready $(hostname); sleep 600'"),
        );
        job.wait_for_output("ready node1");
        let seen = alice.run(&format!("pyxis attach {} {task}", job.id));
        assert_eq!(seen.success(), expected, "{options}");
        alice.run(&format!("scancel {}", job.id)).success();
        let _ = job.wait();
    }
    // Slurm gives an exclusive job's script all of the node's GPUs.
    for request in ["--gres=gpu:1", "--gpus=1"] {
        let options = format!("-w node2 --exclusive {request} --container-image=busybox");
        let job = alice.sbatch(&options, "echo ready; sleep 600");
        job.wait_for_output("ready");
        let seen = alice.run(&format!("pyxis attach {} {task}; scancel {0}", job.id));
        assert_eq!(seen.success(), "nvidia0 nvidia1 nvidia2 nvidia3 [0,1,2,3]");
    }
    let script = format!("srun -n1 --exact --gres=gpu:1 sh -c 'echo host; sleep 600' & until grep -q host slurm-$SLURM_JOB_ID.out; do sleep 0.1; done
        {BUSYBOX} -n1 --exact --gres=gpu:1 sh -c 'echo ready; sleep 600'");
    let job = alice.sbatch("-w node1 -n2 --gres=gpu:3", &script);
    job.wait_for_output("ready");
    assert_eq!(
        alice
            .run(&format!("pyxis attach {} {task}", job.id))
            .success(),
        "nvidia2 [0]"
    );
    alice.run(&format!("scancel {}", job.id)).success();
    other.wait().success();
    cluster.assert_clean();
}
