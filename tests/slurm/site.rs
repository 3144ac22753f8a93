//! A site's settings, plugstack.conf arguments and Enroot directories.

use testbed::{Cluster, Tar, wait_until};

use crate::common::*;

#[test]
fn pyxis_toml_sets_defaults_mounts_variables_and_places() {
    let settings = r#"
        [container]
        remap_root = true
        writable = false
        mount_cwd = true
        tmp = "disk"
        mounts = ["/etc/slurm:/site:ro"]
        environment = { PATH = "/bin:/site" }
        [store]
        path = "/var/scratch/containers"
        [registries]
        allowed = ["docker.io"]
    "#;
    let cluster = start(Cluster::builder().nodes(1).settings(settings));
    let alice = cluster.user("alice");
    let script = "sh -c 'echo $(id -u) $(pwd) $PATH $(ls /site/slurm.conf) $(touch /file && echo written); touch /tmp/on-disk; find /var/scratch -name on-disk 2>/dev/null | wc -l'";
    assert_eq!(
        alice
            .run(&format!(
                "{BUSYBOX} --container-mounts=/var/scratch {script}"
            ))
            .lines(),
        ["0 /home/alice /bin:/site /site/slurm.conf", "2"]
    );
    let opposite = "--no-container-mount-cwd --container-writable";
    let output = alice
        .env("ENROOT_REMAP_ROOT", "no")
        .run(&format!("{BUSYBOX} {opposite} {script}"));
    assert_eq!(
        output.lines()[0],
        format!("{} / /bin:/site /site/slurm.conf written", alice.uid())
    );
    alice
        .run("srun --container-image=nvcr.io/nvidia/pytorch true")
        .fails_with("allow");
    assert!(!cluster.node(1).path("/var/lib/pyxis").exists());
}

#[test]
fn enroots_directories_keep_working() {
    let hook = "#!/bin/bash\nset -e\ngrep -q ^SITE= $ENROOT_ENVIRON; test -z \"$LD_LIBRARY_PATH\"\necho hooked >$ENROOT_ROOTFS/hooked
        echo HOOK=$(id -un) >>$ENROOT_ENVIRON; echo 'tmpfs /by-hook tmpfs x-create=dir' >>$ENROOT_MOUNTS
        mount --bind /etc/slurm $ENROOT_ROOTFS/root\n";
    let builder = (Cluster::builder()
        .nodes(1)
        .node_setup("mkdir -m 1777 /var/lib/enroot"))
    .file(
        "/etc/enroot/enroot.conf",
        "ENROOT_DATA_PATH /var/lib/enroot/user-$(id -u)\nENROOT_ROOTFS_WRITABLE n\n",
    )
    .file(
        "/etc/enroot/enroot.conf.d/home.conf",
        "ENROOT_MOUNT_HOME=yes\n",
    )
    .file(
        "/etc/enroot/environ.d/10-site.env",
        "SITE=site\nBOTH=site\nPATH=/bin:${USER}\n",
    )
    .file(
        "/etc/enroot/mounts.d/30-site.fstab",
        "/etc/slurm /site none x-create=dir,bind,ro\n/absent /absent none bind,nofail,silent\n",
    )
    .file("/etc/enroot/mounts.d/10-system.fstab", "/absent /stock\n")
    .executable("/etc/enroot/hooks.d/98-nvidia.sh", "#!/bin/sh\nexit 1\n")
    .executable("/etc/enroot/hooks.d/60-site.sh", hook);
    let cluster = start(builder);
    let alice = cluster.user("alice").env("LD_LIBRARY_PATH", "/of/image");
    alice.write(".config/enroot/environ.d/own.env", "BOTH=user\n");
    alice.write(
        ".config/enroot/mounts.d/own.fstab",
        "${HOME}/.config /own\n",
    );
    let script = "echo $SITE $BOTH $PATH $HOOK $(cat /hooked); ls -d /site/slurm.conf /root/slurm.conf /own/enroot /by-hook ~/.config | wc -l; ! touch /file";
    let output = alice.run(&format!(
        "{BUSYBOX} --no-container-remap-root sh -ec '{script}'"
    ));
    assert_eq!(output.lines(), ["site user /bin:alice alice hooked", "5"]);
    assert_eq!(alice.run("srun sh -c 'stat -c %U /var/lib/enroot/*/.pyxis-*/images; pyxis images | grep -c busybox'").lines(), ["alice", "1"]);

    alice.write(
        "elsewhere/hooks.d/own.sh",
        "#!/bin/sh\necho my reason; exit 4\n",
    );
    let elsewhere = alice.env("ENROOT_CONFIG_PATH", "/home/alice/elsewhere");
    elsewhere
        .run(&format!("{BUSYBOX} true"))
        .fails_with("own.sh failed")
        .says("my reason");
    cluster.assert_clean();
}

#[test]
fn plugstack_arguments_choose_an_importer_the_entrypoint_and_no_sbatch() {
    let importer = "#!/bin/sh\necho \"$* $PYXIS_RUNTIME_PATH $PYXIS_VERSION $MINE\" >>~/calls
        case $* in
        release) rm -f $PYXIS_RUNTIME_PATH/image ;;
        *absent) echo no such image >&2; exit 1 ;;
        *) test -w $PYXIS_RUNTIME_PATH/$SLURM_JOB_UID || exit; cp ~/entered.sqsh $PYXIS_RUNTIME_PATH/image; echo $PYXIS_RUNTIME_PATH/image ;;
        esac\n";
    let arguments = "importer=/etc/importer runtime_path=/run/imports execute_entrypoint=1 sbatch_support=0 use_enroot_load=1";
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .executable("/etc/importer", importer)
            .plugin_arguments(arguments),
    );
    cluster.registry().push(
        "library/entered",
        &busybox_with(Tar::new()).entrypoint(&["env", "ENTERED=yes"]),
    );
    let alice = cluster.user("alice").env("MINE", "mine");
    alice.run("pyxis import -o entered.sqsh entered").success();
    assert_eq!(
        alice
            .run("srun -n2 --container-image=site#any:tag sh -c 'echo $ENTERED'")
            .lines(),
        ["yes"; 2]
    );
    wait_until("the release", || alice.read("calls").contains("release"));
    let rest = format!(
        "/run/imports/{} {} mine",
        alice.uid(),
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(
        alice.read("calls"),
        format!("get docker://site#any:tag {rest}\nrelease {rest}\n")
    );
    alice
        .run("srun --container-image=absent true")
        .fails_with("failed to import docker image: absent")
        .says("no such image");

    alice
        .run("sbatch --container-image=busybox --wrap true")
        .fails_with("unrecognized option");
    let job = alice
        .env("PYXIS_CONTAINER_IMAGE", "entered.sqsh")
        .sbatch("", "echo on host $ENTERED; srun sh -c 'echo $ENTERED'");
    assert_eq!(job.wait().lines(), ["on host", "yes"]);
}

#[test]
fn an_importers_release_cannot_reach_the_gpus_of_other_jobs() {
    let importer = "#!/bin/sh\ntest -r /dev/nvidia0; echo $1 $? >>~/calls; echo ~/image.sqsh\n";
    let builder = Cluster::builder()
        .nodes(1)
        .nvidia_gpus(2)
        .executable("/etc/importer", importer);
    let cluster = start(builder.plugin_arguments("importer=/etc/importer"));
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", "");
    alice.run(&format!("{BUSYBOX} true")).success();
    assert_eq!(alice.read("calls"), "get 1\nrelease 1\n");
}

#[test]
fn slurms_commands_work_over_a_sites_mounts_of_them() {
    let settings = "[container]\nmounts = ['/usr/bin/srun', '/dev/null:/usr/bin/sinfo']\n";
    let cluster = start(Cluster::builder().nodes(1).settings(settings));
    let alice = cluster.user("alice");
    // The host's srun could not run in this image, which lacks its libraries.
    let script = "srun grep ID /etc/os-release; sinfo -h -o %R; squeue -h -j $SLURM_JOB_ID -o %u";
    for options in ["", "--container-name=box", "--container-name=box"] {
        let job = alice.sbatch(&format!("--container-image=busybox {options}"), script);
        assert_eq!(job.wait().lines(), ["ID=busybox", "main", "alice"]);
    }
}

#[test]
fn slurms_commands_leave_a_mounted_directory_of_programs_unchanged() {
    let user = user();
    user.write("programs/srun", "the site's");
    // A copy of the image has the same device number as the mounted directory.
    for (flags, root) in [("rw", "overlay"), ("ro", "overlay"), ("rw", "copy")] {
        let line = format!("${{HOME}}/programs /usr/bin none bind,{flags}\n");
        user.write(".config/enroot/mounts.d/programs.fstab", line);
        let script = "srun grep ID /etc/os-release; sinfo -h -o %R";
        let job = (user.env("PYXIS_ROOT", root)).sbatch("--container-image=busybox", script);
        assert_eq!(job.wait().lines(), ["ID=busybox", "main"]);
        let on_host = user.run("ls -A programs; cat programs/srun");
        assert_eq!(on_host.lines(), ["srun", "the site's"]);
    }
}
