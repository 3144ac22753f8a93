//! The unpacked trees and the copies that the store keeps of `.sqsh` files.

use std::fs;
use std::path::PathBuf;

use spank_pyxis::progress::Progress;
use spank_pyxis::squashfs::{Image, open_file};
use spank_pyxis::store::{self, copy_file, find_copy, find_unpacked};

use crate::lab::{Lab, ROOT, backdate, layer};

fn image_file(lab: &Lab, kib: usize) -> PathBuf {
    let image = lab.push("app:1", &[&layer("app", kib)]);
    lab.node("")
        .run(ROOT, &format!("import -o app.sqsh {image}"))
        .success();
    lab.home(ROOT).join("app.sqsh")
}

#[test]
fn a_file_is_unpacked_once_for_all_and_again_when_it_changes() {
    let lab = Lab::new();
    let (path, node) = (image_file(&lab, 500), lab.node(""));
    let (store, (file, identity)) = (node.open_store(), open_file(&path).unwrap());
    let (image, progress) = (Image::open(file, &path).unwrap(), Progress::default());
    assert_eq!(find_unpacked(&store, &identity), None);
    let unpack = || store::unpack(&store, &image, &identity, &progress).unwrap();
    let ids = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(unpack))
            .map(|t| t.join().unwrap())
    });
    assert_eq!(
        ids.map(Some),
        [(); 4].map(|()| find_unpacked(&store, &identity))
    );
    assert_eq!(progress.done() >> 10, 500);

    // The unpacked image is reserved until it is leased.
    node.run(ROOT, "prune --all").says("in use").success();
    let lease = store.lease(&unpack()).unwrap().unwrap();
    assert_eq!(
        fs::read(lease.directory.join(&lease.layers[0]).join("name")).unwrap(),
        b"app"
    );
    assert_eq!(node.listed(ROOT), ["unpacked app.sqsh"]);
    node.assert_tidy(ROOT);

    fs::copy(&path, path.with_extension("new")).unwrap();
    fs::rename(path.with_extension("new"), &path).unwrap();
    assert_eq!(find_unpacked(&store, &open_file(&path).unwrap().1), None);
}

#[test]
fn a_copy_outlives_its_file_and_stays_while_it_is_open() {
    let lab = Lab::new();
    let (path, node) = (image_file(&lab, 5000), lab.node(""));
    let (store, (file, identity)) = (node.open_store(), open_file(&path).unwrap());
    assert!(find_copy(&store, &identity).unwrap().is_none());
    let _open = copy_file(&store, &file, &identity).unwrap().unwrap();
    let original = fs::read(&path).unwrap();
    fs::write(&path, "overwritten").unwrap();

    node.run(ROOT, "prune --all").says("in use").success();
    assert_eq!(node.listed(ROOT), ["copy app.sqsh"]);
    let (mut copy, mut content) = (find_copy(&store, &identity).unwrap().unwrap(), Vec::new());
    std::io::copy(&mut copy, &mut content).unwrap();
    assert!(content == original);
    node.assert_tidy(ROOT);
}

#[test]
fn no_copy_is_made_without_space_or_of_a_changed_file() {
    let lab = Lab::new();
    let path = image_file(&lab, 3000);
    let (file, identity) = open_file(&path).unwrap();
    for node in [
        lab.node("max_size = '2M'"),
        lab.node("min_free = '2M'").with_disk("4m"),
    ] {
        assert!(
            copy_file(&node.open_store(), &file, &identity)
                .unwrap()
                .is_none()
        );
        node.assert_tidy(ROOT);
    }
    let node = lab.node("");
    fs::write(&path, "overwritten").unwrap();
    let error = copy_file(&node.open_store(), &file, &identity).unwrap_err();
    assert!(
        error.to_string().contains("it was changed while in use"),
        "{error}"
    );
    assert_eq!(node.listed(ROOT), [""; 0]);
    node.assert_tidy(ROOT);
}

#[test]
fn a_copy_that_cannot_fit_evicts_nothing() {
    let lab = Lab::new();
    let (file, identity) = open_file(&image_file(&lab, 5000)).unwrap();
    let node = lab.node("min_free = '4M'").with_disk("8m");
    node.pull(ROOT, &lab.push("small:1", &[&layer("small", 100)]));
    assert!(
        copy_file(&node.open_store(), &file, &identity)
            .unwrap()
            .is_none()
    );
    assert_eq!(node.listed(ROOT), ["pulled small:1"]);
}

#[test]
fn space_is_made_for_a_file_s_data_before_it_is_unpacked() {
    let lab = Lab::new();
    let (tree, path) = (lab.home(ROOT), lab.path("app.sqsh"));
    fs::write(tree.join("data"), vec![1; 10 << 20]).unwrap();
    fs::File::create(tree.join("holes"))
        .unwrap()
        .set_len(100 << 20)
        .unwrap();
    testbed::check(
        std::process::Command::new("mksquashfs")
            .arg(tree)
            .arg(&path),
    );
    let node = lab.node("min_free = '0'").with_disk("24m");
    let old = lab.push("old:1", &[&layer("old", 15 << 10)]);
    node.pull(ROOT, &old);
    backdate(&node.directory_of(ROOT, &old).join("record.json"), 1);
    node.pull(ROOT, &lab.push("recent:1", &[&layer("recent", 100)]));

    let (file, identity) = open_file(&path).unwrap();
    let image = Image::open(file, &path).unwrap();
    store::unpack(&node.open_store(), &image, &identity, &Progress::default()).unwrap();
    assert_eq!(node.listed(ROOT), ["pulled recent:1", "unpacked app.sqsh"]);
}
