//! `images`, `prune` and `verify`, and the checks of a store's directory.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use serde_json::{Value, json};

use crate::lab::{ALICE, BOB, Lab, ROOT, backdate, layer, make_directory, names};

#[test]
fn images_are_listed_under_all_their_names() {
    let (lab, layer) = (Lab::new(), layer("app", 1024));
    let (tags, node) = (
        ["app:1", "app:2"].map(|name| lab.push(name, &[&layer])),
        lab.node(""),
    );
    assert_eq!(node.run(ALICE, "images --json").success(), "[]");
    let digests = node.pull(ALICE, &tags.join(" "));

    let [image] = &node.images(ALICE)[..] else {
        panic!("not one image")
    };
    assert_eq!(
        (&image["names"], &image["kind"]),
        (&json!(tags), &json!("pulled"))
    );
    assert_eq!(image["digest"], digests.lines().next().unwrap());
    assert_eq!(image["bytes"].as_u64().unwrap() >> 16, 16);
    let id = &image["id"].as_str().unwrap()[..12];
    let rows = node.run(ALICE, "images").lines();
    let rows: Vec<_> = rows
        .iter()
        .map(|row| Vec::from_iter(row.split_whitespace().take(3)))
        .collect();
    assert_eq!(
        rows,
        [
            ["NAME", "ID", "KIND"],
            [&tags[0], id, "pulled"],
            [&tags[1], id, "pulled"]
        ]
    );
}

#[test]
fn prune_removes_by_name_digest_id_and_age() {
    let lab = Lab::new();
    let images =
        ["a", "b", "c", "d", "e"].map(|name| lab.push(&format!("{name}:1"), &[&layer(name, 10)]));
    let node = lab.node("");
    let digests = images.each_ref().map(|image| node.pull(ALICE, image));
    backdate(&node.directory_of(ALICE, &images[3]).join("record.json"), 5);
    assert_eq!(node.run(ALICE, "prune").success(), "freed 0 B");
    node.run(ALICE, &format!("prune {} typo", images[0]))
        .fails_with("no image is called \"typo\"");
    let selections = [
        images[0].clone(),
        format!("{}@{}", images[1], digests[1]),
        node.images(ALICE)[2]["id"].as_str().unwrap()[..12].into(),
        "--unused-for 4".into(),
        "--all".into(),
    ];
    for (index, selection) in selections.iter().enumerate() {
        let lines = node.run(ALICE, &format!("prune {selection}")).lines();
        assert_eq!(
            lines[..lines.len() - 1],
            [format!("removed {}", images[index])]
        );
        assert_eq!(node.images(ALICE).len(), 4 - index);
    }
    for area in ["layers", "names"] {
        assert_eq!(names(&node.store(ALICE).join(area)), [""; 0]);
    }
}

#[test]
fn verify_finds_damage_and_repair_lets_the_next_pull_mend_it() {
    let lab = Lab::new();
    let [good, bad] =
        ["good", "bad"].map(|name| lab.push(&format!("{name}:1"), &[&layer(name, 10)]));
    let node = lab.node("");
    node.pull(ALICE, &format!("{good} {bad}"));
    assert_eq!(
        node.run(ALICE, "verify").success(),
        "4 entries checked, 0 damaged"
    );
    let damages: [fn(&Path); 5] = [
        |image| fs::write(image.join("0/name"), "BAD").unwrap(),
        |image| fs::remove_file(image.join("0/name")).unwrap(),
        |image| fs::remove_dir_all(image.join("0/..").canonicalize().unwrap()).unwrap(),
        |image| fs::write(image.join("1/etc/rc"), "").unwrap(),
        |image| fs::write(image.join("record.json"), "").unwrap(),
    ];
    for damage in damages {
        damage(&node.directory_of(ALICE, &bad));
        let output = node.run(ALICE, "verify --json");
        output.fails_with("run `pyxis verify --repair`");
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(report["damaged"][0]["removed"], false);
        assert!(
            node.run(ALICE, "verify --repair")
                .success()
                .contains("(removed)")
        );
        assert_eq!(node.listed(ALICE), ["pulled good:1"]);
        assert_eq!(node.read(ALICE, &bad, "name"), "bad");
        node.assert_tidy(ALICE);
    }
}

#[test]
fn a_store_of_another_format_or_user_is_refused() {
    let lab = Lab::new();
    let node = lab.node("");
    node.images(ALICE);
    let format = node.store(ALICE).join("format");
    assert_eq!(format.read_link().unwrap(), Path::new("1"));
    fs::remove_file(&format).unwrap();
    symlink("2", format).unwrap();
    node.run(ALICE, "images")
        .fails_with("it has format 2, and this release reads format 1");

    make_directory(&node.store(BOB), BOB, 0o750);
    node.run(BOB, "images").fails_with("run `chmod 700`");
    make_directory(&node.store(BOB), ALICE, 0o777);
    node.run(BOB, "images")
        .fails_with("it belongs to uid 42001");
}

#[test]
fn root_s_first_command_does_not_lock_the_users_out() {
    let lab = Lab::new();
    let node = lab.node("");
    fs::remove_dir_all(node.stores()).unwrap();
    node.images(ROOT);
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    assert_eq!(
        [mode(&node.stores()), mode(&node.store(ROOT))],
        [0o755, 0o700]
    );
}

#[test]
fn prune_does_not_say_that_it_has_removed_the_users_file() {
    let lab = Lab::new();
    let (node, image) = (lab.node(""), lab.push("app:1", &[&layer("app", 10)]));
    for line in [
        &format!("import -o app.sqsh {image}"),
        "prune --all",
        "create app.sqsh",
        "remove -f app",
    ] {
        node.run(ALICE, line).success();
    }
    let file = lab.home(ALICE).join("app.sqsh");
    let removed = format!("removed the store's unpacked copy of {}", file.display());
    assert_eq!(node.run(ALICE, "prune --all").lines()[0], removed);
    assert!(file.exists());
}

#[test]
fn an_entry_without_sentinels_is_counted_and_not_fetched_again() {
    let (lab, layer) = (Lab::new(), layer("app", 10));
    let (node, image) = (lab.node(""), lab.push("app:1", &[&layer]));
    node.pull(ALICE, &image);
    // So release 0.1.0 has left its entries.
    let entry = node.directory_of(ALICE, &image).join("0/..");
    let strip = || {
        fs::remove_file(entry.join("sentinel")).unwrap();
        fs::remove_dir(entry.join("sentinel.d")).unwrap();
    };
    strip();
    node.pull(ALICE, &image);
    assert_eq!(lab.registry.downloads(&layer.blob), 1);
    strip();
    fs::remove_file(entry.join("root/name")).unwrap();
    assert_eq!(node.read(ALICE, &image, "name"), "app");
    assert_eq!(lab.registry.downloads(&layer.blob), 2);
    node.assert_tidy(ALICE);
}
