//! Pushing a named container, by `pyxis export` and `pyxis push`.

use serde_json::json;

use crate::project::{builder, cuda};
use crate::support::{User, publish};

const CHANGE: &str = "echo new >/note; rm /usr/local/cuda/bin/nvcc; rm -r /usr/local/cuda/samples; mkdir /usr/local/cuda/samples";
const CHECK: &str =
    "cat /note; ls -A /usr/local/cuda/bin /usr/local/cuda/samples | grep -vc '^/\\|^$' || true";

fn change(user: &User, image: &str, script: &str) {
    let user = user.env("SCRIPT", script);
    user.run(&format!(
        "pyxis load -f -n box {image}; pyxis start -rw box sh -ec \"$SCRIPT\""
    ))
    .success();
}

#[test]
fn a_containers_changes_become_one_layer_on_its_base() {
    let (user, base) = (builder(), cuda());
    change(
        &user,
        &publish(&base),
        &format!("{CHANGE}; echo key >/closed; chmod 0 /closed"),
    );
    let name = user.repository("box:1");
    user.run(&format!("pyxis export -o docker://{name} box; pyxis export -o oci-archive:c.tar box; pyxis push box oci:layout"))
        .success();
    for image in [
        &format!("docker://{name}"),
        "oci-archive:c.tar",
        "oci:layout",
    ] {
        let layers = user.layers(image);
        assert_eq!((layers.len(), &layers[1]), (3, &base.layers[1].blob.digest));
        let in_cuda = [
            "",
            "bin/",
            "bin/.wh.nvcc",
            "samples/",
            "samples/.wh..wh..opq",
        ];
        let expected = ["closed", "note", "usr/", "usr/local/"]
            .map(String::from)
            .into_iter();
        let expected = expected.chain(in_cuda.map(|name| format!("usr/local/cuda-12.4/{name}")));
        assert_eq!(user.last_layer(image), Vec::from_iter(expected));
        let config = user.json(&format!("skopeo inspect --config {image}"));
        assert_eq!(config["config"], base.config["config"]);
    }
    assert_eq!(builder().inside(&name, CHECK), ["new", "0"]);
    user.run("pyxis export -o oci-archive:c.tar box")
        .fails_with("already exists");
    user.run("pyxis export -f -o oci-archive:c.tar box; pyxis export -o ./oci:file box; unsquashfs -s ./oci:file").success();
    user.assert_store_is_sound();
}

#[test]
fn edits_to_the_settings_files_are_pushed() {
    let user = builder();
    let edit = "echo 'PATH=/opt/bin:${PATH}' >>/etc/environment; sed -i 's|^cd \"/\"|export FROM_RC=yes; cd \"/tmp\"|' /etc/rc";
    change(&user, "busybox", edit);
    user.run("pyxis push box oci:layout:first").success();
    let env = &user.json("skopeo inspect --config oci:layout:first")["config"]["Env"];
    assert_eq!(
        env,
        &json!(["PATH=/opt/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"])
    );
    assert_eq!(
        user.inside("oci:layout:first", "echo $FROM_RC $PWD"),
        ["yes /tmp"]
    );
    change(
        &user,
        "oci:layout:first",
        "sed -i '2i export SECOND=too' /etc/rc",
    );
    user.run("pyxis push box oci:layout:second").success();
    assert_eq!(
        user.inside("oci:layout:second", "echo $FROM_RC $SECOND"),
        ["yes too"]
    );
}

#[test]
fn a_container_without_a_manifest_is_pushed_whole() {
    let user = builder();
    let base = publish(&cuda());
    user.run(&format!("pyxis import -o base.sqsh {base}"))
        .success();
    change(&user, "./base.sqsh", CHANGE);
    user.run("pyxis push box oci:layout:file").success();
    change(&user.env("PYXIS_ROOT", "copy"), &base, CHANGE);
    user.run("pyxis push box oci:layout:copy").success();
    for (image, layers) in [("oci:layout:file", 2), ("oci:layout:copy", 1)] {
        assert_eq!(user.layers(image).len(), layers);
        assert_eq!(
            user.inside(image, &format!("{CHECK}; echo $LD_LIBRARY_PATH")),
            ["new", "0", "/usr/local/nvidia/lib"]
        );
    }
}

#[test]
fn a_container_from_a_built_image_has_that_images_layers() {
    let user = builder();
    user.build(
        "-t built:1 -o oci:../layout:built",
        &format!("FROM {}\nRUN touch /built\n", publish(&cuda())),
    )
    .success();
    change(&user, "built:1", CHANGE);
    user.run("pyxis prune --all; pyxis push box oci:other")
        .success();
    assert_eq!(
        user.layers("oci:other")[..3],
        user.layers("oci:layout:built")
    );
}

#[test]
fn a_container_is_pushed_although_its_bases_source_has_gone() {
    let (user, base) = (builder(), publish(&cuda()));
    user.run(&format!("pyxis push {base} oci-archive:c.tar"))
        .success();
    change(&user, "oci-archive:c.tar", CHANGE);
    let export = "pyxis export -f -o oci-archive:c.tar box";
    assert!(!user.run(export).stderr.contains("warning"));
    user.run(export)
        .says("pushing the container's image as one layer")
        .success();
    assert_eq!(user.layers("oci-archive:c.tar").len(), 2);
    assert_eq!(user.inside("oci-archive:c.tar", CHECK), ["new", "0"]);
}
