//! Jobs notice what a cleaner or a crash has done to stored images, and leave nothing that piles up.

use testbed::{Cluster, Shell, Tar, wait_until};

use crate::common::*;

/// Makes all files of the user's store on node1 look as they would after three weeks, and cleans it.
/// Only the files that jobs have read meanwhile survive.
fn clean_later(user: &Shell) {
    let script = format!(
        "cd {}; find layers images -type f ! -name record.json ! -name busybox -exec touch -a -d '21 days ago' {{}} +
        find . -type f -atime +10 -mtime +10 -print -delete",
        store_of(user)
    );
    assert!(
        cluster()
            .node(1)
            .run(&script)
            .success()
            .contains("/data/unread")
    );
}

fn srun_with_data(name: &str) -> String {
    let files = Tar::new()
        .file("data/unread", "kept")
        .hard_link("data/link", "data/unread");
    srun_in(name, &busybox_with(files)) + " -w node1"
}

#[test]
fn a_fresh_image_does_not_look_old_to_a_cleaner() {
    let user = user();
    make_sqsh(
        &user,
        "image.sqsh",
        "find . -exec touch -h -d 2001-01-01 {} +",
    );
    user.run(&format!(
        "{BUSYBOX} -w node1 true; {ON_NODE1} pyxis create image.sqsh
        PYXIS_ROOT=copy {BUSYBOX} -w node1 --container-name=copied true"
    ))
    .success();
    let find = |tests| {
        (cluster()
            .node(1)
            .run(&format!("find {} -type f {tests}", store_of(&user))))
        .success()
    };
    assert_ne!(find("-mtime +10"), "");
    assert_eq!(find("-atime +10"), "");
}

#[test]
fn a_start_fetches_again_what_a_cleaner_has_deleted() {
    let (user, srun) = (user(), srun_with_data("cleaned"));
    let running = hold(&user, &srun, "", "cat /data/unread");
    user.run(&format!("{srun} --container-name=box touch /own"))
        .success();
    for srun in [srun.clone(), format!("{ON_NODE1} --container-name=box")] {
        clean_later(&user);
        let output = user.run(&format!(
            "{srun} sh -c 'cat /data/unread; stat -c %h /data/link'"
        ));
        assert_eq!(
            output.says("have been deleted from the store").success(),
            "kept2"
        );
        assert_eq!(user.run(&format!("{srun} -Q true")).stderr, "");
        user.run(&format!("{ON_NODE1} pyxis verify")).success();
    }
    assert_eq!(running.wait().lines(), ["ready", "kept"]);
    user.run(&format!("{ON_NODE1} --container-name=box ls /own"))
        .success();
    assert_tidy(cluster(), &user);
}

#[test]
fn a_named_container_is_unpacked_again_only_from_the_same_file() {
    let user = user();
    let data = "mkdir data; echo kept >data/unread; touch -d 2001-01-01 data/unread";
    make_sqsh(&user, "image.sqsh", data);
    let srun = format!("{ON_NODE1} --container-name=box");
    user.run(&format!("{ON_NODE1} pyxis create -n pyxis_box image.sqsh"))
        .success();
    clean_later(&user);
    assert_eq!(
        user.run(&format!("{srun} cat /data/unread")).success(),
        "kept"
    );
    user.run("touch image.sqsh").success();
    clean_later(&user);
    assert_eq!(
        user.run(&format!("{srun} cat /data/unread")).success(),
        "kept"
    );
    clean_later(&user);
    make_sqsh(&user, "image.sqsh", "");
    user.run(&format!("{srun} true"))
        .fails_with("cannot be fetched again")
        .says("--changes-only pyxis_box");
}

#[test]
fn a_gutted_image_is_not_saved_and_the_advice_recovers_the_work() {
    let (user, srun) = (user(), srun_with_data("gutted"));
    let step = hold(
        &user,
        &format!("{srun} --container-save=out.sqsh"),
        "echo work >/result",
        "",
    );
    // This spares the sentinels, so only a count can tell.
    let remove = format!("rm {}/layers/*/root/data/unread", store_of(&user));
    cluster().node(1).run(&remove).success();
    let output = step.wait();
    output.fails_with("files of the image have been deleted");
    assert!(!user.path("out.sqsh").exists());
    let start = output
        .stderr
        .split('`')
        .find(|part| part.starts_with("pyxis start"));
    user.run(&format!(
        "{ON_NODE1} {}; {}",
        start.unwrap(),
        recovery(&output.stderr)
    ))
    .success();
    let saved = user.run("unsquashfs -cat rescued.sqsh result data/unread");
    assert_eq!(saved.lines(), ["work", "kept"]);
}

#[test]
fn a_named_container_that_a_cleaner_has_been_through_is_warned_of() {
    let user = user();
    let srun = format!("{BUSYBOX} -Q -w node1 --container-name=box");
    user.run(&format!("{srun} touch -d 2001-01-01 /old"))
        .success();
    assert_eq!(user.run(&format!("{srun} true")).stderr, "");
    let clean = format!(
        "find {}/containers -type f -mtime +10 -delete",
        store_of(&user)
    );
    cluster().node(1).run(&clean).success();
    let output = user.run(&format!("{srun} --container-save=out.sqsh true"));
    assert_eq!(
        output
            .stderr
            .matches("may have lost some of its own")
            .count(),
        2,
        "{output}"
    );
}

#[test]
fn the_records_and_locks_of_a_container_in_use_do_not_look_old() {
    let (user, srun) = (user(), format!("{BUSYBOX} -w node1 --container-name=box"));
    user.run(&format!("{srun} true")).success();
    let files = format!(
        "cd {}/containers/pyxis_box; find . -maxdepth 1 -type f",
        store_of(&user)
    );
    cluster()
        .node(1)
        .run(&format!("{files} -exec touch -d 2001-01-01 {{}} +"))
        .success();
    let step = hold(&user, &srun, "", "");
    let old = || {
        cluster()
            .node(1)
            .run(&format!("{files} -mtime +1"))
            .success()
    };
    wait_until("only the sentinel is old", || old() == "./sentinel");
    step.wait().success();
}

fn with_shared_cache() -> Cluster {
    start(Cluster::builder().settings("[store]\nshared_cache = '/shared'"))
}

#[test]
fn a_damaged_file_in_the_shared_cache_is_replaced() {
    let cluster = with_shared_cache();
    let damaged = |script: &str| {
        let user = cluster.new_user();
        user.run(&format!(
            "{BUSYBOX} -w node1 true; file=$(echo /shared/$UID/*.sqsh); chmod u+w $file; {script}"
        ))
        .success();
        user
    };
    let on_node2 = format!("{BUSYBOX} -w node2 echo ran");
    let user = damaged("truncate -s 100K $file");
    assert_eq!(user.run(&on_node2).says("truncated").success(), "ran");
    user.run("srun -N2 pyxis verify; unsquashfs -l /shared/$UID/*.sqsh")
        .success();

    // After a crash of the file server, the length may be right and the end be zeros.
    let user = damaged("size=$(stat -c %s $file); truncate -s 100K $file; truncate -s $size $file");
    user.run(&on_node2)
        .fails_with("has been removed from the shared cache");
    assert_eq!(user.run(&on_node2).success(), "ran");
}

#[test]
fn a_jobs_pins_go_when_it_ends() {
    let cluster = with_shared_cache();
    let alice = cluster.user("alice");
    let pins = || {
        let list = format!("find {}/pins /shared/$UID/pins -type l", store_of(&alice));
        Vec::from_iter(
            cluster
                .nodes()
                .iter()
                .flat_map(|node| alice.on(node).run(&list).lines()),
        )
    };
    let job = alice.sbatch(
        "-N2",
        &format!(
            "{BUSYBOX} -N1 true; {BUSYBOX} true; srun pyxis pull busybox; echo ready; sleep 600"
        ),
    );
    job.wait_for_output("ready");
    let of_running_job = pins();
    assert!(
        of_running_job.iter().any(|pin| pin.starts_with("/shared")),
        "{of_running_job:?}"
    );
    alice
        .run(&format!("{BUSYBOX} -w node2 true; sleep 1"))
        .success();
    wait_until("only the running job has pins", || pins() == of_running_job);
    alice.run(&format!("scancel {}", job.id)).success();
    wait_until("no pin is left", || pins().is_empty());
}
