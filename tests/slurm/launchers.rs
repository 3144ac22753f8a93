//! The srun options and `enroot` commands of well-known launchers, in the order that they use them.

use testbed::{Cluster, Shell, Tar, fixtures, wait_until};

use crate::common::*;

fn containers_on_all_nodes(cluster: &Cluster, user: &Shell) -> Vec<String> {
    let list = |node| user.on(node).run("enroot list").lines();
    cluster.nodes().iter().flat_map(list).collect()
}

/// MLPerf's `run.sub` clears the nodes, imports its image to shared storage, makes a named container
/// once, and runs every later step in that with mounts of its own.
const MLPERF: &str = r#"#!/bin/bash
set -euo pipefail
clear_nodes() {
    srun --ntasks=$SLURM_JOB_NUM_NODES bash -c 'names=$(enroot list); [ -z "$names" ] || enroot remove -f $names'
}
clear_nodes
trap clear_nodes TERM EXIT
file=$PWD/${SLURM_JOB_ID}_bench.squashfs name=bench_$SLURM_JOB_ID
srun -N1 --ntasks=1 enroot import --output $file 'docker://nvcr.io#mlperf/bench:v1'
srun --ntasks=$SLURM_JOB_NUM_NODES --container-image=$file --container-name=$name true
rm $file
mkdir -p results/run checkpoints
mounts=./results:/results,$PWD/data:/data:ro,$PWD/checkpoints:/results/run/checkpoints
for SEED in 1 2; do
    export SEED
    srun -l --mpi=pmix --no-container-mount-home --kill-on-bad-exit=1 --ntasks=4 --ntasks-per-node=2 \
        --container-name=$name --container-mounts=$mounts,$mounts --container-workdir=/workspace \
        --container-env=SEED ./train | sort >results/$SEED.log
    srun --nodes=1 --ntasks=1 --container-name=$name --container-mounts=$(realpath results):/results \
        --container-workdir=/results sh -c 'cat $SEED.log; test ! -e /data/set'
done
"#;

#[test]
fn mlperfs_run_sub_trains_through_pmix_beside_a_container_that_it_removes() {
    let train = "#!/bin/sh -e
        touch /results/run/checkpoints/$SEED.$RANK; touch /data/set 2>&- && exit 1
        echo seed $SEED rank $RANK/$WORLD_SIZE local $LOCAL_RANK $MASTER_ADDR $(cat /data/set)";
    let image = busybox_with(Tar::new().executable("workspace/train", train));
    (cluster().registry()).push("mlperf/bench:v1", &image.env("PYTORCH_VERSION=2.3"));
    let user = with_enroot(&user());
    user.write("data/set", "samples");
    let notebook = format!("{BUSYBOX} -w node2 --container-name=notebook");
    let notebook = hold(&user, &notebook, "echo unharmed >/file", "cat /file");

    let mut lines = user
        .sbatch("-N2 --ntasks-per-node=2", MLPERF)
        .wait()
        .lines();
    lines.retain(|line| line.contains("seed"));
    let line = |(seed, rank)| {
        format!(
            "{rank}: seed {seed} rank {rank}/4 local {} node1 samples",
            rank % 2
        )
    };
    let expected = [1, 2]
        .into_iter()
        .flat_map(|seed| (0..4).map(move |rank| (seed, rank)));
    assert_eq!(lines, expected.map(line).collect::<Vec<_>>());
    assert_eq!(user.run("ls checkpoints").lines().len(), 8);
    assert_eq!(notebook.wait().lines(), ["ready", "unharmed"]);
    assert_tidy(cluster(), &user);
    assert_eq!(containers_on_all_nodes(cluster(), &user), [""; 0]);
}

/// SkyPilot keeps a container running on each node as root, with the real home mounted at its own
/// path. It counts on `~` being the container's own.
const SKYPILOT: &str = r#"#!/bin/bash
trap 'srun --overlap --nodes=2 --ntasks-per-node=1 enroot remove -f pyxis_sky && echo removed' EXIT
trap 'exit 0' TERM
mkdir ready
srun --nodes=2 mkdir -p /tmp/ccache_$UID
srun --overlap --label --unbuffered --nodes=2 --ntasks-per-node=1 --container-image=debian \
    --container-name=sky:create --container-mounts=$HOME:$HOME,/tmp/ccache_$UID:/var/cache/ccache \
    --container-remap-root --no-container-mount-home --container-writable bash -ec "
        apt-get update -qq; apt-get install -qq greeter
        echo 'alias sudo=' >>~/.bashrc; touch $HOME/ready/\$SLURM_PROCID; sleep infinity" &
until [ $(ls ready | wc -l) = 2 ]; do kill -0 $! || exit 1; sleep 0.1; done
echo provisioned
wait
"#;

#[test]
fn skypilot_provisions_its_containers_without_touching_the_real_home() {
    let user = with_enroot(&user());
    user.write(".bashrc", "# mine\n");
    let job = user.sbatch("--nodes=2 --wait-all-nodes=1 --no-requeue", SKYPILOT);
    job.wait_for_output("provisioned");

    for node in ["node1", "node2"] {
        let output = user.run(&format!(
            "srun --unbuffered --quiet --overlap --jobid={} --nodelist={node} --nodes=1 --ntasks=1 \
                --container-remap-root --container-name=sky:exec bash -ec '
                mkdir -p ~/.ssh; echo key >>~/.ssh/authorized_keys; touch /var/cache/ccache/object
                echo $(id -u) $USER ~ $(hostname); tail -n1 ~/.bashrc; dpkg -s greeter | grep Status'",
            job.id
        ));
        let identity = format!("0 root /root {node}");
        assert_eq!(
            output.lines(),
            [&identity, "alias sudo=", "Status: install ok installed"]
        );
    }
    assert_eq!(user.run("cat .bashrc; test ! -e .ssh").success(), "# mine");

    user.run(&format!("scancel --signal=TERM --full {}", job.id))
        .success();
    assert!(job.wait().lines().contains(&"removed".to_owned()));
    assert_tidy(cluster(), &user);
    assert_eq!(containers_on_all_nodes(cluster(), &user), [""; 0]);
}

/// NeMo-Run starts Ray's head and workers in named containers, which edit their image's files. It
/// polls the head from steps that join it, and then runs the driver in it without GPUs.
const RAY: &str = r#"#!/bin/bash
set -euo pipefail
common="--container-image=nemo --no-container-mount-home --mpi=pmix -p $SLURM_JOB_PARTITION --gres=gpu:2
    --container-mounts $PWD/run:$PWD/run,$PWD/run:/nemo_run --container-workdir=$PWD/run --nodes=1 --ntasks=1"
daemon='sed -i s/stock/patched/ /opt/ray/nsight.py; echo $(hostname) $(ls /dev/nvidia?) >/launch.sh
    cp /launch.sh /tmp/session; mv /launch.sh started.$(hostname); until [ -e ENDED ]; do sleep 0.1; done'
in_head="--overlap --container-name=ray-head --nodes=1 --ntasks=1 -w node1"
srun $common --container-name=ray-head -w node1 -o run/head.log sh -ec "$daemon" &
head=$!
until [ -e run/started.node1 ] && srun $in_head cat /tmp/session; do kill -0 $head; sleep 0.1; done
srun $common --container-name=ray-worker-1 --exact -w node2 -o run/worker.log sh -ec "$daemon" &
worker=$!
until [ -e run/started.node2 ]; do kill -0 $worker; sleep 0.1; done
srun --no-container-mount-home --gpus=0 $in_head --container-workdir=/nemo_run \
    sh -c 'cat /opt/ray/nsight.py started.node2'
echo idle
wait $head
wait $worker
"#;

#[test]
fn nemo_runs_ray_cluster_starts_through_pmix_and_is_polled_driven_and_attached_to() {
    let cluster = Cluster::builder().nvidia_gpus(2).start();
    let files = Tar::new().file("opt/ray/nsight.py", "stock\n").gzip();
    (cluster.registry()).push("library/nemo", &fixtures::busybox().layer(files));
    let alice = cluster.user("alice");
    // The second job finds the first one's containers, since nothing removes them.
    for _ in 0..2 {
        alice.run("rm -rf run; mkdir run").success();
        let job = alice.sbatch("--nodes=2 --gres=gpu:2", RAY);
        job.wait_for_output("idle");
        let attached = alice.spawn(&format!(
            "script -qec \"srun --no-container-mount-home --gres=gpu:2 --overlap --container-name=ray-worker-1 \
                --container-workdir=$PWD/run --nodes=1 --ntasks=1 -w node2 --jobid {} \
                --pty sh -c 'test -t 0 && cat /tmp/session && touch ENDED'\" /dev/null",
            job.id
        ));
        let [head, worker] = [1, 2].map(|n| format!("node{n} /dev/nvidia0 /dev/nvidia1"));
        wait_until("the shell ends", || attached.has_ended());
        assert_eq!(attached.wait().lines().last().unwrap().trim(), worker);
        assert_eq!(job.wait().lines(), [&head, "patched", &worker, "idle"]);
    }
    cluster.assert_clean();
}
