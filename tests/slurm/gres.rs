//! Whatever gres Slurm grants a device by, the container has it, or the step says why not.

use testbed::gpus::Tree;
use testbed::{Cluster, ClusterBuilder, Shell};

use crate::common::*;

/// Prints the task's number, the GPUs in its `/dev`, and what CUDA is to use of those it can open.
const GPUS: &str =
    "sh -c 'echo $SLURM_LOCALID: $(ls /dev | grep \"nvidia[0-9]\") [$CUDA_VISIBLE_DEVICES]'";
/// Prints the devices that the task's cgroup lets it open. No driver is behind them.
const OPEN: &str = "sh -c 'echo $(cat /dev/fpga? /dev/nvidia? 2>&1 | grep \"No such device\" | grep -o \"[a-z]*[0-9]\")'";
const FILES: &str = "Name=gpu File=/dev/nvidia[0-3]";

fn one_node(constrained: bool) -> ClusterBuilder {
    Cluster::builder().nodes(1).constrain_devices(constrained)
}

/// Four GPUs that the kernel tells of. In PCI order their minors are 2, 3, 0 and 1.
fn detectable(constrained: bool) -> ClusterBuilder {
    let machine = Tree::new().nvidia_gpus();
    let machine = machine.without("/proc/driver/nvidia/gpus/0000:01:");
    machine.install(one_node(constrained))
}

/// The tasks' lines, from a step that has no warning but of the driver, which these nodes lack.
#[track_caller]
fn seen(user: &Shell, options: &str, task: &str) -> Vec<String> {
    let output = user.run(&format!("{BUSYBOX} {options} {task}"));
    let is_warning = |line: &str| line.contains("pyxis: warning") && !line.contains("the driver");
    assert!(!output.stderr.lines().any(is_warning), "{output}");
    output.sorted_lines()
}

#[test]
#[ignore = "needs Slurm 24.11: make test-releases"]
fn since_24_11_tasks_that_share_their_gpus_each_use_their_own() {
    for constrained in [true, false] {
        let cluster = start(one_node(constrained).nvidia_gpus(4));
        let (alice, bob) = (cluster.user("alice"), cluster.user("bob"));
        let mut others = Vec::new();
        // On GPUs 1 and 2, a task's "1" may count within the node or within the step.
        for gpus in ["nvidia1 nvidia2", "nvidia2 nvidia3"] {
            others.push(hold(&bob, "srun --gres=gpu:1", "", ""));
            let expected = [format!("0: {gpus} [0]"), format!("1: {gpus} [1]")];
            let bound = "-n2 --gpus-per-task=1";
            let sharing = format!("{bound} --gres-flags=allow-task-sharing");
            assert_eq!(seen(&alice, &sharing, GPUS), expected, "{constrained}");
            let by_variable = alice.env("SLURM_GRES_FLAGS", "allow-task-sharing");
            assert_eq!(seen(&by_variable, bound, GPUS), expected);
            if !constrained {
                assert_eq!(seen(&alice, bound, GPUS), expected);
            }
        }
    }
}

#[test]
#[ignore = "needs Slurm 26.05: make test-releases"]
fn since_26_05_a_dynamic_node_finds_its_gpus_without_gres_conf() {
    let slurmd = "#!/bin/sh\nexec /usr/sbin/slurmd \"$@\" -Z --conf 'RealMemory=1024'\n";
    let cpus = "cd /sys/bus/pci; mkdir drivers; ln -s ../devices drivers/nvidia
        for gpu in devices/*; do cat /sys/devices/system/cpu/online >$gpu/local_cpulist; done";
    let builder = (detectable(true).slurm_conf("MaxNodeCount=4"))
        .host_setup("sed -i /^NodeName=/d /etc/slurm/slurm.conf")
        .node_setup(cpus)
        .executable("/usr/local/sbin/slurmd", slurmd);
    let cluster = start(builder);
    let alice = cluster.user("alice");
    assert_eq!(seen(&alice, "", GPUS), ["0: []"]);
    assert_eq!(seen(&alice, "--gres=gpu:1", GPUS), ["0: nvidia0 [0]"]);
    let bound = "-n2 --gpus-per-task=1";
    assert_eq!(seen(&alice, bound, OPEN), ["nvidia0", "nvidia1"]);
}

/// In Debian's 24.11, slurmd dies of an undefined symbol in its own plugin for these.
#[test]
#[ignore = "needs Slurm 26.05: make test-releases"]
fn since_26_05_neuron_devices_are_detected_as_slurm_does() {
    let devices = "mount -t tmpfs fake /sys/devices/virtual
        for n in 0 1; do
            mknod -m 666 /dev/neuron$n c 243 $n
            mkdir -p /sys/devices/virtual/neuron_device/neuron$n/info/architecture
            cd /sys/devices/virtual/neuron_device/neuron$n
            printf Trainium >info/architecture/device_name; echo $((1 - n)) >connected_devices
        done";
    for constrained in [true, false] {
        let builder = one_node(constrained).node_setup(devices);
        let cluster = start(builder.gres("gpu:2", "AutoDetect=nrt"));
        let _other = hold(&cluster.user("bob"), "srun --gres=gpu:1", "", "");
        let list = "sh -c 'ls /dev/neuron*'";
        assert_eq!(
            seen(&cluster.user("alice"), "--gres=gpu:1", list),
            ["/dev/neuron1"]
        );
    }
}

#[test]
fn a_dot_in_a_switchs_name_does_not_hide_the_node() {
    let builder = (one_node(true).nvidia_gpus(4))
        .gres("gpu:4", &format!("NodeName=node1 {FILES}"))
        .slurm_conf("TopologyPlugin=topology/tree")
        .file(
            "/etc/slurm/topology.conf",
            "SwitchName=leaf.a Nodes=node1\n",
        );
    let cluster = start(builder);
    assert_eq!(
        seen(&cluster.user("alice"), "--gres=gpu:1", GPUS),
        ["0: nvidia0 [0]"]
    );
}

/// Slurm's plugin for the second of `mps` and `shard` clears the variables that the first has set.
fn with_many_gres(constrained: bool) -> Cluster {
    let gres_conf = "Name=gpu File=/dev/nvidia[0-1]\nName=shard Count=2\n\
        Name=a100 File=/dev/nvidia[2-3]\nName=fpga File=/dev/fpga[0-1]";
    let builder = (one_node(constrained).nvidia_gpus(4))
        .device("/dev/fpga0", 240, 0)
        .device("/dev/fpga1", 240, 1)
        .slurm_conf("GresTypes=gpu,shard,mps,a100,fpga");
    start(builder.gres("gpu:2,shard:2,a100:2,fpga:2", gres_conf))
}

const DEVICES: &str = "sh -c 'echo $(ls /dev | grep -E \"nvidia([0-9]|ctl)|fpga\").'";

#[test]
fn the_cgroup_tells_the_gpu_that_no_variable_names() {
    let builder = (one_node(true).nvidia_gpus(4)).slurm_conf("GresTypes=gpu,shard,mps");
    let cluster = start(builder.gres("gpu:4,shard:4", &format!("{FILES}\nName=shard Count=4")));
    let alice = cluster.user("alice");
    let _other = hold(&cluster.user("bob"), "srun --gres=gpu:3", "", "");
    assert_eq!(seen(&alice, "", DEVICES), ["."]);
    assert_eq!(
        seen(&alice, "--gres=shard:1", DEVICES),
        ["nvidia3 nvidiactl."]
    );
}

#[test]
#[ignore = "needs Slurm 24.11: make test-releases"]
fn since_24_11_the_cgroup_tells_the_devices_of_other_gres() {
    let cluster = with_many_gres(true);
    let alice = cluster.user("alice");
    let other = hold(
        &cluster.user("bob"),
        "srun --gres=gpu:1,a100:1,fpga:1",
        "",
        "",
    );
    for (options, expected) in [
        ("", "."),
        ("--gres=a100:1", "nvidia3 nvidiactl."),
        ("--gres=gpu:1,a100:1", "nvidia1 nvidia3 nvidiactl."),
        ("--gres=fpga:1", "fpga1."),
    ] {
        assert_eq!(seen(&alice, options, DEVICES), [expected], "{options}");
    }
    let job = alice.sbatch("--container-image=busybox --gres=a100:1", DEVICES);
    assert_eq!(job.wait().lines(), ["nvidia3 nvidiactl."]);

    other.wait().success();
    let bound = "-n2 --tres-per-task=gres/a100:1,gres/fpga:1";
    let each = ["fpga0 nvidia2", "fpga1 nvidia3"];
    assert_eq!(seen(&alice, bound, OPEN), each);
}

#[test]
fn without_a_cgroup_a_step_says_which_gpus_cannot_be_told() {
    let cluster = with_many_gres(false);
    let alice = cluster.user("alice");
    for (gres, name) in [("shard", "mps or shard"), ("a100", "a100")] {
        let output = alice.run(&format!("{BUSYBOX} --gres={gres}:1 {DEVICES}"));
        output.says(&format!("this container has no GPU of the gres {name}, "));
        assert_eq!(
            output.says("ConstrainDevices=yes").success(),
            "fpga0 fpga1."
        );
    }
    let doctor = cluster.node(1).run("pyxis doctor");
    assert!(doctor.stdout.contains("another gres than gpu"), "{doctor}");
}

#[test]
fn parts_of_a_gpu_bring_the_gpu_that_a_job_on_the_host_has() {
    for (gres, constrained) in [("shard", false), ("shard", true), ("mps", true)] {
        let gres_conf = format!("{FILES}\nName={gres} Count=100 File=/dev/nvidia2");
        let builder = (one_node(constrained).nvidia_gpus(4))
            .slurm_conf(&format!("GresTypes=gpu,{gres}"))
            .gres(&format!("gpu:4,{gres}:100"), &gres_conf);
        let cluster = start(builder);
        let (alice, option) = (cluster.user("alice"), format!("--gres={gres}:10"));
        let task = match constrained {
            true => OPEN,
            false => "sh -c 'echo nvidia$CUDA_VISIBLE_DEVICES'",
        };
        let on_host = alice.run(&format!("srun {option} {task}")).success();
        assert_eq!(seen(&alice, &option, GPUS), [format!("0: {on_host} [0]")]);
    }
}

#[test]
fn a_step_says_when_gres_conf_no_longer_names_its_gpu() {
    let cluster = start(one_node(true).nvidia_gpus(4));
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    let step = || alice.run(&format!("{BUSYBOX} --gres=gpu:1 {OPEN}"));
    node.run("sed -i s/0-3/1-3/ /etc/slurm/gres.conf").success();
    assert_eq!(step().says("this task has no GPU: ").success(), "");
    node.run("rm /etc/slurm/gres.conf").success();
    assert_eq!(step().says("name each GPU's File").success(), "");
}

#[test]
fn tasks_on_one_card_each_get_their_own_mig_instance() {
    let instances = [("a", 147), ("b", 156)].map(|(name, gi)| {
        let caps = "/dev/nvidia-caps/nvidia-cap";
        let files = format!("/dev/nvidia1,{caps}{gi},{caps}{}", gi + 1);
        let detected = format!("1g|64|0-63|(null)|{files}|MIG-{name}|nvidia_gpu_env,env_uuid\n");
        (format!("Name=gpu MultipleFiles={files}\n"), detected)
    });
    let (gres_conf, detected): (String, String) = instances.into_iter().unzip();
    // Slurm's own stand-in for NVML, from which it learns the instances' names.
    let builder = (Tree::new().nvidia_gpus().mig().install(one_node(true)))
        .node_setup("chmod 444 /dev/nvidia-caps/*")
        .file("/etc/slurm/fake_gpus.conf", detected);
    let cluster = start(builder.gres("gpu:2", &gres_conf));
    assert_eq!(
        seen(&cluster.user("alice"), "-n2 --gpus-per-task=1", GPUS),
        ["0: nvidia1 [MIG-a]", "1: nvidia1 [MIG-b]"]
    );
}

#[test]
fn without_a_cgroup_numbers_mean_what_they_mean_to_a_job_on_the_host() {
    let cluster = start(detectable(false).gres("gpu:4", FILES));
    let alice = cluster.user("alice");
    // On the host, 0 is the first GPU in PCI order: /dev/nvidia2.
    let selection = "echo $CUDA_VISIBLE_DEVICES";
    let other = hold(&cluster.user("bob"), "srun --gres=gpu:1", selection, "");
    assert_eq!(
        seen(&alice, "--gres=gpu:3", GPUS),
        ["0: nvidia0 nvidia1 nvidia3 [0,1,2]"]
    );
    assert_eq!(
        seen(&alice, "-n2 --gpus-per-task=1", GPUS),
        ["0: nvidia0 nvidia3 [0]", "1: nvidia0 nvidia3 [1]"]
    );
    assert_eq!(other.wait().lines(), ["0", "ready"]);
}

#[test]
fn the_command_inside_a_step_has_that_steps_gpus() {
    for (constrained, gpus, second) in [
        (true, ["nvidia1", "nvidia2"], 1),
        (false, ["nvidia3", "nvidia0"], 2),
    ] {
        let cluster = start(detectable(constrained).gres("gpu:4", FILES));
        let alice = cluster.user("alice");
        let _other = hold(&cluster.user("bob"), "srun --gres=gpu:1", "", "");
        let command = format!("pyxis start docker://busybox {GPUS}");
        let run = |options: &str| alice.run(&format!("srun {options} {command}"));
        let mut each = gpus.map(|gpu| format!(": {gpu} [0]"));
        each.sort();
        assert_eq!(run("").lines(), [": []"]);
        assert_eq!(run("-n2 --gpus-per-task=1").sorted_lines(), each);

        let script = format!("{command}; CUDA_VISIBLE_DEVICES={second} {command}");
        let expected = match constrained {
            true => [": nvidia1 nvidia2 [0,1]", ": nvidia1 nvidia2 [1]"],
            false => [": nvidia0 nvidia3 [0,1]", ": nvidia0 [0]"],
        };
        assert_eq!(
            alice.sbatch("--gres=gpu:2", &script).wait().lines(),
            expected
        );
    }
}

#[test]
fn the_command_in_a_script_ignores_the_step_that_submitted_it() {
    let cluster = start(one_node(false).nvidia_gpus(4));
    let alice = cluster.user("alice");
    let command = format!("pyxis start docker://busybox {GPUS}");
    alice.write(
        "job",
        format!("#!/bin/sh\n{command}\nsrun --gres=gpu:1 {command}\n"),
    );
    let job = alice.run(
        "srun --gres=gpu:1 sbatch --quiet --wait --gres=gpu:2 --output=out job; grep -v pyxis: out",
    );
    assert_eq!(job.lines(), [": nvidia1 nvidia2 [0,1]", ": nvidia1 [0]"]);
}
