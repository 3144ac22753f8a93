//! The script of `make test-gpu`, on a model of the driver that works or fails in each way.

use testbed::gpus::{ACCEPTANCE_SCRIPT, DriverFault, Layout, Tree};
use testbed::{Cluster, Output};

const RUN: &str = "/usr/local/bin/accept /usr/local/bin/pyxis";

fn machine(layout: Layout, fault: DriverFault) -> Tree {
    let driver = Tree::new().nvidia_gpus().nvidia_driver(layout);
    driver.nvidia_model(layout, fault)
}

fn with_one_gpu(tree: Tree) -> Tree {
    let others = ["/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia3"];
    others.into_iter().fold(tree, Tree::without)
}

pub fn cluster_of(machine: Tree) -> Cluster {
    let machine = machine.executable("/usr/local/bin/accept", ACCEPTANCE_SCRIPT);
    machine.install(Cluster::builder().nodes(1)).start()
}

pub fn accept(cluster: &Cluster, user: &str, variables: &str) -> Output {
    let user = cluster.node(1).user(user);
    user.run(&format!("{variables} {RUN}"))
}

/// The labels of the checks with the `verdict`.
pub fn labels<'a>(output: &'a Output, verdict: &str) -> Vec<&'a str> {
    let lines = output.stdout.lines();
    lines.filter_map(|l| l.strip_prefix(verdict)).collect()
}

#[test]
fn the_acceptance_run_passes_with_a_working_driver() {
    let cluster = cluster_of(machine(Layout::Debian, DriverFault::None));
    for (user, variables) in [
        ("alice", ""),
        ("root", "NVIDIA_VISIBLE_DEVICES=void SLURM_JOB_ID=7"),
        ("root", "ENROOT_ALLOW_SUPERUSER=y"),
    ] {
        let output = accept(&cluster, user, variables);
        assert!(output.success().ends_with("0 checks failed"), "{output}");
        assert_eq!(labels(&output, "ok: ").len(), 2 + 4 * 3 + 4, "{output}");
    }
    assert_eq!(cluster.node(1).run("ls /tmp").success(), "");
}

#[test]
fn the_acceptance_run_passes_on_a_cloud_machine_with_one_gpu() {
    let layout = Layout::Prefix("/usr/local/nvidia");
    let cluster = cluster_of(with_one_gpu(machine(layout, DriverFault::None)));
    let output = accept(&cluster, "root", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64");
    output.success();
    assert_eq!(labels(&output, "ok: hidden").len(), 3, "{output}");
}

#[test]
fn the_acceptance_run_names_each_way_of_failing() {
    let kernel = "00000000:07:00.0: a CUDA kernel runs there alone";
    let (smi, cuda) = ("hidden: no GPU for nvidia-smi", "hidden: no GPU for CUDA");
    let with = |fault| with_one_gpu(machine(Layout::Ubuntu, fault));
    let compiler = format!("{}/libnvidia-ptxjit", Layout::Ubuntu.library_directory());
    let cases: [(Tree, &[&str], &str); 7] = [
        (
            with(DriverFault::DriverMismatch),
            &[kernel, cuda],
            "cuInit gives CUDA_ERROR (803)",
        ),
        (
            with(DriverFault::KernelCrashes),
            &[kernel],
            "cuCtxSynchronize gives",
        ),
        (
            with(DriverFault::WrongResult),
            &[kernel],
            "result 255 is wrong",
        ),
        (with(DriverFault::WrongGpu), &[kernel], "got: GPU-9aaaaaaa"),
        (
            with(DriverFault::SeesHiddenGpu),
            &[smi, cuda],
            "got: GPU-2aaaaaaa",
        ),
        (
            with(DriverFault::None).without(&compiler),
            &[kernel],
            "cuModuleLoadData gives",
        ),
        (
            with(DriverFault::None).without("/dev/nvidia-uvm"),
            &[kernel, cuda],
            "nvidia-modprobe",
        ),
    ];
    for (machine, failed, cause) in cases {
        let output = accept(&cluster_of(machine), "alice", "");
        assert_eq!(labels(&output, "FAILED: "), failed, "{output}");
        assert!(
            output.code == 1 && output.stdout.contains(cause),
            "{output}"
        );
    }
}

#[test]
fn the_acceptance_run_fails_without_a_gpu_a_driver_or_a_container() {
    let cluster = cluster_of(with_one_gpu(machine(Layout::Ubuntu, DriverFault::None)));
    let node = cluster.node(1);
    node.write("/etc/odd.toml", "[devices]\ndriver_root = \"/opt\"", 0o644);
    node.run("mkdir /noexec; mount -t tmpfs -o noexec tmpfs /noexec")
        .success();
    let fails = |variables, first: &str| {
        let output = accept(&cluster, "alice", variables);
        let failed = labels(&output, "FAILED: ");
        assert!(output.code == 1 && failed[0].starts_with(first), "{output}");
    };
    fails("PYXIS_CONFIG=/etc/odd.toml", "nvidia-smi lists every GPU");
    fails("TMPDIR=/noexec", "a container starts");
    node.run("rm /dev/nvidia2").success();
    fails("", "this machine has no GPU");
    node.run("rm /usr/bin/nvidia-smi").success();
    fails("", "this machine has no GPU");
}

#[test]
fn the_acceptance_run_checks_amds_gpus_with_rocm_smi() {
    let program = "#!/usr/bin/env python3\nimport os\nos.stat('/dev/kfd')\nprint(os.listdir('/sys/class/drm'))";
    let machine = (Tree::new().amd_gpus(2, 1)).executable("/opt/rocm/bin/rocm-smi", program);
    let cluster = cluster_of(machine);
    let output = accept(&cluster, "alice", "");
    output.success();
    assert_eq!(labels(&output, "ok: ").len(), 6, "{output}");

    cluster.node(1).run("rm /dev/kfd").success();
    let output = accept(&cluster, "alice", "");
    let failed = ["rocm-smi lists every GPU", "/dev/kfd is there"];
    assert_eq!(labels(&output, "FAILED: "), failed, "{output}");
}
