//! MPI and PyTorch, with the examples of docs/using.md.

use std::time::Duration;

use testbed::{Cluster, fixtures};

use crate::common::*;

#[test]
fn an_mpi_program_reduces_across_two_nodes_through_pmix() {
    let user = user();
    cluster().registry().push("team/mpi", &fixtures::open_mpi());
    user.write("allreduce.py", example("mpi4py"));
    // The nodes of the test cluster have only loopback between them.
    let user = user
        .env("OMPI_MCA_btl_tcp_if_include", "lo")
        .env("OMPI_MCA_btl", "self,vader,tcp");
    let lines = user.run(&example("--mpi=pmix")).sorted_lines();
    assert_eq!(
        lines,
        [
            "node1: rank 0, sum 6",
            "node1: rank 1, sum 6",
            "node2: rank 2, sum 6",
            "node2: rank 3, sum 6"
        ]
    );
}

#[test]
fn a_pmi2_program_finds_its_peers() {
    let user = user();
    cluster()
        .registry()
        .push("team/pmi2", &fixtures::open_mpi());
    user.write(
        "pmi2.py",
        "import ctypes as c\npmi = c.CDLL('libpmi2.so.0')\nspawned, size, rank, app = (c.c_int() for _ in range(4))\n\
         assert pmi.PMI2_Init(*map(c.byref, (spawned, size, rank, app))) == 0\nassert pmi.PMI2_KVS_Fence() == 0\n\
         print(f'{rank.value} of {size.value}')\npmi.PMI2_Finalize()\n",
    );
    let srun = "srun -N2 --mpi=pmi2 --container-image=registry.example/team/pmi2 --container-mount-cwd python3 pmi2.py";
    assert_eq!(user.run(srun).sorted_lines(), ["0 of 2", "1 of 2"]);
}

#[test]
fn a_pytorch_image_gets_its_variables() {
    let (user, srun) = (
        user(),
        srun_in("torchless", &fixtures::busybox().env("PYTORCH_VERSION=2")),
    );
    let task = "sh -c 'echo $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $((MASTER_PORT - SLURM_JOB_ID % 4536)) $OMP_NUM_THREADS'";
    let expected = [
        "0 0 3 node1 61000 1",
        "1 1 3 node1 61000 1",
        "2 0 3 node1 61000 1",
    ];
    assert_eq!(
        user.run(&format!("{srun} -N2 -n3 {task}")).sorted_lines(),
        expected
    );
    assert_eq!(
        user.env("MASTER_ADDR", "mine")
            .env("RANK", "9")
            .run(&format!("{srun} {task}"))
            .success(),
        "0 0 1 mine 61000"
    );
    assert_eq!(
        user.run(&format!("{BUSYBOX} sh -c 'echo $RANK$MASTER_PORT'"))
            .success(),
        ""
    );
    let job = user.sbatch(
        "-N2 --container-image=torchless",
        "srun --no-container sh -c 'echo [$RANK]'; srun sh -c 'echo $RANK $WORLD_SIZE' | sort",
    );
    assert_eq!(job.wait().lines(), ["[]", "[]", "0 2", "1 2"]);
}

#[test]
#[ignore = "builds and pulls a 6 GB image: `make test-heavy` runs it"]
fn heavy_pytorch_trains_across_two_nodes() {
    let cluster = Cluster::builder()
        .nvidia_gpus(4)
        .host_setup("mkdir /datasets")
        .start();
    cluster
        .registry()
        .push("nvidia/pytorch:24.03-py3", &fixtures::pytorch());
    let alice = cluster
        .user("alice")
        .env("GLOO_SOCKET_IFNAME", "lo")
        .patience(Duration::from_secs(1200));
    alice.write("train.py", example("import torch"));
    alice.write("job.sh", example("torchrun"));
    let output = alice.run("sbatch --wait -Q -o job.out job.sh || { cat job.out; false; }; grep -o 'rank . of 8: weight [0-9.]\\{4\\}' job.out");
    let expected: Vec<_> = (0..8)
        .map(|rank| format!("rank {rank} of 8: weight 3.00"))
        .collect();
    assert_eq!(output.sorted_lines(), expected);
    cluster.assert_clean();
}

#[test]
#[ignore = "installs submitit from PyPI: `make test-heavy` runs it"]
fn heavy_submitit_requeues_a_containerised_job() {
    let packages = fixtures::python_package("submitit", "1.5.4");
    let cluster = Cluster::builder().nodes(1).start();
    let image = fixtures::debian().layer(packages.clone());
    cluster.registry().push("team/submitit", &image);
    let alice = cluster.user("alice").patience(Duration::from_secs(600));
    alice.write("packages.tar.gz", packages.blob.bytes());
    alice.write("submit.py", include_str!("submit.py"));
    let submit = |options: &str| {
        let path = "PYTHONPATH=usr/local/lib/python3.11/dist-packages";
        alice.run(&format!(
            "tar -xzf packages.tar.gz; {path} python3 submit.py {options}"
        ))
    };
    assert_eq!(
        submit("--container-slurm-commands").success(),
        "restart 1 went on from step 1 in a container"
    );
    submit("").fails_with("No such file or directory: 'scontrol'");
    cluster.assert_clean();
}
