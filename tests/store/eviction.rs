//! The store keeps to its limits, and never drops what is needed.

use std::fs;

use spank_pyxis::store::{Base, ImageId};
use testbed::{Compression, Tar};

use crate::lab::{ALICE, BOB, Lab, ROOT, backdate, files, layer, names, stop_as};

/// Pushes images of one layer each.
fn push<const N: usize>(lab: &Lab, names: [&str; N], kib: usize) -> [String; N] {
    names.map(|name| lab.push(&format!("{name}:1"), &[&layer(name, kib)]))
}

#[test]
fn the_least_recently_used_image_goes_first() {
    let lab = Lab::new();
    let ([a, b, c], node) = (
        push(&lab, ["a", "b", "c"], 1000),
        lab.node("max_size = '2500K'"),
    );
    for (image, days) in [(&a, 2), (&b, 1)] {
        node.pull(ALICE, image);
        backdate(&node.directory_of(ALICE, image).join("record.json"), days);
    }
    node.pull(ALICE, &a);
    node.pull(ALICE, &c);
    assert_eq!(node.listed(ALICE), ["pulled a:1", "pulled c:1"]);
    assert_eq!(names(&node.store(ALICE).join("layers")).len(), 2);
    node.assert_tidy(ALICE);
}

#[test]
fn a_layer_stays_while_any_image_has_it() {
    let (lab, base) = (Lab::new(), layer("base", 1000));
    let [a, b] = ["a", "b"].map(|name| lab.push(&format!("{name}:1"), &[&base, &layer(name, 500)]));
    let node = lab.node("max_size = '1M'");
    node.pull(ALICE, &a);
    node.pull(ALICE, &b);
    // An image that alone is over the limit must still start.
    assert_eq!(node.listed(ALICE), ["pulled b:1"]);
    assert_eq!(names(&node.store(ALICE).join("layers")).len(), 2);
    assert_eq!(lab.registry.downloads(&base.blob), 1);
    node.assert_tidy(ALICE);
}

#[test]
fn space_is_made_on_the_disk_during_a_pull() {
    let lab = Lab::new();
    let node = lab.node("min_free = '4M'").with_disk("32m");
    let ([a, b], [large]) = (
        push(&lab, ["a", "b"], 8 << 10),
        push(&lab, ["large"], 16 << 10),
    );
    node.pull(ALICE, &a);
    backdate(&node.directory_of(ALICE, &a).join("record.json"), 1);
    node.pull(ALICE, &b);
    assert_eq!(node.listed(ALICE), ["pulled a:1", "pulled b:1"]);
    node.pull(ALICE, &large);
    assert!(!node.listed(ALICE).contains(&"pulled a:1".into()));
    let disk = rustix::fs::statvfs(node.stores()).unwrap();
    assert!(disk.f_bavail * disk.f_frsize >= 4 << 20);
    node.assert_tidy(ALICE);
}

#[test]
fn an_image_in_use_or_under_a_container_stays() {
    let lab = Lab::new();
    let (images, node) = (
        push(&lab, ["idle", "leased", "named", "new"], 100),
        lab.node(""),
    );
    for image in &images[..3] {
        node.pull(ROOT, image);
    }
    let id = |index: usize| -> ImageId {
        serde_json::from_value(node.images(ROOT)[index]["id"].clone()).unwrap()
    };
    let lease = node.open_store().lease(&id(1)).unwrap().unwrap();
    let container = node.store(ROOT).join("containers/pyxis_mine");
    fs::create_dir(&container).unwrap();
    Base::Image(id(2)).write(&container).unwrap();

    node.configure("max_size = '1K'");
    node.pull(ROOT, &images[3]);
    assert_eq!(
        node.listed(ROOT),
        ["pulled leased:1", "pulled named:1", "pulled new:1"]
    );
    node.run(ROOT, &format!("prune {}", images[1]))
        .fails_with("in use, or under a container");
    node.run(ROOT, "prune --all")
        .says("leased:1")
        .says("named:1")
        .success();
    assert_eq!(node.listed(ROOT), ["pulled leased:1", "pulled named:1"]);
    node.assert_tidy(ROOT);

    drop(lease);
    fs::remove_dir_all(container).unwrap();
    // Another test's child holds a copy of the lease between its fork and its exec.
    testbed::wait_until("the lease's end", || {
        node.run(ROOT, "prune --all").stderr.is_empty()
    });
    assert_eq!(names(&node.store(ROOT).join("layers")), [""; 0]);
}

#[test]
fn root_removes_what_a_departed_user_has_left() {
    let lab = Lab::new();
    let ([image], node) = (push(&lab, ["app"], 100), lab.sharing_node(""));
    node.pull(ALICE, &image);
    node.pull(BOB, &image);
    backdate(&node.directory_of(BOB, &image).join("record.json"), 31);
    backdate(&files(&lab.path(&format!("cache/{BOB}")), ".sqsh")[0], 31);
    node.run(ALICE, "prune --all-users")
        .fails_with("only root can");
    node.run(ROOT, "prune --all-users").success();
    assert_eq!(node.listed(ALICE), ["pulled app:1", "shared app:1"]);
    assert_eq!(node.listed(BOB), [""; 0]);
    assert_eq!(names(&node.store(BOB).join("layers")), [""; 0]);
    node.assert_tidy(BOB);
}

#[test]
fn a_user_who_stops_root_s_worker_does_not_hold_up_the_other_users() {
    let lab = Lab::new();
    let ([image], node) = (push(&lab, ["app"], 10), lab.node(""));
    node.pull(ALICE, &image);
    node.pull(BOB, &image);
    // The worker for Alice waits for this lock, so it is still there to be stopped.
    let lock = std::fs::File::create(node.store(ALICE).join("locks/evict")).unwrap();
    std::os::unix::fs::fchown(&lock, Some(ALICE), Some(ALICE)).unwrap();
    lock.lock().unwrap();
    let prune = node.start(ROOT, "prune --all-users --all --timeout 5");
    let worker = testbed::wait_for("the worker", || prune.child());
    testbed::wait_until("Alice to stop it", || stop_as(ALICE, worker));
    drop(lock);

    prune
        .wait()
        .fails_with("cannot prune for 1 of the users")
        .says("uid 42001: the worker process did not finish in 5 s, and was killed");
    assert!(!std::path::Path::new(&format!("/proc/{worker}")).exists());
    assert_eq!(node.listed(ALICE), ["pulled app:1"]);
    assert_eq!(node.listed(BOB), [""; 0]);
}

#[test]
fn root_is_asked_to_prune_once_a_day() {
    let lab = Lab::new();
    let node = lab.node("");
    let is_due = || pyxis_stepd::sweep::is_due(&node.stores());
    assert_eq!([is_due(), is_due()], [false, false]);
    backdate(&node.stores().join("swept"), 2);
    assert_eq!([is_due(), is_due()], [true, false]);
}

#[test]
fn a_full_disk_names_the_path_and_the_setting_and_leaves_nothing() {
    let lab = Lab::new();
    let node = lab.node("").with_disk("4m");
    let ([large], [small]) = (push(&lab, ["large"], 6000), push(&lab, ["small"], 1000));
    let full = format!("the disk of {} is full", node.store(ALICE).display());
    node.run(ALICE, &format!("pull {large}"))
        .fails_with(&full)
        .says("`path` under [store]");
    assert_eq!(names(&node.store(ALICE).join("layers")), [""; 0]);
    node.assert_tidy(ALICE);
    node.pull(ALICE, &small);

    // A prune must work on a disk without a free byte.
    fs::write(node.stores().join("filler"), vec![1; 4 << 20]).unwrap_err();
    node.run(ALICE, "prune --all").success();
    assert_eq!(node.listed(ALICE), [""; 0]);
}

#[test]
fn pulls_and_prunes_at_once_all_succeed() {
    let (lab, base) = (Lab::new(), layer("base", 200));
    let node = lab.node("max_size = '1K'");
    let import = |name: &str| {
        let image = lab.push(&format!("{name}:1"), &[&base, &layer(name, 50)]);
        move |number| format!("import -o {number}.sqsh {image}")
    };
    let imports = ["0", "1", "2"].map(import);
    let line = |number: usize| match number % 4 {
        3 => "prune --all".into(),
        which => imports[which](number),
    };
    for round in 0..4 {
        let numbers = round * 12..round * 12 + 12;
        for command in Vec::from_iter(numbers.map(|number| node.start(ALICE, &line(number)))) {
            command.wait().success();
        }
    }
    for number in (0..48).filter(|number| number % 4 != 3) {
        let file = lab.home(ALICE).join(format!("{number}.sqsh"));
        assert_eq!(crate::lab::cat(&file, "name"), (number % 4).to_string());
    }
    node.run(ALICE, "prune").success();
    node.assert_tidy(ALICE);
}

/// Pushes images of `count` empty files each.
fn push_many_files<const N: usize>(lab: &Lab, names: [&str; N], count: usize) -> [String; N] {
    names.map(|name| {
        let add = |tar: Tar, number| tar.file(&format!("{name}{number}"), "");
        let layer = (0..count).fold(Tar::new(), add).layer(Compression::Plain);
        lab.push(&format!("{name}:1"), &[&layer])
    })
}

#[test]
fn images_are_evicted_for_inodes_as_for_bytes() {
    let lab = Lab::new();
    let node = lab.node("").with_disk("512m,nr_inodes=3000");
    for image in push_many_files(&lab, ["a", "b", "c", "d", "e"], 1000) {
        node.pull(ALICE, &image);
        backdate(&node.directory_of(ALICE, &image).join("record.json"), 1);
        assert!(rustix::fs::statvfs(node.stores()).unwrap().f_favail >= 300);
    }
    assert!(node.listed(ALICE).contains(&"pulled e:1".into()));
    let [too_many] = push_many_files(&lab, ["many"], 4000);
    let output = node.run(ALICE, &format!("pull {too_many}"));
    output.fails_with("is full").says("inodes");
    assert!(!output.stderr.contains("prune"), "{output}");
    node.assert_tidy(ALICE);
}

#[test]
fn an_image_stays_while_a_containers_base_cannot_be_read() {
    let lab = Lab::new();
    let (node, [base, other]) = (lab.node(""), push(&lab, ["base", "other"], 10));
    node.run(ROOT, &format!("load -n box {base}")).success();
    let record = node.store(ROOT).join("containers/box/base.json");
    for damage in [|path| fs::write(path, "{"), fs::remove_file, fs::create_dir] {
        node.pull(ROOT, &other);
        damage(&record).unwrap();
        node.run(ROOT, "prune --all").says("base:1").success();
        assert_eq!(node.listed(ROOT), ["pulled base:1"]);
    }
}
