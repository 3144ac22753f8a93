//! The everyday jobs, under cgroup v2 and with homes on NFS.

use testbed::vm::Platform;

use crate::common::*;

#[test]
#[ignore = "`make test-vm`"]
fn the_platform_is_the_one_that_was_asked_for_and_the_doctor_finds_no_fault() {
    let (slurm, linux) = match Platform::chosen() {
        Platform::Slurm2411 => (" 24.11.", "6.12."),
        Platform::Slurm2605 => (" 26.05.", ""),
        Platform::Linux510 => (" 24.11.", "5.10."),
    };
    let found =
        root("sinfo --version; uname -r; stat -fc %T /sys/fs/cgroup /home; cat /proc/1/comm")
            .lines();
    println!("{found:?}");
    assert!(
        found[0].contains(slurm) && found[1].starts_with(linux),
        "{found:?}"
    );
    assert_eq!(found[2..], ["cgroup2fs", "nfs", "systemd"]);
    root("touch /home/alice/file").fails_with("Permission denied");
    let report = root("pyxis doctor").success();
    assert!(report.contains("can load the plugin"), "{report}");
}

#[test]
#[ignore = "`make test-vm`"]
fn a_batch_script_starts_a_step_whose_saved_image_runs() {
    let job = alice(
        "printf '%s\\n' '#!/bin/sh' 'srun --container-save=saved.sqsh sh -c \"echo work >/result\"' >job
        sbatch --quiet --wait --output=job.out --container-image=busybox job
        srun --quiet --container-image=./saved.sqsh cat /result",
    );
    assert_eq!(job.success(), "work");
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn a_cancelled_job_is_saved() {
    let step = spawn(&format!(
        "{BUSYBOX} --job-name=doomed --container-save=cancelled.sqsh sh -c 'echo work >/result; echo ready; sleep 900'"
    ));
    step.wait_for_output("ready\n");
    alice("scancel --name=doomed").success();
    assert_ne!(step.wait().code, 0);
    assert_clean();
    assert_eq!(
        alice("unsquashfs -cat cancelled.sqsh result").success(),
        "work"
    );
}

#[test]
#[ignore = "`make test-vm`"]
fn a_named_container_is_joined_and_kept() {
    let named = format!("{BUSYBOX} --container-name=joined --container-remap-root");
    let first = hold(&named, "echo kept >/file; echo shared >/tmp/file", "");
    assert_eq!(alice(&format!("{named} cat /tmp/file")).success(), "shared");
    first.release().success();
    assert_eq!(alice(&format!("{named} cat /file")).success(), "kept");
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn a_read_only_mount_covers_the_mounts_under_it() {
    let _tree = change(
        "mount --mkdir -t tmpfs below /srv/tree/below",
        "umount /srv/tree/below",
    );
    alice(&format!(
        "{BUSYBOX} --container-mounts=/srv/tree:/tree:ro touch /tree/below/file"
    ))
    .fails_with("Read-only file system");
}

#[test]
#[ignore = "`make test-vm`"]
fn a_frozen_job_is_named_to_a_step_that_wants_its_container() {
    let step = hold(
        &format!("{BUSYBOX} -J frozen --container-name=frozen"),
        "true",
        "true",
    );
    let job = root("squeue -h -n frozen -o %i").success();
    let is_frozen = "grep -rqs --include=cgroup.events 'frozen 1' /sys/fs/cgroup";
    root(&format!(
        "scontrol suspend {job}; until {is_frozen}; do sleep 1; done"
    ))
    .success();
    let output = alice("srun --quiet --container-name=frozen true");
    root(&format!("scontrol resume {job}")).success();
    output.fails_with(&format!("runs in job {job}, which is suspended"));
    step.release().success();
    alice("pyxis remove -f pyxis_frozen").success();
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn an_image_on_nfs_may_be_touched_while_its_step_runs() {
    alice("mkdir touched; pyxis import -o touched/a.sqsh busybox").success();
    let from_file = "srun --quiet --container-image=./touched/a.sqsh";
    let srun = &format!("{from_file} --container-save=touched/a.sqsh");
    let step = hold(srun, "true", "md5sum /bin/busybox /etc/rc >/result");
    alice("touch touched/a.sqsh; chmod 640 touched/a.sqsh").success();
    step.release().success();
    alice(&format!("{from_file} md5sum -c /result")).success();
    assert_eq!(alice("ls -A touched").success(), "a.sqsh");
    assert_clean();
}
