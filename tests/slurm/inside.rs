//! What a task finds in its container.

use testbed::{Cluster, Compression, Image, Layer, Proctrack, Tar, fixtures};

use crate::common::*;

#[test]
fn the_tasks_of_a_node_share_one_container() {
    let user = user();
    let output = user.run(&format!(
        "{BUSYBOX} -N2 --ntasks-per-node=8 sh -c 'echo $(hostname) $(readlink /proc/self/ns/mnt)'"
    ));
    let mut lines = output.sorted_lines();
    assert_eq!(lines.len(), 16);
    lines.dedup();
    assert_eq!(lines.len(), 2, "{output}");
    assert_tidy(cluster(), &user);
}

#[test]
fn variables_rank_job_then_image_then_option() {
    let image = [
        "A=image",
        "B=image",
        "C=image",
        "D=image",
        "TERM=image",
        "SLURM_PROCID=9",
        "LITERAL=${HOME}",
    ];
    let srun = srun_in(
        "variables",
        &image
            .iter()
            .fold(fixtures::busybox(), |image, entry| image.env(entry)),
    );
    let printed = user().run(&format!(
        "A=job B=job E=job TERM=job LANG=C LC_ALL=C {srun} -n2 --container-env=B,C=given,D,SLURM_LOCALID \
         sh -c 'echo $SLURM_PROCID$SLURM_LOCALID $A $B $C $D $E $TERM $LANG$LC_ALL$SLURM_PYXIS_REQUEST $LITERAL'"
    ));
    let rest = "image job given image job job ${HOME}";
    assert_eq!(
        printed.sorted_lines(),
        [format!("00 {rest}"), format!("11 {rest}")]
    );
}

#[test]
fn an_image_of_one_program_runs() {
    let files = Tar::new().executable("opt/echo", fixtures::busybox_program());
    let image = Image::new().layer(Layer::from_tar(&files.into_bytes(), Compression::Gzip));
    let srun = srun_in("lone", &image.env("PATH=/opt"));
    assert_eq!(user().run(&format!("{srun} echo alone")).lines(), ["alone"]);
}

#[test]
fn the_working_directory_is_the_options_then_the_images() {
    let (user, srun) = (
        user(),
        srun_in("workdir", &fixtures::busybox().workdir("/not/yet")),
    );
    assert_eq!(user.run(&format!("{BUSYBOX} pwd")).success(), "/");
    assert_eq!(
        user.run(&format!("{srun} --container-readonly pwd"))
            .success(),
        "/not/yet"
    );
    assert_eq!(
        user.run(&format!("{srun} --container-workdir=/etc pwd"))
            .success(),
        "/etc"
    );
    user.write("project/run.sh", "#!/bin/sh\npwd\n");
    let output = user.run(&format!(
        "cd project; {srun} --container-mount-cwd ./run.sh"
    ));
    assert_eq!(output.success(), format!("{}/project", user.home()));
}

#[test]
fn the_user_has_an_account_a_home_and_their_groups() {
    let (user, root) = (user(), cluster().user("root"));
    let (name, uid) = (user.name(), user.uid());
    root.run("mkdir -p /shared/team; echo shared >/shared/team/file; chgrp -R research /shared/team; chmod 750 /shared/team").success();
    let script = "sh -c 'id -un; id -gn; echo $(cat /proc/self/uid_map); getent passwd $LOGNAME; ls -A ~ | grep bashrc; cat /team/file'";
    let entry = format!("{name}:x:{uid}:{uid}::/home/{name}:/bin/bash");
    let run = |options| {
        user.run(&format!(
            "{DEBIAN} --container-mounts=/shared/team:/team {options} {script}"
        ))
        .lines()
    };
    assert_eq!(
        run(""),
        [
            name,
            name,
            &format!("{uid} {uid} 1"),
            &entry,
            ".bashrc",
            "shared"
        ]
    );
    assert_eq!(
        run("--container-remap-root"),
        [
            "root",
            "root",
            &format!("0 {uid} 1"),
            &entry,
            ".bashrc",
            "shared"
        ]
    );
    assert!(
        user.run(&format!("{BUSYBOX} grep ^{name}: /etc/passwd"))
            .success()
            .ends_with(":/bin/sh")
    );
}

#[test]
fn the_home_is_mounted_when_asked() {
    let user = user();
    user.write("mark", "mine\n");
    let script = "sh -c 'echo $HOME; cat ~/mark'";
    user.run(&format!("{BUSYBOX} {script}"))
        .fails_with("No such file");
    assert_eq!(
        user.run(&format!("{BUSYBOX} --container-mount-home {script}"))
            .lines(),
        [&user.home(), "mine"]
    );
    let enroot = user
        .env("ENROOT_MOUNT_HOME", "y")
        .env("ENROOT_REMAP_ROOT", "y");
    assert_eq!(
        enroot.run(&format!("{BUSYBOX} {script}")).lines(),
        ["/root", "mine"]
    );
    enroot
        .run(&format!("{BUSYBOX} --no-container-mount-home {script}"))
        .fails_with("No such file");
}

#[test]
fn the_hosts_system_mounts_and_name_files_are_mounted() {
    let user = user();
    let files = "cat /etc/hosts /etc/hostname /etc/resolv.conf /etc/machine-id; readlink /proc/self/ns/net /proc/self/ns/pid /proc/self/ns/ipc; date +%Z";
    let host = user
        .run(&format!(
            "{ON_NODE1} sh -c 'touch /dev/shm/$USER /tmp/$USER; {files}'"
        ))
        .success();
    assert_eq!(
        user.run(&format!("{DEBIAN} -w node1 sh -c '{files}'"))
            .success(),
        host
    );
    let lines = user
        .run(&format!(
            "{DEBIAN} -w node1 --container-remap-root sh -ec 'rm /dev/shm/$LOGNAME; ls -A /tmp; stat -f -c %T /tmp /var/run/ /var/lock/ /proc
            test ! -w /etc/hosts; grep \" /sys .*ro,\" /proc/mounts | wc -l; echo $(ls /dev | grep -v \"hugepages\\|log\\|mqueue\")'"
        ))
        .lines();
    let devices = "fd full fuse null ptmx pts random shm stderr stdin stdout tty urandom zero";
    assert_eq!(lines, ["tmpfs", "tmpfs", "tmpfs", "proc", "1", devices]);
}

#[test]
fn a_task_finds_its_steps_cgroup_at_the_top() {
    let script = "sh -c 'cat /sys/fs/cgroup/devices/task_*/cgroup.procs /sys/fs/cgroup/task_*/cgroup.procs 2>/dev/null | grep -cx $$'";
    assert_eq!(user().run(&format!("{BUSYBOX} {script}")).success(), "1");
}

#[test]
fn each_task_has_a_cgroup_namespace_that_leads_to_the_top() {
    let paths = user().run(&format!(
        "{BUSYBOX} -N1 -n2 sh -c 'cut -d: -f3 /proc/self/cgroup | uniq'"
    ));
    assert_eq!(paths.lines(), ["/"; 2]);
}

#[test]
fn changes_stay_in_a_writable_container_and_a_read_only_one_takes_none() {
    let user = user();
    let srun = srun_in(
        "volume",
        &fixtures::busybox().setting("Volumes", serde_json::json!({"/data": {}})),
    );
    user.run(&format!(
        "{srun} -w node1 sh -c 'echo changed >/etc/os-release; rm /bin/ls'"
    ))
    .success();
    assert_eq!(
        user.run(&format!(
            "{srun} -w node1 sh -c 'ls /etc/os-release | xargs cat'"
        ))
        .success(),
        "ID=busybox"
    );
    user.run(&format!("{srun} --container-readonly touch /file"))
        .fails_with("Read-only");
    user.run(&format!(
        "{srun} --container-readonly touch /tmp/file /data/file"
    ))
    .success();
}

#[test]
fn package_managers_and_mounts_work_for_a_remapped_user() {
    let script = "apt-get update >/dev/null && apt-get install -y greeter >/dev/null; greeter
        useradd -m someone; chown -R someone:daemon /opt; su someone -c true; mount -t tmpfs none /mnt; rm -r /usr/share/doc";
    let output = user().run(&format!(
        "{DEBIAN} --container-remap-root sh -ec '{script}'"
    ));
    assert_eq!(output.lines(), ["hello from greeter"]);
}

#[test]
fn a_terminal_works() {
    let task = "sh -c 'test -t 0 && tty && script -qc tty /dev/null'";
    // `script` needs its standard input to stay open.
    let script = user().spawn(&format!("script -qec \"{DEBIAN} --pty {task}\" /dev/null"));
    testbed::wait_until("script has ended", || script.has_ended());
    let output = script.wait().success();
    assert!(
        output.contains("/dev/console") && output.contains("/dev/pts/0"),
        "{output}"
    );
}

#[test]
fn the_program_gets_no_descriptor_child_or_capability_of_ours() {
    let user = user();
    let script = "sh -c 'ls /proc/self/fd; grep -E \"^(CapEff|SigIgn|SigBlk|Umask)\" /proc/self/status; read -r children </proc/$$/task/$$/children; echo [$children]'";
    assert_eq!(
        user.run(&format!("umask 027; {DEBIAN} {script}")).success(),
        user.run(&format!("umask 027; srun {script}")).success()
    );
}

#[test]
fn slurms_own_files_are_visible() {
    let user = user();
    user.write("program", "#!/bin/sh\necho sent; echo kept >$TMPDIR/file\n");
    let scratch = user.env("TMPDIR", &format!("{}/scratch", user.home()));
    assert_eq!(
        scratch
            .run(&format!("{BUSYBOX} -N2 --bcast=/tmp/$USER.sent ./program"))
            .lines(),
        ["sent"; 2]
    );
    assert_eq!(user.read("scratch/file"), "kept\n");
}

#[test]
fn a_program_sent_to_a_directory_comes_without_the_rest_of_it() {
    let user = user();
    user.write("sent/secret", "");
    user.write(
        "program",
        "#!/bin/sh\nls -A ${0%/*} | sed s/$SLURM_JOB_ID/JOB/\n",
    );
    for destination in ["--bcast=$HOME/sent/", "--bcast"] {
        let listed = user.run(&format!(
            "{BUSYBOX} -w node1 --container-env=HOME=/root {destination} ./program"
        ));
        assert_eq!(listed.lines(), ["slurm_bcast_JOB.0_node1"]);
    }
}

#[test]
fn namespaces_can_be_unshared() {
    let user = user();
    let script = "sh -c 'echo $(readlink /proc/self/ns/net /proc/self/ns/ipc /proc/self/ns/uts)'";
    let host = user.run(&format!("{ON_NODE1} {script}")).success();
    let srun = format!("{DEBIAN} -w node1 --container-unshare=net,ipc,uts");
    let own = user.run(&format!("{srun} -n2 {script}")).lines();
    assert_eq!(own[0], own[1]);
    assert!(
        own[0].split(' ').all(|namespace| !host.contains(namespace)),
        "{own:?}"
    );
    user.run(&format!("{ON_NODE1} touch /dev/shm/$USER"))
        .success();
    let inside = user.run(&format!(
        "{srun} sh -c 'cat /sys/class/net/*/flags; ls /dev/shm /dev/mqueue'"
    ));
    assert_eq!(inside.lines(), ["0x9", "/dev/mqueue:", "", "/dev/shm:"]);
}

#[test]
fn roots_own_jobs_work_with_and_without_a_user_namespace() {
    let root = cluster().user("root");
    let script =
        "sh -c 'echo $(cat /proc/self/uid_map); touch /file; chown 7 /file; stat -c %u /file'";
    assert_eq!(
        root.run(&format!("{BUSYBOX} {script}")).lines(),
        ["0 0 1", "0"]
    );
    let privileged = root.env("ENROOT_ALLOW_SUPERUSER", "y");
    assert_eq!(
        privileged.run(&format!("{BUSYBOX} {script}")).lines(),
        ["0 0 4294967295", "7"]
    );
    let pretender = user().env("ENROOT_ALLOW_SUPERUSER", "y");
    assert!(pretender.run(&format!("{BUSYBOX} {script}")).lines()[0].ends_with(" 1"));
}

#[test]
fn other_process_tracking_and_a_private_tmp_leave_nothing() {
    // The store lies in the private /tmp, which slurmstepd's own helpers do not see.
    let private = Cluster::builder().private_tmp().file(
        "/etc/enroot/enroot.conf",
        "ENROOT_DATA_PATH /tmp/enroot-$(id -u)\n",
    );
    for builder in [Cluster::builder().proctrack(Proctrack::Linuxproc), private] {
        let cluster = start(builder);
        let alice = cluster.user("alice");
        make_sqsh(&alice, "image.sqsh", "");
        for image in ["busybox", "image.sqsh"] {
            let options = format!("-N2 -n4 --container-image={image} --container-save=out.sqsh");
            let job = alice.sbatch(&options, "srun sh -c 'setsid sleep 600 <&- >&- 2>&- & echo $SLURM_PROCID' | sort; echo new >/new");
            assert_eq!(job.wait().lines(), ["0", "1", "2", "3"]);
            assert_eq!(
                alice
                    .run("unsquashfs -cat out.sqsh new; rm out.sqsh")
                    .success(),
                "new"
            );
        }
        let cancelled = alice.sbatch("--container-image=image.sqsh", "echo ready; sleep 600");
        cancelled.wait_for_output("ready");
        alice.run(&format!("scancel {}", cancelled.id)).success();
        cluster.assert_clean();
    }
}
