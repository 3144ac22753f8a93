//! A container has exactly its step's GPUs.

use testbed::gpus::Tree;
use testbed::{Cluster, Shell, fixtures};

use crate::common::*;

const NVIDIA: &str = "sh -c 'echo $(ls /dev | grep nvidia) [$CUDA_VISIBLE_DEVICES]'";
const SHARED: &str = "nvidia-uvm nvidia-uvm-tools";
const AMD: &str = "sh -c 'echo $(ls /dev/kfd /dev/dri/* 2>/dev/null) [$ROCR_VISIBLE_DEVICES] [$CUDA_VISIBLE_DEVICES]'";

fn seen(user: &Shell, options: &str, task: &str) -> Vec<String> {
    user.run(&format!("{BUSYBOX} -w node1 {options} {task}"))
        .sorted_lines()
}

#[test]
fn the_main_job_runs_on_two_nodes_through_srun_and_sbatch() {
    let cluster = Cluster::builder()
        .nvidia_gpus(4)
        .host_setup("ln -s /shared /data")
        .start();
    cluster
        .registry()
        .push("team/train:v2", &fixtures::debian().workdir("/data"));
    let alice = cluster.user("alice");
    alice.write("/shared/train.py", "import glob, os, socket\nprint(socket.gethostname(), *sorted(glob.glob('/dev/nvidia?')), os.access('.', os.W_OK))\n");
    let options = "-N2 --gres=gpu:2 --container-image=registry.example/team/train:v2 --container-mounts=/data:/data:ro";
    let expected = [
        "node1 /dev/nvidia0 /dev/nvidia1 False",
        "node2 /dev/nvidia0 /dev/nvidia1 False",
    ];
    assert_eq!(
        alice
            .run(&format!("srun {options} python3 train.py"))
            .sorted_lines(),
        expected
    );
    let job = alice.sbatch(
        "",
        &format!("#SBATCH {options}\npython3 train.py; srun python3 train.py | sort"),
    );
    assert_eq!(job.wait().lines(), [expected[0], expected[0], expected[1]]);
    cluster.assert_clean();
}

#[test]
fn nvidia_gpus_are_the_steps_own() {
    for constrained in [true, false] {
        let cluster = start(
            Cluster::builder()
                .nodes(1)
                .nvidia_gpus(4)
                .device("/dev/nvidia7", 195, 7)
                .constrain_devices(constrained),
        );
        let (alice, bob) = (cluster.user("alice"), cluster.user("bob"));
        let other = hold(
            &bob,
            &format!("{BUSYBOX} --gres=gpu:1"),
            "",
            "ls /dev/nvidia?",
        );
        let two = format!("{SHARED} nvidia1 nvidia2 nvidiactl");
        assert_eq!(
            seen(&alice, "--gres=gpu:2", NVIDIA),
            [format!("{two} [0,1]")]
        );
        // A cgroup hides the other task's GPU. Without one, the variable must pick among both.
        let second = if constrained { 0 } else { 1 };
        assert_eq!(
            seen(&alice, "-n2 --gpus-per-task=1", NVIDIA),
            [format!("{two} [0]"), format!("{two} [{second}]")]
        );

        let forger = [
            "NVIDIA_VISIBLE_DEVICES=all",
            "CUDA_VISIBLE_DEVICES=0,1",
            "SLURM_STEP_GPUS=0,1",
            "SLURM_JOB_GPUS=0,1",
        ];
        let forger = forger
            .iter()
            .filter_map(|entry| entry.split_once('='))
            .fold(alice.clone(), |user, (name, value)| user.env(name, value));
        assert_eq!(seen(&forger, "", NVIDIA), ["[]"]);
        assert_eq!(
            forger
                .sbatch("--container-image=busybox", NVIDIA)
                .wait()
                .lines(),
            ["[]"]
        );
        assert_eq!(
            seen(&forger, "--gres=gpu:1", NVIDIA),
            [format!("{SHARED} nvidia1 nvidiactl [0]")]
        );
        assert_eq!(other.wait().lines(), ["ready", "/dev/nvidia0"]);
    }
}

#[test]
fn amd_gpus_are_the_steps_own() {
    for constrained in [true, false] {
        let cluster = start(
            Cluster::builder()
                .nodes(1)
                .amd_gpus(4)
                .constrain_devices(constrained),
        );
        let alice = cluster.user("alice");
        let _other = hold(&cluster.user("bob"), "srun --gres=gpu:1", "", "");
        let two = "/dev/dri/renderD129 /dev/dri/renderD130 /dev/kfd";
        assert_eq!(
            seen(&alice, "--gres=gpu:2", AMD),
            [format!("{two} [0,1] [0,1]")]
        );
        let second = if constrained { 0 } else { 1 };
        assert_eq!(
            seen(&alice, "-n2 --gpus-per-task=1", AMD),
            [format!("{two} [0] [0]"), format!("{two} [{second}] [0]")]
        );
        assert_eq!(
            seen(&alice.env("ROCR_VISIBLE_DEVICES", "0"), "", AMD),
            ["[] []"]
        );
    }
}

#[test]
fn sixty_two_amd_partitions_come_with_the_render_group() {
    let builder = Tree::new()
        .amd_gpus(8, 8)
        .install(Cluster::builder().nodes(1));
    let builder =
        builder.node_setup("chgrp research /dev/kfd /dev/dri/*; chmod 660 /dev/kfd /dev/dri/*");
    let cluster = start(builder.gres("gpu:64", "Name=gpu File=/dev/dri/renderD[128-191]"));
    let task = "sh -c 'ls /dev/dri | grep -c render; ls /dev/dri | grep -c card; test -w /dev/kfd -a -w /dev/dri/renderD189 && cat /dev/kfd 2>&1 | grep -c \"No such device\"'";
    assert_eq!(
        seen(&cluster.user("alice"), "--gres=gpu:62", task),
        ["1", "62", "62"]
    );
}

#[test]
fn a_joining_step_has_its_own_gpus() {
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .nvidia_gpus(4)
            .constrain_devices(false),
    );
    let alice = cluster.user("alice");
    let first = hold(
        &alice,
        &format!("{BUSYBOX} --container-name=box --gres=gpu:1"),
        "",
        "ls /dev/nvidia?",
    );
    assert_eq!(
        seen(&alice, "--container-name=box:exec --gres=gpu:1", NVIDIA),
        [format!("{SHARED} nvidia1 nvidiactl [0]")]
    );
    assert_eq!(seen(&alice, "--container-name=box:exec", NVIDIA), ["[]"]);
    assert_eq!(first.wait().lines(), ["ready", "/dev/nvidia0"]);
}

#[test]
fn fabrics_and_a_sites_nodes_are_there_by_default() {
    let builder = Tree::new()
        .fabrics()
        .node("/dev/special7", 504, 7)
        .node("/dev/other", 504, 8)
        .install(Cluster::builder().nodes(1));
    let cluster = start(builder.settings("[devices]\nnodes = [\"/dev/special*\"]\n"));
    let (alice, task) = (
        cluster.user("alice"),
        "sh -c 'echo $(cd /dev; ls -d infiniband/* cxi* gdr* special* other 2>/dev/null)'",
    );
    assert_eq!(
        seen(&alice, "", task),
        [
            "cxi0 gdrdrv infiniband/rdma_cm infiniband/uverbs0 infiniband/uverbs1 infiniband/uverbs2 special7"
        ]
    );
    let narrowed = alice.env("MELLANOX_VISIBLE_DEVICES", "0");
    assert_eq!(
        seen(&narrowed, "", task),
        ["cxi0 gdrdrv infiniband/rdma_cm infiniband/uverbs1 infiniband/uverbs2 special7"]
    );
}
