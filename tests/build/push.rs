//! `pyxis push` and `pyxis inspect`.

use serde_json::json;
use testbed::{Compression, Fault, Format, Index, Registry, TokenService, fixtures};

use crate::project::{builder, cuda};
use crate::support::{CLUSTER, Proxied, User, digest_of, noise, publish};

const NOTE: &str = "RUN echo pushed >/note\nENV A=b\n";

/// The digests of the blobs that were uploaded to the repositories whose names have `text`.
fn uploads(registry: &Registry, text: &str) -> Vec<String> {
    let requests = registry.requests().into_iter();
    let sent = requests.filter(|request| request.method == "PUT" && request.path.contains(text));
    sent.filter_map(|request| Some(request.path.split_once("digest=")?.1.replace("%3A", ":")))
        .collect()
}

fn with_login(user: &User, host: &str) {
    let login = format!(
        "pyxis login -u '{}' --password-stdin {host}",
        TokenService::USER
    );
    user.run(&format!("echo '{}' | {login}", TokenService::PASSWORD))
        .success();
}

#[test]
fn skopeo_and_podman_read_what_is_pushed() {
    let user = builder().env("STORAGE_DRIVER", "vfs");
    for format in [Format::Oci, Format::Docker] {
        let (base, name) = (
            cuda().format(format),
            user.repository(&format!("{format:?}:1").to_lowercase()),
        );
        let dockerfile = format!("FROM {}\n{NOTE}RUN rm -r /usr/local\n", publish(&base));
        let digest = user
            .build(&format!("-t {name} --push"), &dockerfile)
            .success();
        assert_eq!(
            user.json(&format!("skopeo inspect docker://{name}"))["Digest"],
            *digest
        );
        let of_base = Vec::from_iter(base.layers.iter().map(|layer| layer.blob.digest.clone()));
        assert_eq!(user.layers(&format!("docker://{name}"))[..2], of_base);
        let read = format!(
            "podman pull -q {name} >/dev/null; podman history --format '{{{{.CreatedBy}}}}' {name} | head -n 3
            podman unshare sh -c 'cd $(podman image mount {name}); cat note; ls -A usr'"
        );
        assert_eq!(
            user.run(&read).lines(),
            [
                "RUN rm -r /usr/local",
                "ENV A=b",
                "RUN echo pushed >/note",
                "pushed"
            ]
        );
        assert_eq!(
            builder().inside(&name, "cat /note; echo $A; ls -A /usr"),
            ["pushed", "b"]
        );
    }
}

#[test]
fn a_layer_is_sent_once_and_then_mounted() {
    let service = CLUSTER.add_token_service();
    let registry = CLUSTER.add_registry(Registry::builder().auth(service.auth()));
    let (user, host) = (builder(), format!("registry.example:{}", registry.port()));
    with_login(&user, &host);
    registry.push("private/base", &cuda());
    user.build(
        &format!("-t {host}/first:1 --push"),
        &format!("FROM {host}/private/base\n{NOTE}"),
    )
    .success();
    let layers = user.layers(&format!("docker://{host}/first:1"));
    let sent = uploads(&registry, "/first/");
    assert!(sent.len() == 2 && sent[0] == layers[2], "{sent:?}");
    assert_eq!(registry.downloads(&cuda().layers[1].blob), 1);

    user.run(&format!(
        "pyxis push {host}/first:1 {host}/first:2; pyxis push {host}/first:1 {host}/second:1"
    ))
    .success();
    assert_eq!(uploads(&registry, "/first/"), sent);
    assert_eq!(uploads(&registry, "/second/"), sent[1..]);
    assert_eq!(user.layers(&format!("docker://{host}/second:1")), layers);
}

#[test]
fn a_base_in_another_registry_is_copied_with_its_digests() {
    let (user, target) = (builder(), Proxied::new());
    let image = cuda()
        .format(Format::Docker)
        .layer(noise(3 << 20, Compression::Gzip));
    let name = publish(&Index::new(Format::Docker).image(&image));
    user.pull(&name).success();
    let host = target.host();
    // As release 0.1.0 stored it.
    user.run("rm store/images/*/{manifest,config}.json")
        .success();
    assert_eq!(
        user.run(&format!("pyxis push {name} {host}/copy:1"))
            .success(),
        digest_of(&image)
    );
    assert_eq!(uploads(&target.registry, "/copy/").len(), 4);
    user.run(&format!("pyxis push {name} {host}/again:1"))
        .success();
    assert_eq!(uploads(&target.registry, "/again/").len(), 1);
    assert_eq!(
        builder().inside(&format!("{host}/again:1"), "wc -c </noise"),
        ["3145728"]
    );
    user.assert_store_is_sound();
}

#[test]
fn an_upload_outlasts_faults_and_an_expired_token() {
    let service = CLUSTER.add_token_service();
    let (user, target) = (builder(), Proxied::with_auth(service.auth()));
    user.settings("stall_timeout = 3");
    with_login(&user, &target.host());
    let name = format!("{}/app:1", target.host());
    user.build(
        &format!("-t {name}"),
        "FROM scratch\nCOPY --from=busybox / /\n",
    )
    .success();
    let expired = Fault::RequestHeader(
        "authorization",
        Some(format!("Bearer {}", service.expired_token("app"))),
    );
    target.proxy.inject(
        "PUT /v2/app/blobs",
        [Fault::Reset, expired, Fault::status(502), Fault::Stall],
    );
    target
        .proxy
        .inject("POST /v2/app/blobs", [Fault::status(503)]);
    target.proxy.inject("PUT /v2/app/manifests", [Fault::Reset]);
    user.run(&format!("pyxis push {name}"))
        .says("stalled: no progress")
        .success();
    user.run(&format!("skopeo copy -q docker://{name} dir:copy"))
        .success();
}

#[test]
fn a_failed_push_leaves_the_tag_and_the_built_image() {
    let (user, target) = (builder(), Proxied::new());
    user.settings("retries = 1");
    let name = target.publish("app:1", &fixtures::busybox());
    target.proxy.always("PUT /v2/app/blobs", Fault::status(500));
    let output = user.build(
        &format!("-t {name} --push"),
        &format!("FROM busybox\n{NOTE}"),
    );
    output
        .fails_with(&format!("cannot push to docker://{name}: layer sha256:"))
        .says("answered 500");
    assert_eq!(
        builder().pull(&name).success(),
        digest_of(&fixtures::busybox())
    );
    assert_eq!(user.inside(&name, "cat /note"), ["pushed"]);
    target.proxy.resume();
    user.run(&format!("pyxis push {name}")).success();
    assert_eq!(builder().inside(&name, "cat /note"), ["pushed"]);
}

#[test]
fn access_is_checked_before_the_build() {
    let service = CLUSTER.add_token_service();
    let registry = CLUSTER.add_registry(Registry::builder().auth(service.auth()));
    let (user, host) = (builder(), format!("registry.example:{}", registry.port()));
    let output = user.build(
        &format!("-t {host}/public/app --push"),
        "FROM busybox\nRUN echo it has run\n",
    );
    output
        .fails_with("access denied (401) without a login")
        .says(&format!("`pyxis login {host}`"));
    assert!(!output.stderr.contains("it has run"));
    user.settings("allowed = ['docker.io']");
    user.run(&format!("pyxis push busybox {host}/app"))
        .fails_with(&format!("cannot use {host}/app"));
}

#[test]
fn layouts_and_archives_are_read_by_skopeo_and_podman() {
    let user = builder().env("STORAGE_DRIVER", "vfs");
    let docker = publish(&cuda().format(Format::Docker));
    user.build("-t app:1", &format!("FROM busybox\n{NOTE}"))
        .success();
    user.run(&format!(
        "pyxis push busybox oci:layout:app; pyxis push {docker} oci:layout:cuda; pyxis push app:1 oci:layout:app
        pyxis push busybox oci-archive:app.tar; pyxis push app:1 oci-archive:app.tar:app
        podman load -qi app.tar; skopeo copy -q oci:layout:cuda docker-archive:cuda.tar
        pyxis push docker-archive:cuda.tar oci:layout:saved; skopeo copy -q oci:layout:saved dir:saved"
    ))
    .success();
    assert_eq!(
        user.run("umoci ls --layout layout").sorted_lines(),
        ["app", "cuda", "saved"]
    );
    assert_eq!(
        user.layers("oci:layout:cuda")[1],
        cuda().layers[1].blob.digest
    );
    for image in ["oci:layout:app", "oci-archive:app.tar"] {
        assert_eq!(user.last_layer(image), ["note"]);
        assert_eq!(user.inside(image, "cat /note"), ["pushed"]);
    }
    for (arguments, cause) in [
        ("app:1 oci:context", "other files than an OCI layout"),
        (
            "app:1 docker-archive:app.tar",
            "name REGISTRY/IMAGE:TAG, oci:DIRECTORY or oci-archive:FILE",
        ),
        ("app:1 app.sqsh", "cannot push to app.sqsh"),
        (&format!("app:1 app@{}", digest_of(&cuda())), "name a tag"),
        ("absent oci:layout", "found no such container"),
        ("./app.sqsh", "name where to push it"),
    ] {
        user.run(&format!("pyxis push {arguments}"))
            .fails_with(cause);
    }
}

#[test]
fn a_sqsh_is_pushed_as_one_layer_with_its_settings() {
    let (user, image) = (
        builder(),
        cuda().workdir("/opt").command(&["sh", "-c", "echo it's"]),
    );
    let name = user.repository("flat:1");
    user.run(&format!(
        "pyxis import -o image.sqsh {}; pyxis push image.sqsh {name}",
        publish(&image)
    ))
    .success();
    let config = user.json(&format!("skopeo inspect --config docker://{name}"))["config"].clone();
    for key in ["Entrypoint", "Cmd", "WorkingDir"] {
        assert_eq!(config[key], image.config["config"][key]);
    }
    assert_eq!(config["Env"][0], "LD_LIBRARY_PATH=/usr/local/nvidia/lib");
    assert_eq!(user.layers(&format!("docker://{name}")).len(), 1);
    assert_eq!(
        builder().inside(&name, "cat /usr/local/cuda/samples/add.cu"),
        ["kernel"]
    );
    assert_eq!(
        user.json("pyxis inspect --json image.sqsh")["cmd"],
        config["Cmd"]
    );
}

#[test]
fn inspect_shows_an_image_without_pulling_it() {
    let (user, image) = (
        builder(),
        cuda().setting("User", "app").env("ESCAPE=\u{1b}[2J"),
    );
    let name = publish(&image);
    let report = user.json(&format!("pyxis inspect --json {name}"));
    let sizes = Vec::from_iter(
        report["layers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|layer| layer["size"].as_u64().unwrap()),
    );
    assert_eq!(report["digest"], *digest_of(&image));
    assert_eq!(
        (sizes.len(), &report["bytes"]),
        (2, &json!(sizes.iter().sum::<u64>()))
    );
    assert_eq!(report["layers"][1]["digest"], *image.layers[1].blob.digest);
    assert_eq!(report["env"], image.config["config"]["Env"]);
    assert_eq!(
        (&report["entrypoint"], &report["user"]),
        (&json!(["/opt/nvidia/entrypoint.sh"]), &json!("app"))
    );
    assert_eq!(user.entries("layers"), [""; 0]);
    let text = user.run(&format!("pyxis inspect {name}")).success();
    for line in [
        &format!("Digest      {}\n", digest_of(&image)),
        "\n            ESCAPE= [2J\n",
        "Command     [\"sh\"]\n",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let built = user
        .build("-t built:1", "FROM scratch\nLABEL a=b\n")
        .success();
    let report = user.json("pyxis inspect --json built:1");
    assert_eq!(
        (&report["digest"], &report["labels"]),
        (&json!(built), &json!({ "a": "b" }))
    );
    user.run("pyxis inspect absent")
        .fails_with("cannot inspect docker.io/library/absent:latest: not found");
}

#[test]
fn an_image_that_was_not_built_here_is_not_pushed_onto_itself() {
    let (user, name) = (builder(), publish(&cuda()));
    for _ in 0..2 {
        user.run(&format!("pyxis push {name}"))
            .fails_with("has not been built on this machine");
        user.pull(&name).success();
    }
}

#[test]
fn a_portals_page_is_no_success() {
    let (user, target) = (builder(), Proxied::new());
    let push = format!("pyxis push busybox {}/app", target.host());
    for request in ["POST /v2/", "PUT /v2/app/manifests"] {
        target.proxy.always(request, Fault::status(200));
        user.run(&push)
            .fails_with("does not answer like a registry");
        target.proxy.resume();
    }
}

#[test]
fn pushes_to_one_layout_at_once_keep_each_others_names() {
    let user = builder();
    user.run("pyxis pull -q busybox; seq 8 | xargs -P 8 -I N pyxis push busybox oci:layout:N")
        .success();
    assert_eq!(user.run("umoci ls --layout layout").lines().len(), 8);
}
