//! Jobs that start from a `.sqsh`. `tests/squashfs` has the format itself.

use testbed::{Cluster, wait_until};

use crate::common::*;

const RC: &str = r#"cat >etc/rc <<'END'
# enroot-provenance: docker://example
mkdir -p "/work dir" 2> /dev/null
cd "/work dir" && unset OLDPWD || exit 1

if [ -s /etc/rc.local ]; then
    . /etc/rc.local
fi

if [ $# -gt 0 ]; then
    exec 'env' 'ENTERED=yes' "$@"
else
    exec 'env' 'ENTERED=yes' 'sh'
fi
END
echo 'exec "$@"' >etc/rc.local
printf '# note\nQUOTED="a b"\nFILLED=${USER}!\nbroken line\n' >>etc/environment"#;

#[test]
fn a_file_starts_without_a_copy_and_with_its_settings() {
    let user = user();
    make_sqsh(&user, "image.sqsh", RC);
    let script =
        "sh -c 'echo $QUOTED $FILLED $(pwd) $ENTERED; echo new >/etc/os-release; rm -r /root'";
    let expected = format!("a b {}! /work dir", user.name());
    for image in ["image.sqsh", "./image.sqsh", "$HOME/image.sqsh"] {
        assert_eq!(
            user.run(&format!("srun -N2 -n2 --container-image={image} {script}"))
                .lines(),
            [&*expected; 2]
        );
    }
    let entered = user.run(&format!(
        "srun --container-image=image.sqsh --container-entrypoint {script}"
    ));
    assert_eq!(entered.success(), format!("{expected} yes"));
    assert_eq!(
        [
            stored(cluster(), &user, "images"),
            stored(cluster(), &user, "copies")
        ]
        .concat(),
        [""; 0]
    );
    assert_tidy(cluster(), &user);
}

#[test]
fn a_file_that_root_cannot_read_starts_and_is_saved() {
    let user = user();
    make_sqsh(&user, "image.sqsh", "");
    // As under root_squash: a FUSE mount lets in nobody but its owner.
    let on_node = user.on(cluster().node(1));
    on_node
        .run("mkdir private; mksquashfs image.sqsh outer.sqsh -quiet -no-progress")
        .success();
    let (uid, place) = (user.uid(), format!("{}/private", user.home()));
    let _server = cluster().node(1).user("root").spawn(&format!(
        "exec 3<>/dev/fuse; LIBMOUNT_FORCE_MOUNT2=always mount -i -t fuse -o ro,fd=3,rootmode=40000,user_id={uid},group_id={uid} private {place}
        squashfuse_ll -f {}/outer.sqsh /dev/fd/3",
        user.home()
    ));
    wait_until("the mount", || {
        on_node.run("test -e private/image.sqsh").code == 0
    });
    cluster()
        .node(1)
        .run(&format!("cat {place}/image.sqsh"))
        .fails_with("Permission denied");
    user.run(&format!(
        "{ON_NODE1} --container-image=private/image.sqsh --container-save=out.sqsh true"
    ))
    .says("exported")
    .success();
    cluster()
        .node(1)
        .run(&format!("umount -l {place}"))
        .success();
}

#[test]
fn a_bad_file_is_named_for_what_it_is() {
    let user = user();
    make_sqsh(&user, "whole.sqsh", "");
    user.run("head -c 100000 whole.sqsh >cut.sqsh; mkfifo pipe.sqsh")
        .success();
    for (file, message) in [
        ("./tree", "directory"),
        ("/dev/urandom", "device"),
        ("./busybox.tar", "tar"),
        ("cut.sqsh", "truncated"),
        ("pipe.sqsh", "pipe"),
    ] {
        user.run(&format!("srun --container-image={file} true"))
            .fails_with(message);
    }
}

/// Changes bytes of `/numbers` in place, and leaves the image's size, superblock and tables alone.
const OVERWRITE_A_NUMBER: &str =
    "at=$(grep -aboz -P '(?<=\\n)99999\\n' image.sqsh | cut -d: -f1 | head -n1)
    echo 12345 | dd of=image.sqsh bs=1 seek=$at conv=notrunc";

#[test]
fn a_touched_file_is_saved_and_exported_and_a_written_one_is_not() {
    let user = user();
    let srun = "srun -w node1 --container-image=image.sqsh --container-save=out/saved.sqsh";
    let run = |change: &str| {
        make_sqsh(&user, "image.sqsh", "seq 100000 >numbers");
        user.run("rm -rf out rescued.sqsh; mkdir out").success();
        let step = hold(&user, srun, "echo work >/result", "");
        let checksums = format!("test -s {}/steps/*/base.crc && sleep 0.5", store_of(&user));
        testbed::wait_until("the checksums", || {
            cluster().node(1).run(&checksums).code == 0
        });
        user.run(change).success();
        step.wait()
    };
    let read = |file| {
        user.run(&format!("unsquashfs -cat {file} numbers result | tail -n3"))
            .lines()
    };
    run("touch -m image.sqsh").success();
    assert_eq!(read("out/saved.sqsh"), ["99999", "100000", "work"]);
    run(&format!("{OVERWRITE_A_NUMBER}; touch image.sqsh")).fails_with("changed while in use");

    // Without the store's copy, the export must go by the file.
    let export = recovery(
        &run("rmdir out")
            .fails_with("--container-save failed")
            .stderr,
    );
    (cluster()
        .node(1)
        .run(&format!("rm -r {}/copies/*", store_of(&user))))
    .success();
    user.run(&format!("touch image.sqsh; chmod 600 image.sqsh; {export}"))
        .success();
    assert_eq!(read("rescued.sqsh"), ["99999", "100000", "work"]);
    user.run(&format!(
        "rm rescued.sqsh; {OVERWRITE_A_NUMBER}; touch image.sqsh; {export}"
    ))
    .fails_with("changed")
    .says("--changes-only");
}

#[test]
fn sbatch_warns_of_a_file_that_is_no_image_and_queues_the_job() {
    let user = user();
    make_sqsh(&user, "image.sqsh", "");
    user.write("text.sqsh", "text");
    user.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH --chdir=tree --container-image=../image.sqsh\ntrue\n",
    );
    for (options, warning) in [
        (
            "--container-image=./typo.sqsh --wrap true",
            Some("typo.sqsh: No such file"),
        ),
        (
            "--container-image=text.sqsh --wrap true",
            Some("not a SquashFS file"),
        ),
        (
            "--container-image=image.sqsh -D tree --wrap true",
            Some("tree/image.sqsh: No such"),
        ),
        ("--container-image=image.sqsh --wrap true", None),
        ("job.sh", None),
    ] {
        let output = user.run(&format!("sbatch --hold {options}"));
        assert!(output.success().starts_with("Submitted"));
        let warnings: Vec<_> = output.stderr.lines().collect();
        assert_eq!(warnings.len(), usize::from(warning.is_some()), "{output}");
        assert!(
            warning.is_none_or(|text| warnings[0].contains(text)),
            "{output}"
        );
    }
    user.run("scancel --me").success();
}

#[test]
fn a_step_outlives_its_file_and_a_changed_file_is_never_misread() {
    let user = user();
    for (change, survives) in [
        ("rm image.sqsh", true),
        ("mv other.sqsh image.sqsh", true),
        ("cat other.sqsh >image.sqsh", false),
        ("touch image.sqsh", true),
        ("chmod 400 image.sqsh; touch -d yesterday image.sqsh", true),
        (OVERWRITE_A_NUMBER, false),
    ] {
        user.run("rm -f image.sqsh").success();
        make_sqsh(&user, "image.sqsh", "seq 100000 >numbers");
        make_sqsh(&user, "other.sqsh", "seq 7 100007 >numbers");
        let step = hold(
            &user,
            "srun --container-image=image.sqsh",
            "md5sum /bin/busybox >/dev/null",
            "cat /numbers >/tmp/read; tail -n1 /tmp/read",
        );
        user.run(change).success();
        match (step.wait(), survives) {
            (output, true) => assert_eq!(output.lines(), ["ready", "100000"]),
            (output, false) => assert_eq!(output.fails_with("changed").stdout, "ready\n"),
        }
    }
}

#[test]
fn a_long_step_goes_on_from_a_copy() {
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .settings("[container]\ncopy_after_seconds = 0\n"),
    );
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", "seq 100000 >numbers");
    let step = hold(
        &alice,
        "srun --container-image=image.sqsh --container-save=out.sqsh",
        "",
        "tail -n1 /numbers",
    );
    let server = cluster
        .processes()
        .into_iter()
        .find(|process| process.command.ends_with("helper serve"))
        .unwrap();
    // `ls` itself fails if a descriptor is closed while it lists them.
    let has_copy_open = format!("ls -l /proc/{}/fd | grep -q /copies/", server.pid);
    wait_until("the copy is in use", || alice.run(&has_copy_open).code == 0);
    alice.run("echo gone >image.sqsh").success();
    assert_eq!(step.wait().lines(), ["ready", "100000"]);
    assert_eq!(
        alice
            .run("unsquashfs -cat out.sqsh numbers | wc -l")
            .success(),
        "100000"
    );
}

#[test]
fn signal_handlers_can_read_the_root() {
    let user = user();
    make_sqsh(
        &user,
        "image.sqsh",
        "for s in USR1 INT TERM; do echo read on $s >$s; done",
    );
    let job = user.sbatch(
        "--container-image=image.sqsh",
        "trap 'cat /USR1' USR1; trap 'cat /INT' INT; trap 'cat /TERM; exit' TERM; echo ready; while :; do sleep 0.1; done",
    );
    job.wait_for_output("ready");
    for signal in ["USR1", "INT", "TERM"] {
        user.run(&format!("scancel --full --signal={signal} {0}; pkill -{signal} -u $USER -f '^pyxis helper' || test {signal} = TERM", job.id)).success();
        job.wait_for_output(&format!("read on {signal}"));
    }
}

#[test]
fn a_killed_server_fails_reads_and_hangs_nothing() {
    let user = user();
    make_sqsh(&user, "image.sqsh", "echo unread >file");
    let step = hold(
        &user,
        "srun -w node1 --container-image=image.sqsh",
        "",
        "cat /file",
    );
    kill(cluster(), &user, "helper serve");
    assert_ne!(step.wait().code, 0);
    assert_tidy(cluster(), &user);
}

#[test]
fn without_fuse_or_overlay_a_private_copy_is_used() {
    // ramfs has no user xattrs, like NFS before 4.2.
    let no_overlay = "mkdir -p /var/lib/pyxis; mount -t ramfs -o mode=755 store /var/lib/pyxis";
    let settings = "[store]\nmin_free = \"0\"\n";
    for (setup, warning) in [
        ("rm /dev/fuse", "FUSE cannot be had"),
        (no_overlay, "an overlay cannot be had"),
    ] {
        let cluster = start(
            Cluster::builder()
                .nodes(1)
                .settings(settings)
                .node_setup(setup),
        );
        let alice = cluster.user("alice");
        make_sqsh(&alice, "image.sqsh", "echo old >file");
        let output = alice.run("srun -n3 --container-image=image.sqsh --container-save=out.sqsh sh -c 'rm -f /file; touch /new'");
        assert_eq!(
            output.says("exported").stderr.matches(warning).count(),
            1,
            "{output}"
        );
        assert_eq!(
            alice
                .run("unsquashfs -l -d '' out.sqsh | grep -x '/file\\|/new'")
                .lines(),
            ["/new"]
        );
        alice.run("srun pyxis load -n pyxis_made busybox; srun --container-name=made touch /kept; srun --container-name=made ls /kept").success();
        cluster.assert_clean();
    }
}

#[test]
fn a_job_can_choose_a_copy() {
    let user = user();
    let script = "python3 -c 'import os; os.rename(\"/usr/share\", \"/moved\")'";
    user.run(&format!("{DEBIAN} -w node1 {script}"))
        .fails_with("cross-device");
    user.env("PYXIS_ROOT", "copy")
        .run(&format!("{DEBIAN} -w node1 {script}"))
        .success();
    user.run(&format!("{DEBIAN} -w node1 test -d /usr/share"))
        .success();
}
