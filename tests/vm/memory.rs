//! Jobs that fill their memory with files, which outlast the task that the OOM killer ends.

use crate::common::*;

/// Runs `command` until the OOM killer ends it, and asserts that the kernel spared slurmstepd and
/// the daemons.
#[track_caller]
fn exhaust(options: &str, command: &str) {
    root("dmesg --clear").success();
    alice(&format!(
        "{BUSYBOX} --mem=100M {options} sh -c 'echo work >/result; exec {command}'"
    ))
    .fails_with("Out Of Memory");
    assert_clean();
    let log = root("dmesg").success();
    assert!(log.contains("Killed process"), "{log}");
    let is_daemon =
        |line: &&str| line.contains("Killed process") && line.ends_with("oom_score_adj:0");
    assert_eq!(log.lines().find(is_daemon), None);
    assert!(
        !log.contains("(slurmstepd)") && !log.contains("no killable"),
        "{log}"
    );
}

#[track_caller]
fn exhaust_and_save(options: &str, command: &str) {
    exhaust(&format!("{options} --container-save=oom.sqsh"), command);
    assert_eq!(
        alice("unsquashfs -cat oom.sqsh result; rm oom.sqsh").success(),
        "work"
    );
}

#[test]
#[ignore = "`make test-vm`"]
fn a_job_that_fills_tmp_is_killed_and_saved() {
    exhaust_and_save("", "dd if=/dev/zero of=/tmp/f bs=1M count=400");
}

#[test]
#[ignore = "`make test-vm`"]
fn so_is_a_job_whose_death_frees_next_to_no_memory() {
    exhaust_and_save("", "cat /dev/zero >/tmp/f");
    exhaust_and_save("-n4 --container-name=full", "cat /dev/zero >>/var/run/f");
    exhaust("", "cat /dev/zero >/tmp/f");
}

#[test]
#[ignore = "`make test-vm`"]
fn so_is_a_job_that_fills_the_hosts_shared_memory() {
    let _file = change("", "rm -f /dev/shm/f");
    exhaust_and_save("", "cat /dev/zero >/dev/shm/f");
}

#[test]
#[ignore = "`make test-vm`"]
fn so_is_a_job_that_runs_from_a_file() {
    alice("pyxis import --output from.sqsh docker://busybox").success();
    exhaust_and_save("--container-image=./from.sqsh", "cat /dev/zero >/tmp/f");
}

#[test]
#[ignore = "`make test-vm`"]
fn a_save_runs_outside_the_job_once_the_job_has_its_memory_back() {
    let fill = "dd if=/dev/zero of=/tmp/f bs=1M count=80 2>/dev/null";
    let options = "--mem=200M --container-save=/srv/slow/o.sqsh";
    // The save stalls while the server of its target's file system is stopped.
    let _disk = change(
        "install -d -m 1777 /srv/slow; bindfs /srv/slow /srv/slow; pgrep --newest bindfs >/run/slow.pid",
        "kill -CONT $(cat /run/slow.pid); umount --lazy /srv/slow",
    );
    let step = hold(&format!("{BUSYBOX} {options}"), fill, "");
    // To the nearest ten, as the kernel counts in batches.
    let shared_megabytes = "awk '$1 == \"shmem\" {print int($2 / 2^20 / 10 + 0.5) * 10}' /sys/fs/cgroup/system.slice/*slurmstepd.scope/*/step_0/memory.stat";
    assert_eq!(
        root(&format!(
            "kill -STOP $(cat /run/slow.pid); {shared_megabytes}"
        ))
        .success(),
        "80"
    );

    let saved = std::thread::scope(|scope| {
        let saved = scope.spawn(|| step.release());
        let helper = root(&format!(
            "for attempt in $(seq 60); do [ $({shared_megabytes}) != 0 ] || break; sleep 1; done
            {shared_megabytes}; cd /proc/$(pgrep --oldest --full '^pyxis helper save')
            basename $(cat cgroup); cat oom_score_adj; stat -c %U mem; kill -CONT $(cat /run/slow.pid)"
        ));
        // The memory of an undumpable process belongs to root.
        assert_eq!(helper.lines(), ["0", "system", "1000", "root"]);
        saved.join().unwrap()
    });
    saved.says("exported container").success();
    assert_clean();
}

#[test]
#[ignore = "`make test-vm`"]
fn tmp_shows_the_jobs_memory_and_on_the_disk_takes_none_of_it() {
    let size = "sh -c 'echo $(($(stat -f -c \"%b * %S\" /tmp) >> 20))'";
    assert_eq!(
        alice(&format!("{BUSYBOX} --mem=100M {size}")).success(),
        "100"
    );
    let fill = "dd if=/dev/zero of=/tmp/f bs=1M count=150 oflag=direct";
    alice(&format!("{BUSYBOX} --mem=100M --container-tmp=disk {fill}")).success();
}
