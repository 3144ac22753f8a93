//! What a user has put into their own store can neither block cleanup nor exhaust its memory.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::path::Path;

use nix::sys::stat::Mode;
use spank_pyxis::store::container::{ContainerId, Lower, sweep_containers};
use spank_pyxis::store::{self, Base, ImageId};

use crate::lab::{ALICE, Lab, ROOT, layer, names};

fn replace_with_fifo(path: &Path) {
    let _ = fs::remove_file(path);
    nix::unistd::mkfifo(path, Mode::from_bits_truncate(0o666)).unwrap();
    chown(path, Some(ALICE), Some(ALICE)).unwrap();
}

/// The file is sparse, and would take 64 GiB of memory to read.
fn replace_with_huge_file(path: &Path) {
    fs::remove_file(path).unwrap();
    File::create(path).unwrap().set_len(64 << 30).unwrap();
    chown(path, Some(ALICE), Some(ALICE)).unwrap();
}

fn inflate_layer_count(record: &Path) {
    let mut json: serde_json::Value = serde_json::from_slice(&fs::read(record).unwrap()).unwrap();
    json["height"] = (1_u64 << 40).into();
    fs::write(record, json.to_string()).unwrap();
}

#[test]
fn a_record_that_cannot_be_read_within_the_limits_counts_as_damaged() {
    let lab = Lab::new();
    let (image, node) = (lab.push("app:1", &[&layer("app", 10)]), lab.node(""));
    for damage in [
        replace_with_fifo,
        replace_with_huge_file,
        inflate_layer_count,
    ] {
        node.pull(ALICE, &image);
        damage(&node.directory_of(ALICE, &image).join("record.json"));
        node.run(ROOT, "prune --all-users").success();
        let repair = node.run(ALICE, "verify --repair").success();
        assert!(
            repair.contains("its record is missing or unreadable (removed)"),
            "{repair}"
        );
    }
}

#[test]
fn a_save_gets_an_error_from_such_a_record() {
    let lab = Lab::new();
    let (image, node) = (lab.push("app:1", &[&layer("app", 10)]), lab.node(""));
    node.pull(ROOT, &image);
    let id: ImageId = serde_json::from_value(node.images(ROOT)[0]["id"].clone()).unwrap();
    let record = node.directory_of(ROOT, &image).join("record.json");
    let damages: [(fn(&Path), _); 3] = [
        (
            inflate_layer_count,
            "an overlay takes at most 500 directories",
        ),
        (replace_with_huge_file, "it is larger than 1 MiB"),
        (replace_with_fifo, "it is not a regular file"),
    ];
    for (damage, cause) in damages {
        damage(&record);
        let error = Lower::open(&node.open_store(), Base::Image(id.clone())).err();
        let error = format!("{:#}", error.unwrap());
        assert!(
            error.contains(cause) && error.contains("pyxis verify --repair"),
            "{error}"
        );
    }
}

#[test]
fn fifos_among_the_store_s_files_block_no_prune() {
    let lab = Lab::new();
    let (image, node) = (
        lab.push("app:1", &[&layer("app", 10)]),
        lab.sharing_node(""),
    );
    node.pull(ALICE, &image);
    let (store, cache) = (node.store(ALICE), lab.path(&format!("cache/{ALICE}")));
    fs::create_dir(store.join("steps/1.0+0")).unwrap();
    for file in [
        "checked",
        "names/fifo",
        "locks/evict",
        "steps/1.0+0/base.json",
    ] {
        replace_with_fifo(&store.join(file));
    }
    replace_with_fifo(&cache.join("names/fifo"));
    node.run(ROOT, "prune --all-users").success();
    node.run(ROOT, "prune --all-users --all").success();
    assert_eq!(node.listed(ALICE), ["shared app:1"]);
}

#[test]
fn fifos_in_a_dead_step_s_container_block_no_cleanup() {
    let lab = Lab::new();
    let node = lab.node("");
    let store = node.open_store();
    let container = store.container(&ContainerId::fresh("1.0").unwrap());
    fs::create_dir(container.path()).unwrap();
    for file in ["gate", "lock", "record.json", "base.json"] {
        replace_with_fifo(&container.path().join(file));
    }
    assert!(container.record().is_err() && container.base().is_err());
    sweep_containers(&store).unwrap();
    store::sweep(&store);
    for area in ["steps", "trash"] {
        assert_eq!(names(&store.path().join(area)), [""; 0]);
    }
}

#[test]
fn the_records_of_one_directory_have_a_limit_together() {
    let lab = Lab::new();
    let node = lab.node("");
    let layers = node.open_store().path().join("layers");
    for number in 0..65 {
        let entry = layers.join(number.to_string());
        fs::create_dir(&entry).unwrap();
        File::create(entry.join("record.json"))
            .unwrap()
            .set_len(1 << 20)
            .unwrap();
    }
    node.run(ROOT, "prune")
        .fails_with("it and the records beside it exceed 64 MiB");
}

#[test]
fn a_directory_beyond_the_limit_for_names_is_refused_but_can_be_deleted() {
    let lab = Lab::new();
    let node = lab.node("").with_disk("1g,nr_inodes=0");
    let store = node.open_store();
    let steps = store.path().join("steps");
    for number in 0..=200_000 {
        File::create(steps.join(number.to_string())).unwrap();
    }
    let error = format!("{:#}", sweep_containers(&store).unwrap_err());
    assert!(error.contains("it has more than 200000 entries"), "{error}");
    store.discard(&steps).unwrap();
    store.empty_trash().unwrap();
    assert_eq!(names(&store.path().join("trash")), [""; 0]);
}
