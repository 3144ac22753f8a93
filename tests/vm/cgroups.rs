//! What a container finds of its cgroups, and what it leaves in Slurm's.

use crate::common::*;

#[test]
#[ignore = "`make test-vm`"]
fn each_task_finds_the_steps_limits_by_the_path_in_proc() {
    let limit = "sh -c 'cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max /sys/fs/cgroup/memory.max'";
    let limits = alice(&format!("{BUSYBOX} -n2 --mem=128M {limit}"));
    assert_eq!(limits.lines(), ["134217728"; 4]);

    let named = format!("{BUSYBOX} --container-name=limits");
    let first = hold(&format!("{named} --mem=128M"), "", "");
    assert_eq!(
        alice(&format!("{named} --mem=256M {limit}")).lines(),
        ["268435456"; 2]
    );
    first.release().success();
}

#[test]
#[ignore = "`make test-vm`"]
fn hwloc_takes_only_the_steps_processors() {
    let count = "/usr/bin/hwloc-calc --number-of pu all";
    assert_eq!(alice(count).success(), "2");
    let programs = "--container-mounts=/usr:/usr,/usr/lib:/lib,/usr/lib64:/lib64";
    assert_eq!(
        alice(&format!("{BUSYBOX} -c1 {programs} {count}")).success(),
        "1"
    );
}

#[test]
#[ignore = "`make test-vm`"]
fn a_slow_clean_up_holds_none_of_the_jobs_cgroups() {
    let files = "sh -c 'mkdir /many; cd /many; seq 15000 | xargs touch'";
    for _ in 0..3 {
        alice(&format!("{BUSYBOX} {files}")).success();
    }
    assert_clean();
    let log = root("cat /var/log/slurm/slurmd.log").success();
    assert!(!log.contains("to become empty"), "{log}");
}

#[test]
#[ignore = "`make test-vm`"]
fn since_26_05_a_step_waits_for_its_own_children_and_not_for_ours() {
    alice("pyxis import --output children.sqsh docker://busybox").success();
    for image in ["busybox", "./children.sqsh"] {
        let step = alice(&format!(
            "srun --quiet -n2 --time=2 --wait-for-children --container-image={image} sh -c '(sleep 2; cat /etc/os-release) &'"
        ));
        assert_eq!(step.lines(), ["ID=busybox"; 2]);
    }
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn an_importers_release_stays_in_the_job_and_cannot_hold_the_node() {
    alice("pyxis import --output imported.sqsh docker://busybox").success();
    let _site = slurm_settings(
        r#"printf '%s\n' '#!/bin/sh' 'echo ~/imported.sqsh; [ $1 = get ] && exit' \
            'grep -o /step_0/ /proc/self/cgroup >~/released; exec setsid sleep 900' >importer
        chmod 755 importer
        sed 's|$| importer=/etc/slurm/importer|' /usr/share/pyxis/pyxis.conf >plugstack.conf"#,
    );
    assert_eq!(
        alice(&format!("{BUSYBOX} true; cat released")).success(),
        "/step_0/"
    );
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn a_save_that_hangs_after_a_sigkill_is_stopped_before_the_node_is_drained() {
    let _site = slurm_settings("printf '%s\\n' KillWait=1 UnkillableStepTimeout=30 >>slurm.conf");
    // The task ends by itself, so only the canary can tell of the signal.
    alice(
        r#"sbatch --quiet -o hung.out --container-image=busybox --container-save=hung.sqsh \
            --wrap 'head -c 30000000 /dev/urandom >/noise'
        until pkill -STOP -f '^pyxis helper save'; do sleep 0.1; done
        scancel --me"#,
    )
    .success();
    assert_clean();
    alice("cat hung.out >&2").says("the save was stopped, as the step has been killed");
}
