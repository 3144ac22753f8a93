//! Builds in a step that has device and memory limits, from a context on NFS.

use testbed::vm::Platform;

use crate::common::*;

fn write_dockerfile(instruction: &str) {
    alice(&format!(
        "mkdir -p project; echo weights >project/model
        printf '%s\\n' 'FROM busybox' 'COPY model /' '{instruction}' >project/Dockerfile"
    ))
    .success();
}

/// Linux 5.10 gives a user no overlay.
fn refuses_run(build: &str) -> bool {
    let is_too_old = Platform::chosen() == Platform::Linux510;
    if is_too_old {
        alice(build).fails_with("RUN needs an overlay, which takes Linux 5.11");
    }
    is_too_old
}

#[test]
#[ignore = "`make test-vm`"]
fn a_build_has_its_steps_gpu_and_a_job_runs_what_it_pushed() {
    let other = hold("srun --quiet --gres=gpu:2", "", "");
    write_dockerfile("RUN ls /dev/nvidia[0-9] >/gpus");
    let build = "srun --quiet --gres=gpu:1 pyxis build -t team/train --push project";
    if refuses_run(build) {
        write_dockerfile("COPY model /gpus");
    }
    alice(build).success();
    other.release().success();
    alice("srun --quiet pyxis prune --all").success();
    let read = alice("srun --quiet --container-image=team/train cat /model /gpus");
    let second = match Platform::chosen() {
        Platform::Linux510 => "weights",
        _ => "/dev/nvidia2",
    };
    assert_eq!(read.lines(), ["weights", second]);
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn a_run_that_exhausts_the_steps_memory_fails_and_adds_no_image() {
    write_dockerfile("RUN tail /dev/zero");
    let build = "srun --quiet --mem=100M pyxis build -t hungry project";
    if !refuses_run(build) {
        alice(build).fails_with("Out Of Memory");
    }
    assert_clean();
    let images = alice("srun --quiet pyxis images").success();
    assert!(!images.contains("hungry"), "{images}");
}

#[test]
#[ignore = "`make test-vm`"]
fn a_job_that_is_killed_for_its_memory_still_pushes_its_container() {
    alice(&format!(
        "{BUSYBOX} --mem=100M --container-save=docker://team/saved \\
            sh -c 'echo work >/result; exec dd if=/dev/zero of=/tmp/f bs=1M count=400'"
    ))
    .fails_with("Out Of Memory");
    assert_clean();
    let read = alice("srun --quiet --container-image=team/saved cat /result");
    assert_eq!(read.success(), "work");
}
