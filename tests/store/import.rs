//! `pyxis import`.

use std::fs;
use std::process::Command;

use testbed::{Format, Image, Index, Tar, check};

use crate::lab::{ALICE, Lab, cat, layer, names};

#[test]
fn an_image_becomes_a_file_in_enroot_s_format() {
    let lab = Lab::new();
    let lower = Tar::new()
        .file("gone", "")
        .file("old/file", "")
        .file("kept", "1");
    let upper = Tar::new()
        .whiteout("gone")
        .opaque("old")
        .hard_link("link", "kept");
    let image = Image::new().layer(lower.gzip()).layer(upper.gzip());
    lab.registry
        .push("team/app:v1", &image.env("A=b").entrypoint(&["/start"]));
    let (host, node) = (lab.registry.host(), lab.node(""));
    node.run(ALICE, &format!("import docker://{host}#team/app:v1"))
        .success();

    assert_eq!(names(&lab.home(ALICE)), ["team+app+v1.sqsh"]);
    let file = lab.home(ALICE).join("team+app+v1.sqsh");
    let listing = check(Command::new("unsquashfs").args(["-l", "-d", ""]).arg(&file));
    let expected = "/etc /etc/environment /etc/fstab /etc/rc /kept /link /old";
    assert_eq!(
        Vec::from_iter(listing.split_whitespace()).join(" "),
        expected
    );
    assert_eq!(
        [cat(&file, "link"), cat(&file, "etc/environment")],
        ["1", "A=b"]
    );
    assert!(cat(&file, "etc/rc").contains("exec '/start' \"$@\""));
}

#[test]
fn another_processor_s_image_is_imported_with_the_site_s_compressor() {
    let lab = Lab::new();
    let image = |name: &str| {
        Image::new()
            .layer(layer(name, 1))
            .platform(&format!("linux/{name}"))
    };
    lab.registry.push(
        "app:1",
        &Index::new(Format::Oci)
            .image(&image("amd64"))
            .image(&image("arm64")),
    );
    let node = lab.node("[save]\ncompressor = 'lz4'");
    for (arch, expected) in [("aarch64", "arm64"), ("x86_64", "amd64")] {
        node.run(
            ALICE,
            &format!("import -a {arch} -o {arch} {}/app:1", lab.registry.host()),
        )
        .success();
        let file = lab.home(ALICE).join(arch);
        assert_eq!(cat(&file, "name"), expected);
        assert!(check(Command::new("unsquashfs").arg("-s").arg(file)).contains("Compression lz4"));
    }
}

#[test]
fn source_date_epoch_gives_the_same_file_on_every_node() {
    let lab = Lab::new();
    let image = lab.push("app:1", &[&layer("base", 300), &layer("top", 1)]);
    let import = |name| {
        lab.node("")
            .run(
                ALICE,
                &format!("SOURCE_DATE_EPOCH=1750000000 import -o {name} {image}"),
            )
            .success();
        fs::read(lab.home(ALICE).join(name)).unwrap()
    };
    let first = import("first");
    assert_eq!(first[8..12], 1_750_000_000u32.to_le_bytes());
    assert!(first == import("second"));
}

#[test]
fn mistakes_are_named_before_any_download() {
    let lab = Lab::new();
    let (image, node) = (lab.push("app:1", &[&layer("app", 1)]), lab.node(""));
    fs::write(lab.home(ALICE).join("app+1.sqsh"), "old").unwrap();
    for (line, expected) in [
        (format!("import {image}"), "the file already exists"),
        (format!("import -o . {image}"), "it is a directory"),
        (format!("import -o ../out {image}"), "Permission denied"),
        (
            format!("SOURCE_DATE_EPOCH=now import -o out {image}"),
            "SOURCE_DATE_EPOCH must be a number",
        ),
        ("import -o out ./app+1.sqsh".into(), "needs no pull"),
    ] {
        node.run(ALICE, &line).fails_with(expected);
    }
    assert_eq!(lab.registry.requests(), []);
    node.run(ALICE, &format!("import -o out {image}0"))
        .fails_with("failed to import docker image");
    assert_eq!(names(&lab.home(ALICE)), ["app+1.sqsh"]);
    assert_eq!(
        fs::read(lab.home(ALICE).join("app+1.sqsh")).unwrap(),
        b"old"
    );
}

#[test]
fn a_machine_that_has_run_no_job_imports_through_the_user_s_home() {
    let lab = Lab::new();
    let (image, node) = (lab.push("app:1", &[&layer("app", 1)]), lab.node(""));
    fs::remove_dir_all(node.stores()).unwrap();
    assert_eq!(node.read(ALICE, &image, "name"), "app");
    assert_eq!(
        names(&lab.home(ALICE).join(".local/share/pyxis/images")).len(),
        1
    );
}
