//! SquashFS files as mounts.

use testbed::{Cluster, Shell};

use crate::common::*;

fn make_data(user: &Shell, file: &str) {
    user.run(&format!(
        "mkdir -p data/bin; echo sample >data/file; head -c 3000000 /dev/urandom >data/large
        printf '#!/bin/sh\\necho tool\\n' >data/bin/tool; chmod +x data/bin/tool
        mksquashfs data {file} -noappend -quiet -no-progress -comp zstd"
    ))
    .success();
}

#[test]
fn a_files_content_is_mounted_read_only_for_every_task() {
    let user = user();
    make_data(&user, "data.sqsh");
    make_sqsh(&user, "image.sqsh", "");
    let sum = user.run("md5sum <data/large | cut -c-32").success();
    let task = "sh -c 'echo $(cat /data/file) $(/data/bin/tool) $(md5sum </again/large) $(/again/bin/tool || touch /data/x || echo refused)'";
    let mounts = "--container-mounts=data.sqsh:/data:sqsh,~/data.sqsh:/again:sqsh+noexec,./none.sqsh:/none:nofail+sqsh";
    for options in [
        "--container-image=busybox",
        "--container-image=./image.sqsh --container-remap-root --container-readonly",
    ] {
        let lines = user
            .run(&format!("srun -N2 -n4 {options} {mounts} {task}"))
            .lines();
        assert_eq!(lines, vec![format!("sample tool {sum} - refused"); 4]);
    }
    user.write(
        "e.toml",
        "image = 'busybox'\nmounts = ['${HOME}/data.sqsh:/data:sqsh']\nworkdir = '/data'",
    );
    let job = user.sbatch("--environment=e.toml", "cat file; srun cat file");
    assert_eq!(job.wait().lines(), ["sample"; 2]);
    let start = "pyxis start -m data.sqsh:/data:sqsh image.sqsh cat /data/file";
    assert_eq!(user.on(cluster().node(1)).run(start).success(), "sample");
    assert_tidy(cluster(), &user);
}

#[test]
fn a_step_that_joins_keeps_all_of_them_when_the_first_has_ended() {
    let user = user();
    make_data(&user, "0.sqsh");
    user.run("for n in $(seq 32); do cp 0.sqsh $n.sqsh; done")
        .success();
    let srun = |count: usize| {
        let mounts = Vec::from_iter((0..count).map(|n| format!("{n}.sqsh:/d/{n}:sqsh")));
        format!(
            "{BUSYBOX} -w node1 --container-name=box --container-mounts={}",
            mounts.join(",")
        )
    };
    user.run(&format!("{} true", srun(33)))
        .fails_with("at most 32 SquashFS files");
    let first = hold(
        &user,
        &format!("{} --container-save=out.sqsh", srun(32)),
        "",
        "",
    );
    let joiner = hold(
        &user,
        &format!("{ON_NODE1} --container-name=box"),
        "",
        "cat /d/*/file | uniq -c",
    );
    let apart = user.run(&format!("{ON_NODE1} --container-name=box:no_exec ls /d/0"));
    assert_eq!(apart.success(), "");
    first.wait().success();
    assert_eq!(joiner.wait().lines()[1].trim(), "32 sample");
    assert_eq!(
        user.run("unsquashfs -l out.sqsh | grep -c root/d || true")
            .success(),
        "0"
    );
    assert_tidy(cluster(), &user);
}

#[test]
fn a_site_mounts_one_and_a_bad_file_is_named() {
    let settings = "container.mounts = ['/shared/site.sqsh:/site:sqsh']";
    let cluster = start(Cluster::builder().nodes(1).settings(settings));
    let alice = cluster.user("alice");
    make_data(&alice, "/shared/site.sqsh");
    assert_eq!(
        alice.run(&format!("{BUSYBOX} cat /site/file")).success(),
        "sample"
    );
    alice
        .run("head -c 100000 /shared/site.sqsh >cut.sqsh")
        .success();
    for (mount, expected) in [
        (
            "none.sqsh:/d",
            "source path does not exist: /home/alice/none.sqsh",
        ),
        (
            "data/large:/d",
            "cannot use the image /home/alice/data/large",
        ),
        ("data:/d", "cannot use the image /home/alice/data"),
        ("cut.sqsh:/d", "cannot use the image /home/alice/cut.sqsh"),
        ("/shared/site.sqsh:/etc/group", "the target is a file"),
    ] {
        (alice.run(&format!("{BUSYBOX} --container-mounts={mount}:sqsh true")))
            .fails_with(expected);
    }
    cluster.node(1).run("rm /dev/fuse").success();
    (alice.run(&format!("{BUSYBOX} true"))).fails_with("/shared/site.sqsh needs FUSE on the node");
    assert_tidy(&cluster, &alice);
    cluster.assert_clean();
}
