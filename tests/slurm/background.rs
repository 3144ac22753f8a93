//! Steps that keep running from a `.sqsh` unpack it meanwhile.

use testbed::{Cluster, Shell, wait_for, wait_until};

use crate::common::*;

const AT_ONCE: &str = "[background]\nunpack_after_seconds = 0\n";
const SRUN: &str = "srun --container-image=image.sqsh";
const FILES: &str = "mkdir -p a/b; seq 900000 >a/numbers; chmod 444 a/numbers; ln a/numbers a/b/link
    ln -s numbers a/symlink; mkfifo a/fifo; echo data | dd of=a/sparse bs=1M seek=9; truncate -s 20M a/sparse
    seq 500000 >z; find . -exec touch -h -d 2001-01-01 {} +";
const DESCRIBE: &str = "sh -c 'find /a /z /bin | sort | xargs stat -c \"%n %F %a %Y\"; md5sum /a/numbers /a/sparse /z; stat -c %h /a/b/link'";

fn has_unpacked(cluster: &Cluster, user: &Shell) -> bool {
    !stored(cluster, user, "images").is_empty()
}

fn runs_from_server(user: &Shell) -> bool {
    let count =
        format!("{SRUN} sh -c \"ps -o user,args | grep -c '[p]yxis helper serve' || true\"");
    user.run(&count).success() != "0"
}

#[test]
fn unpacking_is_idle_work_of_the_job_that_a_later_step_continues() {
    // The file server is slow, so a step can end in the middle of a file.
    let export = &uncached_file_server("--read-rate=1M");
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .settings(AT_ONCE)
            .node_setup(export),
    );
    let alice = cluster.user("alice");
    make_sqsh(&alice, "/shared/export/image.sqsh", FILES);
    alice.run("ln -s /srv/image.sqsh").success();
    let from_file = alice
        .env("PYXIS_BACKGROUND", "no")
        .run(&format!("{SRUN} {DESCRIBE}"));
    let (node, store) = (cluster.node(1), store_of(&alice));
    let begun = format!("stat -c %i {store}/partial/*/entry/0/a/b/link");

    let step = hold(&alice, SRUN, "", "");
    wait_until("a part of a file is written", || {
        node.run(&format!("test -s {store}/partial/*/journal")).code == 0
    });
    let worker = wait_for("the worker", || {
        (cluster.processes().into_iter()).find(|p| p.command.ends_with("helper background"))
    });
    let facts = node.run(&format!(
        "chrt -p {0}; ionice -p {0}; cat /proc/{0}/cgroup /proc/{0}/oom_score_adj",
        worker.pid
    ));
    for fact in ["SCHED_IDLE", "\nidle\n", "/step_0", "\n1000"] {
        assert!(facts.success().contains(fact), "{facts}");
    }
    let inode = node.run(&begun).success();
    step.wait().success();
    cluster.assert_nothing_left_of(&alice);
    assert!(!has_unpacked(&cluster, &alice));
    // Only a file that is continued keeps this.
    node.run(&format!(
        "ln {store}/partial/*/entry/0/a/b/link /var/lib/witness"
    ))
    .success();

    let step = hold(&alice, SRUN, "", "");
    wait_until("the image is unpacked", || has_unpacked(&cluster, &alice));
    step.wait().success();
    let finished = node.run(&format!(
        "rm /var/lib/witness; stat -c %i {store}/images/*/0/a/numbers"
    ));
    assert_eq!(finished.success(), inode);
    assert!(!runs_from_server(&alice));
    assert_eq!(
        alice.run(&format!("{SRUN} {DESCRIBE}")).lines(),
        from_file.lines()
    );
    assert_eq!(
        alice.run("srun pyxis verify").success(),
        "1 entries checked, 0 damaged"
    );
    // A save still takes over the file's blocks, which unlike our own are not compressed.
    let saved = format!("{SRUN} --container-save=out.sqsh true; grep -ac ^899999$ out.sqsh");
    assert_eq!(alice.run(&saved).success(), "1");
    assert_eq!(stored(&cluster, &alice, "partial"), [""; 0]);

    let save = alice.spawn(&format!("{SRUN} --container-save=out.sqsh touch /own"));
    let overwrite = "ls -l /proc/$(pgrep -f '[h]elper save$')/fd | grep -q /srv/image.sqsh && echo other >/srv/image.sqsh";
    wait_until("the save reads the file", || node.run(overwrite).code == 0);
    save.wait().success();
    let read = "unsquashfs -cat out.sqsh own a/numbers | tail -n1";
    assert_eq!(alice.run(read).success(), "900000");
    cluster.assert_clean();
}

#[test]
fn a_named_container_moves_from_its_copy_to_the_unpacked_files() {
    let cluster = start(Cluster::builder().nodes(1).settings(AT_ONCE));
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", FILES);
    let step = hold(
        &alice,
        &format!("{SRUN} --container-name=box"),
        "echo own >>/z; rm /a/fifo",
        "",
    );
    wait_until("the image is unpacked", || has_unpacked(&cluster, &alice));
    step.wait().success();
    let look = "srun --container-name=box sh -c 'tail -n2 /z; ls /a'";
    let expected = ["500000", "own", "b", "numbers", "sparse", "symlink"];
    assert_eq!(
        alice.run(&format!("rm image.sqsh; {look}")).lines(),
        expected
    );
    let pruned = alice.run("srun pyxis prune --all").success();
    assert!(pruned.starts_with("removed the store's copy"), "{pruned}");
    assert_eq!(alice.run(look).lines(), expected);
    cluster.assert_clean();
}

#[test]
fn unpacking_keeps_to_the_limits_and_displaces_no_image_in_daily_use() {
    let settings = format!("{AT_ONCE}[store]\nmax_size = \"15M\"\n");
    let cluster = start(Cluster::builder().nodes(1).settings(&settings));
    let alice = cluster.user("alice");
    make_sqsh(&alice, "image.sqsh", "head -c 12M /dev/urandom >noise");
    alice.run(&format!("{BUSYBOX} true")).success();
    let (node, store) = (cluster.node(1), store_of(&alice));
    let kinds = || {
        alice
            .run("srun pyxis images | awk 'NR > 1 { print $3 }'")
            .lines()
    };

    let step = hold(&alice, SRUN, "", "");
    wait_until("the file is turned down", || {
        node.run(&format!("rmdir {store}/first-uses")).code == 0
    });
    step.wait().success();
    assert_eq!(kinds(), ["pulled"]);

    node.run(&format!("touch -d '2 days ago' {store}/*/*/record.json"))
        .success();
    let step = hold(&alice, SRUN, "", "");
    wait_until("the file is unpacked", || kinds() == ["unpacked"]);
    step.wait().success();
    cluster.assert_clean();
}

#[test]
fn unpacking_does_not_sync_while_the_node_has_much_to_write() {
    let busy = "sed 's/^Dirty:.*/Dirty:  50000000 kB/' /proc/meminfo >/run/meminfo; mount --bind /run/meminfo /proc/meminfo";
    let cluster = start(Cluster::builder().nodes(1).settings(AT_ONCE));
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    make_sqsh(&alice, "image.sqsh", FILES);
    node.run(busy).success();
    let step = hold(&alice, SRUN, "", "");
    let written = format!("test -s {}/partial/*/entry/0/z", store_of(&alice));
    wait_until("the last file is written", || node.run(&written).code == 0);
    alice.run("sleep 2").success();
    assert!(!has_unpacked(&cluster, &alice));
    node.run("echo 'Dirty: 4 kB' >/run/meminfo").success();
    wait_until("the image is unpacked", || has_unpacked(&cluster, &alice));
    step.wait().success();
    node.run("umount /proc/meminfo").success();
    cluster.assert_clean();
}

#[test]
fn a_site_or_a_job_can_turn_it_off() {
    let copying = format!("[container]\ncopy_after_seconds = 0\n{AT_ONCE}");
    let cluster = start(Cluster::builder().nodes(1));
    for (enabled, variable) in [(false, "yes"), (true, "no")] {
        let settings = format!("{copying}enabled = {enabled}\n");
        cluster
            .node(1)
            .write("/etc/pyxis/pyxis.toml", settings, 0o644);
        let user = cluster.new_user().env("PYXIS_BACKGROUND", variable);
        make_sqsh(&user, "image.sqsh", "");
        user.run(&format!("{SRUN} sleep 2")).success();
        let made = format!(
            "cd {}; ls -d copies/* images/* partial first-uses",
            store_of(&user)
        );
        assert_eq!(cluster.node(1).run(&made).stdout, "");
        assert!(runs_from_server(&user));
        user.env("PYXIS_BACKGROUND", "perhaps")
            .run(&format!("{SRUN} true"))
            .fails_with("PYXIS_BACKGROUND is \"perhaps\"");
    }
}
