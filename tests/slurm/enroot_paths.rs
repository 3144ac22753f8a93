//! Where enroot.conf, and a user's own variables, put containers and images.

use testbed::{Cluster, ClusterBuilder, Output, Shell, wait_until};

use crate::common::*;

const CONF: &str = "/etc/enroot/enroot.conf";
const KEEP: &str = "srun -w node1 --container-image=busybox --container-name=kept";

fn set_conf(cluster: &Cluster, text: &str) {
    for host in cluster.nodes().iter().chain([cluster.login()]) {
        host.write(CONF, text, 0o644);
    }
}

/// Has `user` make a container, and returns the store that it is in.
#[track_caller]
fn store_of_new_container(cluster: &Cluster, user: &Shell) -> String {
    user.run(&format!("{KEEP} touch /mark")).success();
    let find = format!(
        "find /tmp /var/lib /home -user {} -path '*/pyxis_kept/files/mark'",
        user.uid()
    );
    let found = cluster.node(1).run(&find).success();
    let listed = user.run("srun -w node1 pyxis list").success();
    assert_eq!(listed, "pyxis_kept");
    found.replace("/containers/pyxis_kept/files/mark", "")
}

#[track_caller]
fn without_remark(output: Output) -> String {
    assert!(!output.stderr.contains("pyxis"), "{output}");
    output.success()
}

/// FUSE counts as a network file system. Every host sees the same files under `/srv`.
fn with_file_server(builder: ClusterBuilder) -> ClusterBuilder {
    builder.host_setup("install -d -m 1777 /shared/export; bindfs /shared/export /srv")
}

#[test]
fn every_user_gets_the_data_path_that_bash_gives_them_without_a_prolog() {
    let setup = "mkdir -m 1777 /var/lib/open; mkdir -m 755 /var/lib/roots";
    let cluster = start(Cluster::builder().nodes(1).node_setup(setup));
    for (value, expected) in [
        ("/tmp/enroot-data-${UID}", "/tmp/enroot-data-UID"),
        ("/tmp/enroot-data", "/tmp/enroot-data"),
        (
            "/var/lib/open/data/user-$(id -u)",
            "/var/lib/open/data/user-UID",
        ),
        (
            "/var/lib/roots/data/user-$(id -u)",
            "/var/lib/roots/data/user-UID",
        ),
        (
            "~/enroot\nENROOT_DATA_PATH /tmp/second",
            "/home/NAME/enroot",
        ),
        (
            "$(test -d /raid && echo /raid || echo /tmp)/`id -un | tr -d ' '`",
            "/tmp/NAME",
        ),
    ] {
        set_conf(&cluster, &format!("ENROOT_DATA_PATH={value}\n"));
        for user in [cluster.new_user(), cluster.new_user()] {
            let expected = format!("{expected}/.pyxis-UID").replace("NAME", user.name());
            let expected = expected.replace("UID", &user.uid().to_string());
            assert_eq!(store_of_new_container(&cluster, &user), expected);
        }
    }
    cluster.assert_clean();
}

#[test]
fn a_path_that_is_closed_or_another_users_is_done_without_and_says_so_once() {
    let setup = "mkdir /var/lib/closed; install -d -o bob -m 700 /tmp/private; install -d -o bob -m 777 /tmp/open";
    let cluster = start(Cluster::builder().nodes(1).node_setup(setup));
    for (parent, cause) in [
        ("/var/lib/closed", "cannot write in /var/lib/closed"),
        ("/tmp/private", "/tmp/private belongs to uid 42002"),
        ("/tmp/open", "/tmp/open belongs to uid 42002"),
    ] {
        let text = format!("ENROOT_DATA_PATH {parent}/data-$UID\nENROOT_CACHE_PATH {parent}\n");
        set_conf(&cluster, &text);
        let user = cluster.new_user();
        let (first, data) = (
            user.run(&format!("{BUSYBOX} true")),
            format!("ENROOT_DATA_PATH is {parent}/data-{}, but ", user.uid()),
        );
        first.says(&data).says(cause).says("ENROOT_CACHE_PATH is");
        first.success();
        assert_eq!(without_remark(user.run(&format!("{BUSYBOX} true"))), "");
        assert_eq!(store_of_new_container(&cluster, &user), store_of(&user));
    }
}

#[test]
fn a_job_cannot_move_the_sites_paths_and_root_runs_no_value() {
    let conf = "ENROOT_DATA_PATH /tmp/data/$(id -u >>/tmp/ran-$UID; echo $USER)\n";
    let cluster = start(Cluster::builder().nodes(1).file(CONF, conf));
    let alice = cluster.user("alice").env("ENROOT_DATA_PATH", "/tmp/own");
    alice.run(&format!("{KEEP} true")).success();
    let script = "ls /tmp/data/alice/.pyxis-*/containers; ls -d /tmp/ran-* /tmp/own*";
    let output = cluster.node(1).run(&format!("{script} || true"));
    assert_eq!(output.lines(), ["pyxis_kept", "/tmp/ran-42001"]);
}

#[test]
fn images_outlive_the_data_path_and_a_containers_image_is_not_evicted() {
    let conf = "ENROOT_DATA_PATH /tmp/data/$UID\nENROOT_CACHE_PATH /var/lib/cache/group-$(id -g)\n";
    let builder = Cluster::builder().nodes(1).file(CONF, conf);
    let cluster = start(builder.node_setup("mkdir /tmp/data; mount -t tmpfs other-disk /tmp/data"));
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    make_sqsh(&alice, "file.sqsh", "");
    let from_file = "srun --container-image=./file.sqsh --container-name=copied";
    alice
        .run(&format!("{KEEP} true; {from_file} true"))
        .success();
    let count = |top: &str| {
        let find = format!("find {top} -name busybox -o -name image.sqsh | wc -l");
        node.run(&find).success()
    };
    assert_eq!([count("/tmp/data"), count("/var/lib/cache")], ["0", "2"]);

    // This command has the same cache, and none of those containers.
    let other = alice.on(node).env("ENROOT_DATA_PATH", "/tmp/other");
    other.run("pyxis prune --all").success();
    assert_eq!(count("/var/lib/cache"), "2");

    cluster.assert_clean();
    node.run("rm -r /tmp/data/*").success();
    let downloads = cluster.registry().count("/blobs/");
    let next = alice.run(&format!("{BUSYBOX} cat /etc/os-release"));
    assert_eq!(without_remark(next), "ID=busybox");
    assert_eq!(cluster.registry().count("/blobs/"), downloads);

    cluster.assert_clean();
    node.run("rm -r /tmp/data/*; pyxis prune --all-users --all")
        .success();
    assert_eq!(count("/var/lib/cache"), "0");
    assert_eq!(
        node.run("find /var/lib/cache -path '*/pins/*'").success(),
        ""
    );
}

#[test]
fn a_private_copy_is_made_on_the_disk_of_the_data_path() {
    let conf = "ENROOT_DATA_PATH /tmp/data\nENROOT_CACHE_PATH /var/lib/cache\n";
    let builder = (Cluster::builder().nodes(1).file(CONF, conf))
        .settings("[container]\nroot = 'copy'\n")
        .node_setup("mkdir /tmp/data; mount -t tmpfs other-disk /tmp/data");
    let cluster = start(builder);
    let store = store_of_new_container(&cluster, &cluster.user("alice"));
    let copied = format!("{store}/containers/pyxis_kept/files/etc/os-release");
    assert!(store.starts_with("/tmp/data") && cluster.node(1).path(copied).exists());
}

#[test]
fn the_sites_epilog_can_delete_the_data_path_while_a_container_is_cleaned_up() {
    let epilog = "#!/bin/sh -e\n/bin/rm -rf /tmp/data/*; echo >/tmp/ended-$SLURM_JOB_ID\n";
    let builder = (Cluster::builder().nodes(1))
        .file(CONF, "ENROOT_DATA_PATH /tmp/data/$UID\n")
        .executable("/etc/slurm/epilog", epilog)
        .slurm_conf("Epilog=/etc/slurm/epilog");
    let cluster = start(builder);
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    for (job, files) in [(1, 1), (2, 300), (3, 30_000)] {
        let script = format!("mkdir /many; cd /many; seq {files} | xargs mkdir");
        alice.run(&format!("{BUSYBOX} sh -ec '{script}'")).success();
        let mark = node.path(format!("/tmp/ended-{job}"));
        wait_until("the epilog has succeeded", || mark.exists());
        cluster.assert_nothing_left_of(&alice);
        assert_eq!(node.run("ls /tmp/data").success(), "");
    }
    assert!(!node.log().contains("cannot"), "{}", node.log());
    cluster.assert_clean();
}

#[test]
fn a_cache_path_on_a_file_server_is_the_shared_cache() {
    let conf = "ENROOT_DATA_PATH /tmp/data/user-$(id -u)\nENROOT_CACHE_PATH /srv/enroot\n";
    let cluster = start(with_file_server(Cluster::builder().file(CONF, conf)));
    let (alice, image) = (cluster.user("alice"), testbed::fixtures::busybox());
    let both = format!("{BUSYBOX} -N2 cat /etc/os-release");
    for _ in 0..2 {
        assert_eq!(alice.run(&both).lines(), ["ID=busybox"; 2]);
        assert_eq!(cluster.registry().downloads(&image.layers[0].blob), 1);
        cluster.assert_clean();
        for node in cluster.nodes() {
            node.run("rm -r /tmp/data/*").success();
        }
    }
    let files = alice.run("ls /srv/enroot/$UID/*.sqsh | wc -l").success();
    assert_eq!(files, "1");
}

#[test]
fn the_command_obeys_a_users_paths_and_leaves_the_home_alone() {
    let user = user();
    make_sqsh(&user, "file.sqsh", "");
    let top = format!("/tmp/{}", user.name());
    let [a, b] = ["a", "b"].map(|name| user.env("ENROOT_DATA_PATH", &format!("{top}/{name}")));
    for (shell, text) in [(&a, "one"), (&b, "two")] {
        let script =
            format!("pyxis create -n ci file.sqsh; pyxis start -w ci sh -c 'echo {text} >/mine'");
        shell.run(&script).success();
    }
    let read = |shell: &Shell| shell.run("pyxis start ci cat /mine").success();
    assert_eq!([read(&a), read(&b)], ["one", "two"]);
    b.run("pyxis remove -f ci").success();
    assert_eq!(
        [a.run("pyxis list"), b.run("pyxis list")].map(|out| out.success()),
        ["ci", ""]
    );

    // A container keeps its image when the cache path changes, or is no longer set.
    let cached = a.env("ENROOT_CACHE_PATH", &format!("{top}/cache"));
    cached
        .run("pyxis load -n pulled docker://busybox")
        .success();
    assert_eq!(read(&cached), "one");
    assert_eq!(
        a.run("pyxis start pulled cat /etc/os-release").success(),
        "ID=busybox"
    );
    let layers = user.run(&format!("ls -d {top}/*/.pyxis-*/layers/* | cut -d/ -f4"));
    assert_eq!(layers.success(), "cache");
    assert_eq!(user.run("find . -name '*pyxis*'").success(), "");
}

#[test]
fn a_container_that_is_elsewhere_is_named_with_its_place() {
    let cluster = start(with_file_server(Cluster::builder().nodes(1)));
    let alice = cluster.user("alice");
    make_sqsh(&alice, "file.sqsh", "");
    let shared = alice.env("ENROOT_DATA_PATH", "/srv/alice");
    shared.run("pyxis create -n once file.sqsh").success();
    let elsewhere = shared.run("srun pyxis start once true");
    elsewhere
        .fails_with("it was made on login")
        .says("run `pyxis export -o FILE once` on login");

    alice.run(&format!("{KEEP} true")).success();
    let in_usual_store = shared.run("srun pyxis start kept true");
    in_usual_store.fails_with("set PYXIS_STORE=/var/lib/pyxis/42001 ");

    let rootfs = "/home/alice/.local/share/enroot/pyxis_old";
    alice
        .run(&format!("mkdir -p {rootfs}; cp -a tree/. {rootfs}"))
        .success();
    let (old, advice) = (
        "srun --container-name=old",
        format!("pyxis create -n pyxis_old {rootfs}"),
    );
    alice.run(&format!("{old} true")).fails_with(&advice);
    let brought = alice.run(&format!("srun {advice}; {old} cat /etc/os-release"));
    assert_eq!(brought.success(), "ID=busybox");
}

#[test]
fn a_store_stays_where_the_first_release_put_it() {
    let cluster = start(Cluster::builder().nodes(1));
    // That release took the last value, knew no `$UID`, and kept images with the containers.
    for (value, meant_then) in [
        ("/tmp/enroot-data-${UID}", "/tmp/enroot-data-"),
        ("/tmp/first\nENROOT_DATA_PATH /tmp/last", "/tmp/last"),
        ("/tmp/$UNSET/data", "/tmp/data"),
        ("${XDG_DATA_HOME}/own", "$HOME/.local/share/own"),
        ("/tmp/same", "/tmp/same"),
    ] {
        let user = cluster.new_user();
        set_conf(&cluster, &format!("ENROOT_DATA_PATH {meant_then}\n"));
        let store = store_of_new_container(&cluster, &user);
        let text = format!("ENROOT_CACHE_PATH /var/lib/cache\nENROOT_DATA_PATH {value}\n");
        set_conf(&cluster, &text);
        let again = user.run(&format!(
            "srun --container-name=kept ls /mark; {BUSYBOX} true"
        ));
        assert_eq!(without_remark(again), "/mark");
        assert_eq!(store_of_new_container(&cluster, &user), store);
    }
}

#[test]
fn the_end_of_a_job_finds_a_store_that_only_the_job_could_name_and_runs_no_program() {
    let conf = "ENROOT_DATA_PATH /tmp/data/$(echo $SLURM_JOB_ID | tee -a /tmp/evaluated)\n\
        ENROOT_MOUNT_HOME $(echo yes)\nENROOT_REMAP_ROOT yes\n";
    let builder = Cluster::builder().nodes(1).file(CONF, conf);
    let cluster = start(builder.plugin_arguments("container_scope=job"));
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    alice.write("own", "");
    assert_eq!(alice.run(&format!("{KEEP} ls /root")).success(), "own");
    wait_until("the job's container has gone", || {
        let left = node.run("ls /tmp/data/1/.pyxis-*/containers");
        left.success().is_empty()
    });
    cluster.assert_nothing_left_of(&alice);
    assert_eq!(node.run("sort -u /tmp/evaluated").stdout, "1\n");
}

#[test]
fn a_kept_container_finds_the_copy_of_its_file_under_another_cache_path() {
    let builder = (Cluster::builder().nodes(1)).settings("[container]\ncopy_after_seconds = 0\n");
    let cluster = start(builder);
    let alice = cluster.user("alice");
    make_sqsh(&alice, "file.sqsh", "");
    let srun = "mkdir out; srun --container-image=./file.sqsh --container-save=out/a.sqsh";
    let step = hold(&alice, srun, "echo work >/file", "");
    wait_until("the file has been copied", || {
        !stored(&cluster, &alice, "copies").is_empty()
    });
    alice.run("rm file.sqsh; chmod 500 out").success();
    let export = recovery(&step.wait().stderr);
    let moved = alice.env("ENROOT_CACHE_PATH", "/tmp/cache");
    moved.run(&export).success();
    let files = alice.run("unsquashfs -cat rescued.sqsh file etc/os-release");
    assert_eq!(files.lines(), ["work", "ID=busybox"]);
}

#[test]
fn a_container_under_an_earlier_jobs_data_path_is_named_with_its_place() {
    let conf = "ENROOT_DATA_PATH /tmp/data/$SLURM_JOB_ID\n";
    let cluster = start(Cluster::builder().nodes(1).file(CONF, conf));
    let alice = cluster.user("alice");
    alice.run(&format!("{KEEP} true")).success();
    let output = alice.run("srun pyxis export pyxis_kept");
    output.fails_with("set PYXIS_STORE=/tmp/data/1/.pyxis-42001 ");
}

#[test]
fn the_daily_sweep_creates_nothing_in_a_store_that_an_epilog_may_be_deleting() {
    let builder = (Cluster::builder().nodes(1)).file(CONF, "ENROOT_DATA_PATH /tmp/data/$UID\n");
    let cluster = start(builder);
    let (node, users) = (
        cluster.node(1),
        ["alice", "bob"].map(|name| cluster.user(name)),
    );
    for user in &users {
        user.run(&format!("{BUSYBOX} true")).success();
        cluster.assert_nothing_left_of(user);
    }
    let (in_use, idle) = (
        "/tmp/data/42001/.pyxis-42001",
        "/tmp/data/42002/.pyxis-42002",
    );
    node.run(&format!(
        "rmdir {in_use}/scratch; touch -d '-40 days' /var/lib/pyxis/swept {idle} {idle}/images/*/record.json"
    ))
    .success();

    cluster.new_user().run(&format!("{BUSYBOX} true")).success();
    wait_until("the idle store has been swept", || {
        node.run(&format!("ls {idle}/images")).success().is_empty()
    });
    assert!(!node.path(format!("{in_use}/scratch")).exists());
}

#[test]
fn root_shares_an_image_through_a_cache_path_that_all_users_have() {
    let builder = (Cluster::builder().nodes(1)).file(CONF, "ENROOT_CACHE_PATH /srv/enroot\n");
    let cluster = start(with_file_server(builder));
    let (root, pull) = (cluster.login(), "pyxis pull --site --shared busybox");
    root.run(pull).success();
    let downloads = cluster.registry().count("/blobs/");
    let output = cluster.user("alice").run(&format!("{BUSYBOX} true"));
    assert_eq!(without_remark(output), "");
    assert_eq!(cluster.registry().count("/blobs/"), downloads);
    let pruned = root.run("pyxis prune --site --shared --all").success();
    assert!(pruned.starts_with("removed"), "{pruned}");

    set_conf(&cluster, "ENROOT_CACHE_PATH /srv/enroot/$USER\n");
    root.run(pull).fails_with("set `shared_cache`");
}

#[test]
fn a_users_cache_path_on_a_file_server_outranks_the_sites_shared_cache() {
    let builder = (Cluster::builder().nodes(1)).settings("[store]\nshared_cache = '/srv'\n");
    let cluster = start(with_file_server(builder));
    let alice = cluster.user("alice").env("ENROOT_CACHE_PATH", "/srv/own");
    let found =
        alice.run("srun pyxis pull busybox >/dev/null; dirname $(find /srv -name '*.sqsh')");
    assert_eq!(found.success(), "/srv/own/42001");
}

#[test]
fn neither_roots_command_nor_the_first_of_a_group_closes_a_path_to_others() {
    let conf = "ENROOT_DATA_PATH /tmp/data/$UID\nENROOT_TEMP_PATH /tmp/temporary\n\
        ENROOT_CACHE_PATH /var/lib/cache/group-$(echo staff)\n";
    let cluster = start(Cluster::builder().nodes(1).file(CONF, conf));
    let node = cluster.node(1);
    node.run("pyxis list; rm -r /var/lib/cache/*").success();
    let archive = "skopeo --insecure-policy copy -q docker://registry.example/library/busybox oci-archive:a.tar
        gzip a.tar; srun pyxis digest oci-archive:a.tar.gz";
    for (name, cache) in [("alice", "cache/group-staff"), ("bob", "cache")] {
        let user = cluster.user(name);
        let (store, uid) = (store_of_new_container(&cluster, &user), user.uid());
        assert_eq!(store, format!("/tmp/data/{uid}/.pyxis-{uid}"));
        let images = format!("ls /var/lib/{cache}/.pyxis-{uid}/images | wc -l");
        assert_eq!(node.run(&images).success(), "1");
        user.run(archive).success();
    }
}

#[test]
fn a_hooks_command_sees_the_users_containers() {
    let user = user();
    user.write("config", "hooks() { pyxis list >~/listed; }\n");
    let script = "pyxis load -n box busybox; pyxis start -c config docker://busybox true
        cat listed; ls -d .cache .local/share/enroot || true";
    assert_eq!(user.run(script).success(), "box");
}
