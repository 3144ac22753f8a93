//! Layers come out as Docker would make them, and stay inside their tree.

use std::io::Write;

use tar::EntryType;
use testbed::{Blob, Compression, Image, Layer, Tar, fixtures};

use crate::support::{User, image_of, publish};

fn tar() -> Tar {
    Tar::new()
}

#[track_caller]
fn assert_like_docker(layers: impl IntoIterator<Item = Tar>, expected: &[&str]) {
    let (user, image) = (User::new(), publish(&image_of(layers)));
    assert_eq!(user.dockers_tree(&image).unwrap(), expected, "Docker's");
    assert_eq!(user.tree(&image), expected);
    user.assert_store_is_sound();
}

#[test]
fn whiteouts_delete_files_and_directories_and_never_show() {
    let lower = tar().file("kept", "1").file("gone", "1");
    let lower = lower.file("dir/deep/file", "1").file("back", "1");
    let upper = tar().whiteout("gone").whiteout("dir").whiteout("back");
    let upper = upper.directory("new").whiteout("new/never-there");
    assert_like_docker(
        [lower, upper, tar().file("back", "3").file("dir/other", "3")],
        &[
            "back 644 3",
            "dir/ 755",
            "dir/other 644 3",
            "kept 644 1",
            "new/ 755",
        ],
    );
}

#[test]
fn an_opaque_directory_hides_only_what_is_below_its_layer() {
    let lower = tar().file("a/old", "1").file("a/sub/old", "1");
    let upper = tar().directory("a").file("a/before", "2").opaque("a");
    assert_like_docker(
        [lower.file("b/old", "1"), upper.file("a/sub/after", "2")],
        &[
            "a/ 755",
            "a/before 644 2",
            "a/sub/ 755",
            "a/sub/after 644 2",
            "b/ 755",
            "b/old 644 1",
        ],
    );
}

#[test]
fn an_opaque_root_hides_all_lower_layers() {
    let upper = tar().directory(".").opaque(".").file("new", "2");
    assert_like_docker([tar().file("dir/old", "1"), upper], &["new 644 2"]);
}

#[test]
fn files_directories_and_links_replace_each_other() {
    let first = tar().file("a", "1").file("b/inner", "1").file("d/old", "1");
    let second = tar().directory("a").file("a/inner", "2").file("b", "2");
    let third = tar().directory("c").file("c/own", "3").directory("d");
    assert_like_docker(
        [first.symlink("c", "b"), second.symlink("d", "a"), third],
        &[
            "a/ 755",
            "a/inner 644 2",
            "b 644 2",
            "c/ 755",
            "c/own 644 3",
            "d/ 755",
        ],
    );
}

#[test]
fn a_later_entry_of_one_layer_replaces_an_earlier_one() {
    let layer = tar().file("a", "1").hard_link("b", "a").file("a", "2");
    let image = image_of([layer.file("c/x", "1").file("c", "2")]);
    assert_eq!(
        User::new().tree(&publish(&image)),
        &["a 644 2", "b 644 1", "c 644 2"],
    );
}

#[test]
fn a_hard_link_may_lead_to_a_lower_layer() {
    let lower = tar().file("a", "1").file("b", "1").file("c", "1");
    let links = tar().hard_link("a2", "a").hard_link("a3", "a2");
    let links = links.hard_link("b2", "b").hard_link("c2", "/c");
    assert_like_docker(
        [lower, links.file("b", "2"), tar().whiteout("c")],
        &[
            "a 644 1", "a2 = a", "a3 = a", "b 644 2", "b2 644 1", "c2 644 1",
        ],
    );
}

#[test]
fn a_hard_link_to_a_lower_layer_joins_all_names_of_its_file() {
    assert_like_docker(
        [
            tar().file("a", "1").hard_link("b", "a"),
            tar().hard_link("c", "a"),
        ],
        &["a 644 1", "b = a", "c = a"],
    );
}

#[test]
fn a_layer_writes_and_deletes_through_a_lower_layers_symlink() {
    let lower = tar().file("usr/lib/old", "1").symlink("lib", "usr/lib");
    let upper = tar().file("lib/sub/new", "2").whiteout("lib/old");
    assert_like_docker(
        [lower.symlink("abs", "/lib"), upper.file("abs/far", "2")],
        &[
            "abs -> /lib",
            "lib -> usr/lib",
            "usr/ 755",
            "usr/lib/ 755",
            "usr/lib/far 644 2",
            "usr/lib/sub/ 755",
            "usr/lib/sub/new 644 2",
        ],
    );
}

#[test]
fn a_hard_link_through_a_lower_layers_symlink_stays_one_file() {
    let lower = tar().directory("real").symlink("link", "real");
    assert_like_docker(
        [lower, tar().file("a", "2").hard_link("link/b", "a")],
        &["a 644 2", "link -> real", "real/ 755", "real/b = a"],
    );
}

#[test]
fn a_patched_layer_stays_as_it_was_for_other_images() {
    let (user, shared) = (User::new(), tar().file("lib/new", "2"));
    let linked = tar().directory("real").symlink("lib", "real");
    assert_eq!(
        user.tree(&publish(&image_of([linked, shared.clone()]))),
        ["lib -> real", "real/ 755", "real/new 644 2"]
    );
    assert_eq!(
        user.tree(&publish(&image_of([shared]))),
        ["lib/ 755", "lib/new 644 2"]
    );
    assert_eq!(user.entries("layers").len(), 2);
}

#[test]
fn closed_files_and_directories_open_to_their_owner() {
    let lower = tar().directory_with_mode("closed", 0);
    let lower = lower.file_with_mode("closed/secret", 0, "1");
    let lower = lower.directory_with_mode("fixed", 0o555);
    let lower = lower.directory_with_mode("tmp", 0o1777);
    let upper = tar().file_with_mode("fixed/run", 0o4011, "2");
    assert_like_docker(
        [lower, upper.file("tmp/file", "2")],
        &[
            "closed/ 700",
            "closed/secret 400 1",
            "fixed/ 755",
            "fixed/run 4511 2",
            "tmp/ 1777",
            "tmp/file 644 2",
        ],
    );
}

#[test]
fn a_layer_may_come_twice() {
    let repeated = tar().file("a", "1").whiteout("b");
    let between = tar().file("a", "2").file("b", "2").file("c", "2");
    assert_like_docker(
        [repeated.clone(), between, repeated, tar(), tar()],
        &["a 644 1", "c 644 2"],
    );
}

#[test]
fn an_image_may_have_127_layers_or_none() {
    let layer = |n: u32| {
        tar()
            .file("top", n.to_string())
            .file(&format!("all/{n}"), "")
    };
    let (user, image) = (User::new(), publish(&image_of((1..=127).map(layer))));
    assert_eq!(user.inside(&image, "ls all | wc -l; cat top"), "127\n127");
    assert_eq!(user.tree(&publish(&Image::new())), [""; 0]);
}

#[test]
fn gzip_zstd_and_plain_layers_are_told_by_their_content() {
    let layer = |name, compression| tar().file(name, name).layer(compression);
    let mislabelled = Layer {
        compression: Compression::Gzip,
        ..layer("mislabelled", Compression::Zstd)
    };
    // pigz and eStargz write a stream of several gzip members.
    let archive = tar().file("members", "members").into_bytes();
    let member = |part| Layer::from_tar(part, Compression::Gzip).blob.bytes();
    let members = Layer {
        blob: Blob::new(archive.chunks(700).flat_map(member).collect::<Vec<_>>()),
        ..Layer::from_tar(&archive, Compression::Gzip)
    };
    let image = Image::new()
        .layer(layer("gzip", Compression::Gzip))
        .layer(members)
        .layer(mislabelled)
        .layer(layer("plain", Compression::Plain))
        .layer(layer("zstd", Compression::Zstd));
    let expected = ["gzip", "members", "mislabelled", "plain", "zstd"];
    assert_eq!(
        User::new().tree(&publish(&image)),
        expected.map(|name| format!("{name} 644 {name}"))
    );
}

#[test]
fn gnu_tars_formats_keep_long_names_holes_and_times() {
    let user = User::new();
    let survey = r#"find d -printf '%p %y %m %n %Ts %l\n' | sort; find d -type f | sort | xargs -d '\n' md5sum"#;
    let expected = user.run(&format!(
        r#"long=d/$(printf 'é%.0s' {{1..100}}); mkdir -p $long; echo text >"$long/a b"
        ln "$long/a b" d/hard; ln -s "$long/a b" d/soft; mkfifo d/fifo
        for n in {{1..30}}; do echo $n | dd of=d/sparse bs=64K seek=$n status=none; done
        truncate -s 3M d/sparse; find d -exec touch -h -d @1500000000 {{}} +
        tar -S --format=gnu -cf gnu d
        for v in 0.0 0.1 1.0; do tar -S --format=pax --sparse-version=$v -cf pax$v d; done
        {survey}"#
    ));
    for format in ["gnu", "pax0.0", "pax0.1", "pax1.0"] {
        let archive = std::fs::read(user.path(format)).unwrap();
        let image = Image::new().layer(Layer::from_tar(&archive, Compression::Zstd));
        let found = user.inside(&publish(&image), survey);
        assert_eq!(found, expected.success(), "{format}");
    }
}

#[test]
fn a_device_is_left_out_but_hides_what_it_replaces() {
    let upper = tar().entry(EntryType::Char, "dev/null", 0o666, "", &[]);
    let upper = upper.entry(EntryType::Block, "a", 0o666, "", &[]);
    let image = image_of([tar().file("a", "1"), upper.hard_link("b", "dev/null")]);
    assert_eq!(User::new().tree(&publish(&image)), ["dev/ 755"]);
}

#[test]
fn a_layer_cannot_set_the_overlays_own_attributes() {
    let record = b"38 SCHILY.xattr.user.overlay.opaque=y\n";
    let upper = tar().entry(EntryType::XHeader, "pax", 0o644, "", record);
    let image = image_of([tar().file("dir/old", "1"), upper.directory("dir")]);
    let tree = User::new().tree(&publish(&image));
    assert_eq!(tree, ["dir/ 755", "dir/old 644 1"]);
}

#[test]
fn debian_comes_out_as_tar_unpacks_it() {
    let (user, mut image) = (User::new(), fixtures::debian());
    image.layers.truncate(1);
    image.layers[0].blob.write_to(&user.path("layer.tgz"));
    let compare = "tar --compare -zf ~/layer.tgz 2>&1 | grep -v -e 'id differs' -e /etc/fstab: \
        -e /etc/environment: || true; chroot . python3 -c 'print(6 * 7)'";
    assert_eq!(user.inside(&publish(&image), compare), "42");
}

#[test]
fn a_path_that_climbs_out_is_refused() {
    let user = User::new();
    for layer in [
        tar().file("../../../../victim", "x"),
        tar().file("a/../../victim", "x"),
        tar().hard_link("link", "../../../../pyxis.toml"),
        tar().whiteout("../../../../pyxis.toml"),
    ] {
        user.refused(&publish(&image_of([layer])), "leads outside the image");
    }
    user.refused(
        &publish(&image_of([tar().whiteout("a/..")])),
        "names no file",
    );
    assert_eq!(user.run("find . -name victim").success(), "");
    assert!(user.path("pyxis.toml").exists());
}

#[test]
fn links_and_absolute_names_lead_into_the_image_and_never_to_the_host() {
    let user = User::new();
    user.write("outside/kept", "mine");
    let outside = format!("{}/outside", user.home());
    let (absolute, climbing) = (&outside, &format!("{}{outside}", "../".repeat(12)));
    let attack = |tar: Tar| tar.file("link/planted", "x").whiteout("link/kept");
    let link = |target| tar().symlink("link", target);
    for layers in [
        vec![tar().file(&format!("{outside}/planted"), "x")],
        vec![attack(link(absolute))],
        vec![attack(link(climbing)).opaque("link")],
        vec![link(absolute), attack(tar())],
        vec![link(climbing), attack(tar().opaque("link"))],
    ] {
        let image = publish(&image_of(layers));
        assert_eq!(user.inside(&image, &format!("ls .{outside}")), "planted");
    }
    // We write /etc/environment into the image ourselves.
    let image = publish(&image_of([tar().symlink("etc", absolute)]));
    user.inside(&image, &format!("test -f .{outside}/environment"));

    user.empty_store();
    let steal = |tar: Tar| tar.hard_link("stolen", "link/kept");
    for layers in [
        vec![tar().hard_link("stolen", &format!("{outside}/kept"))],
        vec![steal(link(absolute))],
        vec![link(climbing), steal(tar())],
    ] {
        user.refused(&publish(&image_of(layers)), "no layer has that file");
    }
    let found = user.run("find outside -type f -printf '%p %n '; cat outside/kept");
    assert_eq!(found.success(), "outside/kept 1 mine");
}

#[test]
fn a_layer_may_be_compressed_with_xz_or_bzip2() {
    let (user, plain) = (User::new(), tar().file("note", "old"));
    let mut layer = plain.layer(Compression::Plain);
    let archive = layer.blob.bytes();
    let mut xz = lzma_rust2::XzWriter::new(Vec::new(), Default::default()).unwrap();
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    xz.write_all(&archive).unwrap();
    bzip2.write_all(&archive).unwrap();
    for compressed in [xz.finish().unwrap(), bzip2.finish().unwrap()] {
        layer.blob = testbed::Blob::new(compressed);
        let image = publish(&Image::new().layer(layer.clone()));
        assert_eq!(user.tree(&image), ["note 644 old"]);
        user.empty_store();
    }
}

#[test]
fn a_broken_archive_is_named() {
    let user = User::new();
    let whole = tar().file("file", [b'x'; 2000]).into_bytes();
    let looped = tar().symlink("a", "a").file("a/b", "");
    let unknown = tar().entry(EntryType::new(b'Z'), "z", 0o644, "", b"");
    for (archive, cause) in [
        (unknown.into_bytes(), "an entry has an unknown type"),
        (whole[..1000].to_vec(), "it is cut short"),
        (vec![b'x'; 1024], "not a valid tar archive"),
        (looped.into_bytes(), "Too many levels of symbolic links"),
    ] {
        let image = Image::new().layer(Layer::from_tar(&archive, Compression::Plain));
        user.refused(&publish(&image), cause);
    }
}
