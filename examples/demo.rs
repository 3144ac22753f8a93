//! Runs a few container jobs on a throwaway cluster. With the argument `shell`, opens a shell there.

use std::io::{IsTerminal, stdin};
use std::time::Instant;

use testbed::{Cluster, Shell, fixtures};

const TRAIN: &str = r#"import glob, os, socket

gpus = sorted(glob.glob("/dev/nvidia[0-9]*"))
system = open("/etc/debian_version").read().strip()
print(f"{socket.gethostname()}: Debian {system}, data {os.listdir('/data')}, GPUs {gpus}")
"#;

const BATCH: &str = "#!/bin/bash
#SBATCH --nodes=2 --output=job.out
#SBATCH --container-image=registry.example/team/train:v2 --container-mounts=/shared/data:/data:ro
#SBATCH --container-mount-cwd
srun python3 train.py
";

const DOCKERFILE: &str = "FROM registry.example/team/train:v2
RUN apt-get update -qq && apt-get install -y greeter | tail -n 1
WORKDIR /app
COPY train.py .
";

const TOUR: &[(&str, &str)] = &[
    (
        "The first job on a node pulls its image.",
        "srun -w node1 --container-image=busybox cat /etc/os-release",
    ),
    (
        "Later jobs start from that node's store.",
        "srun -w node1 --container-image=busybox cat /etc/os-release",
    ),
    (
        "Each node has four (fake) GPUs. The container has only the step's.",
        "srun -N2 --gres=gpu:2 --container-image=registry.example/team/train:v2 \\
    --container-mounts=/shared/data:/data:ro --container-mount-cwd python3 train.py",
    ),
    (
        "A batch script runs in its container, and can call srun.",
        "cat job.sh; sbatch --wait job.sh; cat job.out",
    ),
    (
        "Install a package as the container's root, and save the result.",
        "srun --container-image=debian --container-remap-root --container-save=greeter.sqsh \\
    sh -c 'apt-get update && apt-get install -y greeter' | tail -n 1",
    ),
    (
        "A saved image starts without unpacking.",
        "srun -N2 --container-image=./greeter.sqsh greeter",
    ),
    (
        "Build an image from a Dockerfile in a step, with no Docker, and push it.",
        "cat Dockerfile; srun --gres=gpu:1 pyxis build -t registry.example/team/train:v3 --push .",
    ),
    (
        "Every node can run it.",
        "srun -N2 --container-image=registry.example/team/train:v3 --container-mounts=/shared/data:/data:ro \\
    sh -c 'greeter; python3 train.py'",
    ),
    (
        "Push a container's changes as one more layer.",
        "srun --container-image=registry.example/team/train:v3 \\
    --container-save=docker://registry.example/team/train:v4 touch tuned
pyxis inspect registry.example/team/train:v4",
    ),
    (
        "A named container outlives its step.",
        "srun -w node1 --container-image=busybox --container-name=notes sh -c 'echo kept >/note'
srun -w node1 --container-name=notes cat /note",
    ),
    (
        "What the node holds for this user.",
        "srun -w node1 pyxis images; srun -w node1 pyxis list",
    ),
];

fn main() {
    println!("Starting a cluster of two nodes. The first run also builds a Debian image.");
    let debian = fixtures::debian();
    let cluster = Cluster::builder().nvidia_gpus(4).start();
    let busybox = fixtures::busybox();
    cluster.registry().push("library/busybox", &busybox);
    cluster.registry().push("library/debian", &debian);
    cluster.registry().push("team/train:v2", &debian);
    let alice = cluster.user("alice");
    alice.write("/shared/data/samples.csv", "1,2,3\n");
    alice.write("train.py", TRAIN);
    alice.write("job.sh", BATCH);
    alice.write("Dockerfile", DOCKERFILE);

    if std::env::args().nth(1).as_deref() == Some("shell") {
        open_shell(&alice);
    } else {
        tour(&alice);
        let pulls = cluster.registry().downloads(&busybox.layers[0].blob);
        assert_eq!(pulls, 1, "a job that claimed a cached start has pulled");
        cluster.assert_clean();
    }
}

fn tour(user: &Shell) {
    for (comment, command) in TOUR {
        println!("\n# {comment}\n$ {command}");
        let start = Instant::now();
        let status = user
            .command(&format!("set -o pipefail; {command}"))
            .status()
            .unwrap();
        assert!(status.success(), "the command failed");
        println!("({:.2} s)", start.elapsed().as_secs_f64());
    }
}

fn open_shell(user: &Shell) {
    if !stdin().is_terminal() {
        let status = user.command("exec bash").status().unwrap();
        std::process::exit(status.code().unwrap_or(1));
    }
    println!(
        "Images: busybox, debian, registry.example/team/train:v2. Leaving the shell removes the cluster."
    );
    println!("Try: srun -N2 --container-image=debian python3 --version");
    let terminal = std::env::var("TERM").unwrap_or_else(|_| "dumb".to_owned());
    // The cluster has terminals of its own, and `script` gives the shell one of them.
    let mut shell = user
        .env("TERM", &terminal)
        .command("exec script --quiet /dev/null");
    shell.status().unwrap();
}
