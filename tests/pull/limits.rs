//! The bounds that docs/registries.md states.

use serde_json::json;
use tar::EntryType;
use testbed::{
    Blob, Compression, Fault, Format, Image, Index, Layer, Manifest, Message, Pushable, Tar,
};

use crate::manifests::edited;
use crate::support::{Proxied, User, image_of, note, publish};

#[test]
fn an_oversized_image_is_refused_before_any_layer_is_fetched() {
    let (user, server, image) = (User::new(), Proxied::new(), note("large"));
    let padding = "x".repeat(8 << 20);
    let many = image_of((0..241).map(|_| Tar::new()));
    for (manifest, cause) in [
        (
            image.clone().env(&padding).manifest(),
            "config is larger than the limit of 8 MiB",
        ),
        (many.manifest(), "241 layers, more than the limit of 240"),
        (
            edited(&image, |m| m["layers"][0]["size"] = json!(1u64 << 41)),
            "larger than the limit of 1024 GiB",
        ),
        (nested(image.manifest(), 5), "deeper than the limit of 4"),
    ] {
        user.refused(&server.publish("app", &manifest), cause);
    }
    assert_eq!(server.ranges(&image.layers[0]), [""; 0]);
    assert_eq!(server.ranges(&many.layers[0]), [""; 0]);
    let deep = server.publish("app", &nested(image.manifest(), 4));
    assert_eq!(user.tree(&deep), ["note 644 large"]);
}

fn nested(manifest: Manifest, depth: usize) -> Manifest {
    let media_type = Index::new(Format::Oci).manifest().media_type;
    (0..depth).fold(manifest, |child, _| {
        let entry = child.blob.descriptor(child.media_type);
        let index = json!({ "schemaVersion": 2, "mediaType": media_type, "manifests": [entry] });
        Manifest {
            media_type,
            blob: Blob::new(index.to_string()),
            blobs: Vec::new(),
            children: vec![child],
        }
    })
}

#[test]
fn an_oversized_manifest_is_refused_whether_it_states_its_length_or_not() {
    let (user, server) = (User::new(), Proxied::new());
    let large = Message::answer(200, vec![b' '; 6 << 20]);
    for answer in [large.clone(), large.without_header("content-length")] {
        server.proxy.inject("GET", [Fault::Answer(answer)]);
        let cause = "manifest is larger than the limit of 4 MiB";
        user.refused(&server.publish("app", &note("")), cause);
    }
}

fn with_pax(records: &[(&str, &str)]) -> Tar {
    let record = |(key, value): &(&str, &str)| {
        format!("{:08} {key}={value}\n", key.len() + value.len() + 11)
    };
    let text: String = records.iter().map(record).collect();
    Tar::new().entry(EntryType::XHeader, "pax", 0o644, "", text.as_bytes())
}

#[test]
fn an_oversized_entry_is_refused() {
    let user = User::new();
    let file = |path: String| Tar::new().file(&path, "");
    let hole = [("GNU.sparse.size", "1099511627777")];
    for (layer, cause) in [
        (file("n".repeat(256)), "limit of 255 bytes"),
        (file("d/".repeat(256) + "f"), "limit of 256 directories"),
        (
            file(format!("{}/", "d".repeat(199)).repeat(20) + "f"),
            "limit of 4000 bytes",
        ),
        (with_pax(&hole).file("f", ""), "limit of 1024 GiB"),
        (
            with_pax(&[("comment", &"x".repeat(1 << 20))]).file("f", ""),
            "limit of 1048576 bytes",
        ),
    ] {
        let said = user.refused(&publish(&image_of([layer])), cause);
        assert!(said.len() < 600, "{said}");
    }
}

/// A small layer that unpacks to `times` copies of the entries of `part`.
fn repeated(part: Tar, times: usize) -> Image {
    let mut entries = part.into_bytes();
    entries.truncate(entries.len() - 1024);
    let frame = Layer::from_tar(&entries, Compression::Zstd);
    let blob = Blob::new(frame.blob.bytes().repeat(times));
    Image::new().layer(Layer { blob, ..frame })
}

#[test]
fn a_layer_cannot_fill_the_memory_with_deletions() {
    let long = format!("{}/", "d".repeat(249)).repeat(15) + "f";
    let image = repeated(Tar::new().whiteout(&long), 40_000);
    User::new().refused(&publish(&image), "exceed the limit of 128 MiB");
}

#[test]
#[ignore = "unpacks 5 GB: `make test-heavy`"]
fn heavy_a_layer_of_too_many_entries_is_refused() {
    let part = (0..10_000).fold(Tar::new(), |tar, _| tar.file(".wh..wh.aufs", ""));
    let image = repeated(part, 1001);
    User::new().refused(&publish(&image), "the limit of 10000000 entries");
}

#[test]
fn paths_right_at_the_limits_are_taken() {
    let long = format!("{}/", "d".repeat(249)).repeat(15) + &"f".repeat(250);
    let deep = "e/".repeat(255) + "f";
    let layer = Tar::new().file(&long, "").file(&deep, "");
    let (user, image) = (User::new(), image_of([layer.file(&"n".repeat(255), "")]));
    let found = user.inside(&publish(&image), "find * -empty -type f -size 0 | wc -L");
    assert_eq!(found, "4000");
    user.assert_store_is_sound();
    user.run("pyxis prune --all").success();
}
