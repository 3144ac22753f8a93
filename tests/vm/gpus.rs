//! Which GPUs a container gets when the device filter is cgroup v2's eBPF program.

use crate::common::*;

const GPUS: &str = "sh -c 'echo $(ls /dev | grep \"nvidia[0-9]\") [$CUDA_VISIBLE_DEVICES]'";

#[test]
#[ignore = "`make test-vm`"]
fn a_container_has_its_own_gpus_and_the_device_filter_holds() {
    let other = hold("srun --quiet --gres=gpu:2", "", "");
    let gpus = alice(&format!(
        "{BUSYBOX} --gres=gpu:2 sh -c 'ls /dev/nvidia[0-9]; echo $CUDA_VISIBLE_DEVICES'"
    ));
    assert_eq!(gpus.lines(), ["/dev/nvidia2", "/dev/nvidia3", "0,1"]);

    // Without a driver, a GPU that the filter allows gives ENXIO.
    let usable = "sh -c 'echo $SLURM_PROCID $(cat /host/nvidia[0-9] 2>&1 | grep -v permitted | grep -o nvidia.)'";
    let on_host = format!("{BUSYBOX} --container-mounts=/dev:/host");
    assert_eq!(
        alice(&format!("{on_host} --gres=gpu:2 {usable}")).lines(),
        ["0 nvidia2 nvidia3"]
    );
    assert_eq!(
        alice(&format!("{on_host} -n2 --gpus-per-task=1 {usable}")).sorted_lines(),
        ["0 nvidia2", "1 nvidia3"]
    );
    assert_eq!(
        alice(&format!(
            "{BUSYBOX} sh -c 'ls /dev | grep -c nvidia || true'"
        ))
        .success(),
        "0"
    );
    other.release().success();
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn tasks_that_share_gpus_and_the_command_in_a_step_have_their_own() {
    let other = hold("srun --quiet --gres=gpu:2", "", "");
    let sharing = "-n2 --gpus-per-task=1 --gres-flags=allow-task-sharing";
    assert_eq!(
        alice(&format!("{BUSYBOX} {sharing} {GPUS}")).sorted_lines(),
        ["nvidia2 nvidia3 [0]", "nvidia2 nvidia3 [1]"]
    );
    let started = alice(&format!(
        "srun --quiet --gres=gpu:1 pyxis start docker://busybox {GPUS}"
    ));
    assert_eq!(started.success(), "nvidia2 [0]");
    other.release().success();
}

#[test]
#[ignore = "`make test-vm`"]
fn the_filter_tells_mig_instances_apart_and_finds_the_gpu_of_a_shard() {
    let _site = slurm_settings(
        r#"mkdir -p /dev/nvidia-caps; echo Name=shard Count=4 >gres.conf
        sed -i 's/^GresTypes=gpu/&,shard,mps/; s/Gres=gpu:4/&,shard:4/' slurm.conf
        for instance in 0 1 2 3; do
            files=/dev/nvidia$((instance / 2))
            for minor in 1${instance}0 1${instance}1; do
                mknod -m 444 /dev/nvidia-caps/nvidia-cap$minor c 508 $minor
                files+=,/dev/nvidia-caps/nvidia-cap$minor
            done
            echo Name=gpu MultipleFiles=$files >>gres.conf
            echo "1g|8|0-7|(null)|$files|MIG-$instance|nvidia_gpu_env,env_uuid" >>fake_gpus.conf
        done"#,
    );
    assert_eq!(
        alice(&format!("{BUSYBOX} -n2 --gpus-per-task=1 {GPUS}")).sorted_lines(),
        ["nvidia0 [MIG-0]", "nvidia0 [MIG-1]"]
    );
    let other = hold("srun --quiet --gres=gpu:3", "", "");
    let shard = alice(&format!(
        "{BUSYBOX} --gres=shard:1 ls /dev/nvidia1 /dev/nvidia-caps"
    ));
    assert_eq!(
        shard.lines(),
        [
            "/dev/nvidia1",
            "",
            "/dev/nvidia-caps:",
            "nvidia-cap130",
            "nvidia-cap131"
        ]
    );
    other.release().success();
}

#[test]
#[ignore = "`make test-vm`"]
fn an_attached_command_passes_the_filter_for_the_gpus_of_all_tasks() {
    let other = hold("srun --quiet --gres=gpu:2", "", "");
    let step = hold(&format!("{BUSYBOX} -J held -n2 --gpus-per-task=1"), "", "");
    let usable = "sh -c 'echo $(cat /dev/nvidia[0-9] 2>&1 | grep -v permitted | grep -o nvidia.) [$CUDA_VISIBLE_DEVICES]'";
    assert_eq!(
        alice(&format!("pyxis attach held {usable}")).success(),
        "nvidia2 nvidia3 [0,1]"
    );
    step.release().success();
    other.release().success();
    assert_clean();
}
