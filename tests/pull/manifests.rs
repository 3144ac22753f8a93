//! From a reference to the right image, with every digest checked.

use serde_json::{Value, json};
use testbed::{Blob, Compression, Fault, Format, Image, Index, Manifest, Message, Pushable, Tar};

use crate::support::{CLUSTER, Proxied, User, digest_of, note, publish};

/// `image` with a changed manifest.
pub fn edited(image: &impl Pushable, edit: impl FnOnce(&mut Value)) -> Manifest {
    let mut manifest = image.manifest();
    let mut json = serde_json::from_slice(&manifest.blob.bytes()).unwrap();
    edit(&mut json);
    manifest.blob = Blob::new(json.to_string());
    manifest
}

#[test]
fn every_spelling_of_a_reference_finds_its_image() {
    let (user, registry) = (User::new(), CLUSTER.registry());
    let official = registry.push("library/spelled", &note("official"));
    let plain = registry.push("spelled", &note("no library"));
    let tagged = registry.push("team/spelled:v2", &note("tagged"));
    for (reference, digest) in [
        ("spelled", &official),
        ("docker://spelled:latest", &official),
        ("docker.io/spelled", &official),
        ("index.docker.io#library/spelled", &official),
        ("nvcr.io/spelled", &plain),
        ("team/spelled:v2", &tagged),
        ("nvcr.io#team/spelled:v2", &tagged),
        ("nvcr.io#/team/spelled:v2", &tagged),
        ("nvcr.io//team//spelled/:v2", &tagged),
        ("docker.io#/spelled", &official),
        ("@nvcr.io/spelled", &plain),
        ("tenancy/idcs/me@example.org@nvcr.io#spelled", &plain),
        (&format!("team/spelled@{plain}@{tagged}"), &tagged),
        ("docker://me@localhost:443/team/spelled:v2", &tagged),
        (&format!("nvcr.io/team/spelled:other@{tagged}"), &tagged),
        (&format!("nvcr.io#team/spelled:{tagged}"), &tagged),
    ] {
        assert_eq!(&user.pull(reference).success(), digest, "{reference}");
    }
}

#[test]
fn a_bad_reference_is_explained() {
    let user = User::new();
    for (reference, advice) in [
        ("nvcr.io/Team/x", "no upper case: write team/x"),
        ("nvcr.io/team/", "trailing slash"),
        ("debian:12\r", "carriage return"),
        ("nvcr.io", "in an #SBATCH line '#' starts a comment"),
        ("debian@sha256:12", "64 lower-case hexadecimal digits"),
        ("debian:-a", "a tag has"),
        ("https://nvcr.io/x", "unknown kind of image https://"),
        ("image.tar", "docker-archive:image.tar"),
        ("team/app@v1", "'@' comes after a user name"),
        ("me:s3cret@x", "a bad digest after its '@'"),
        ("docker://me:s3cret@nvcr.io#X", "\"me:***@nvcr.io#X\""),
    ] {
        let output = user.pull(reference);
        assert!(!output.fails_with(advice).stderr.contains("s3cret"));
    }
}

#[test]
fn a_missing_image_is_named_in_full() {
    let said = User::new().refused("absent:1", "not found (404) on registry-1.docker.io");
    assert!(
        said.contains("docker image: docker.io/library/absent:1: "),
        "{said}"
    );
}

#[test]
fn a_misspelled_registry_is_not_tried_again() {
    let said = User::new().refused("registry.invalid/app", "cannot reach registry.invalid");
    assert!(said.ends_with(": no such host\n"), "{said}");
}

#[test]
fn an_index_gives_the_platforms_image_and_never_an_attestation() {
    let user = User::new();
    for format in [Format::Docker, Format::Oci] {
        let built_for = |platform| note(platform).platform(platform).format(format);
        let own = note("own").format(format);
        let index = Index::new(format)
            .attestation(&own)
            .image(&built_for("windows/amd64"))
            .image(&built_for("linux/amd64/v4"))
            .image(&built_for("linux/arm/v6"))
            .image(&built_for("linux/arm/v7"))
            .image(&own);
        let image = publish(&index);
        assert_eq!(user.pull(&image).success(), digest_of(&index));
        assert_eq!(user.tree(&image), ["note 644 own"]);
        user.empty_store();
        let pull_for = |arch| user.run(&format!("pyxis pull --arch {arch} {image}"));
        pull_for("armv7l").success();
        let notes = user.run("cat store/layers/*/root/note");
        assert_eq!(notes.success(), "linux/arm/v7");
        pull_for("s390x").fails_with("no image for linux/s390x, only for windows/amd64, linux/");
        user.empty_store();
    }
}

#[test]
fn an_index_with_only_later_variants_gives_the_earliest() {
    let user = User::new();
    for (variants, chosen) in [
        (&["v2"][..], "v2"),
        (&["v4", "v2", "v3"], "v2"),
        (&["v2", "v1"], "v1"),
    ] {
        let built_for = |variant| note(variant).platform(&format!("linux/amd64/{variant}"));
        let add = |index: Index, variant: &&'static str| index.image(&built_for(variant));
        let image = publish(&variants.iter().fold(Index::new(Format::Oci), add));
        let pull = format!("pyxis pull -a amd64 {image} >&2; cat store/layers/*/root/note");
        assert_eq!(user.run(&pull).success(), chosen);
        user.empty_store();
    }
}

#[test]
fn a_config_is_read_as_leniently_as_docker_reads_it() {
    let mut image = note("lenient");
    image.config = json!({
        "Architecture": image.config["architecture"],
        "os": null,
        "config": {
            "env": ["A=b", null],
            "Labels": { "empty": null, "full": "yes" },
            "entryPoint": ["run", null],
            "Cmd": null,
            "WORKINGDIR": "/work",
            "Volumes": { "/data": null },
        },
    });
    let manifest = edited(&image, |manifest| {
        manifest["config"]["mediaType"] = json!("application/json");
        manifest["layers"][0]["mediaType"] = Value::Null;
        manifest["layers"][0]["annotations"] = json!({ "note": null });
    });
    let files = User::new().inside(&publish(&manifest), "cat etc/environment etc/rc etc/fstab");
    for line in [
        "A=b\n",
        "# full yes\n",
        "\ncd \"/work\"",
        "exec 'run' '' \"$@\"",
        " /data ",
    ] {
        assert!(files.contains(line), "{line:?} in {files}");
    }
}

#[test]
fn an_artifact_that_an_index_lists_under_our_platform_is_passed_over() {
    let index = Index::new(Format::Oci).image(&note("artifact"));
    let index = edited(&index.image(&note("image")), |index| {
        index["manifests"][0]["artifactType"] = json!("application/vnd.example.sbom+json");
    });
    assert_eq!(User::new().tree(&publish(&index)), ["note 644 image"]);
}

#[test]
fn an_image_for_another_processor_gets_a_warning() {
    let output = User::new().pull(&publish(&note("other").platform("linux/s390x")));
    output
        .says("warning: the image is for linux/s390x")
        .success();
}

#[test]
fn the_images_settings_become_enroots_files() {
    let image = note("settings").env("A=b c").workdir("/work");
    let image = publish(&image.entrypoint(&["run", "it"]).setting("Cmd", Value::Null));
    let files = User::new().inside(&image, "cat etc/environment etc/rc");
    for line in ["A=b c\n", "\ncd \"/work\"", "exec 'run' 'it' \"$@\""] {
        assert!(files.contains(line), "{files}");
    }
}

#[test]
fn what_is_no_linux_image_is_refused() {
    let (user, image) = (User::new(), note("odd"));
    let helm = json!("application/vnd.cncf.helm.config.v1+json");
    let encrypted = json!("application/vnd.oci.image.layer.v1.tar+gzip+encrypted");
    for (manifest, cause) in [
        (
            image.clone().platform("windows/amd64").manifest(),
            "not for Linux",
        ),
        (
            edited(&image, |m| m["config"]["mediaType"] = helm),
            "not a container image",
        ),
        (
            edited(&image, |m| m["layers"][0]["mediaType"] = encrypted),
            "a layer has the type",
        ),
        (
            edited(&image, |m| m["layers"] = json!([])),
            "has 0 layers and its config 1",
        ),
    ] {
        user.refused(&publish(&manifest), cause);
    }
}

#[test]
fn content_with_a_wrong_digest_is_refused_and_never_kept() {
    let (user, server) = (User::new(), Proxied::new());
    for compression in [Compression::Gzip, Compression::Zstd, Compression::Plain] {
        let layer = |text: &str| Tar::new().file("note", text).layer(compression);
        let image = Image::new().layer(layer("right"));
        let index = Index::new(Format::Oci).image(&image);
        let (name, manifest) = (server.publish("app", &index), image.manifest());
        for blob in [&index.manifest().blob, &manifest.blob]
            .into_iter()
            .chain(&manifest.blobs)
        {
            let fault = Fault::WrongByteAt(blob.size / 2);
            server.proxy.always(&blob.digest, fault);
            user.refused(&name, &format!("wrong digest: expected {}", blob.digest));
            assert_eq!(user.entries("layers"), [""; 0]);
            server.proxy.resume();
        }
        assert_eq!(user.tree(&name), ["note 644 right"]);
        user.empty_store();
    }
}

#[test]
fn a_layer_cannot_pass_for_another_by_claiming_its_diff_id() {
    let (user, honest, mut forged) = (User::new(), note("honest"), note("forged"));
    forged.layers[0].diff_id = honest.layers[0].diff_id.clone();
    assert_eq!(user.tree(&publish(&forged)), ["note 644 forged"]);
    assert_eq!(user.tree(&publish(&honest)), ["note 644 honest"]);
}

#[test]
fn a_layer_that_is_stored_under_its_diff_id_is_used_and_mended_only_with_that_content() {
    let (user, honest, mut forged) = (User::new(), note("honest"), note("forged"));
    let layer = &honest.layers[0];
    let place = |digest: &str| user.path(format!("store/layers/{}", &digest["sha256:".len()..]));
    let (by_blob, by_diff_id) = (place(&layer.blob.digest), place(&layer.diff_id));
    let name = publish(&honest);
    user.pull(&name).success();
    // Release 0.1.0 stored every layer so.
    std::fs::remove_dir_all(user.path("store/images")).unwrap();
    std::fs::rename(&by_blob, &by_diff_id).unwrap();
    assert_eq!(user.tree(&name), ["note 644 honest"]);

    for lost in ["root/note", "sentinel"] {
        std::fs::remove_file(by_diff_id.join(lost)).unwrap();
    }
    forged.layers[0].diff_id = layer.diff_id.clone();
    user.pull(&publish(&forged))
        .fails_with("wrong digest of the unpacked layer");
    assert_eq!(user.tree(&name), ["note 644 honest"]);
    std::fs::remove_dir_all(&by_diff_id).unwrap();
    assert_eq!(user.tree(&name), ["note 644 honest"]);
    assert!(by_diff_id.exists() && !by_blob.exists());
}

#[test]
fn a_layer_of_a_wrong_size_or_none_is_named() {
    let user = User::new();
    for change in [-1, 1] {
        let mut image = note("sized");
        let blob = &mut image.layers[0].blob;
        blob.size = blob.size.saturating_add_signed(change);
        user.refused(&publish(&image), "wrong size");
    }
    let mut lacking = note("lost").manifest();
    let layer = lacking.blobs.pop().unwrap().digest;
    let cause = format!("latest: layer {layer}: not found (404)");
    user.refused(&publish(&lacking), &cause);
}

#[test]
fn a_registry_need_not_know_head_or_give_digests() {
    let (user, server, image) = (User::new(), Proxied::new(), note("terse"));
    let name = server.publish("app", &image);
    for fault in [
        Fault::status(405),
        Fault::HideHeader("docker-content-digest"),
    ] {
        server.proxy.inject("HEAD", [fault]);
        assert_eq!(user.pull(&name).success(), digest_of(&image));
    }
    assert_eq!(
        server.proxy.requests("GET /v2/app/manifests/latest").len(),
        2
    );

    user.empty_store();
    let portal = Message::answer(200, "<html>Please log in</html>");
    server.proxy.always("", Fault::Answer(portal));
    user.refused(&name, "does not answer like a registry");
}
