//! Images that real builders wrote.

use crate::support::User;

/// What both builders are made to leave, after a second layer has changed the first.
const TREE: [&str; 6] = [
    "app/ 755",
    "app/a 644 linked",
    "app/b = app/a",
    "app/link -> a",
    "emptied/ 755",
    "emptied/new 644 new",
];
const FIRST: &str =
    "mkdir app emptied; printf linked >app/a; ln app/a app/b; touch gone emptied/old";
const SECOND: &str = "rm -r gone emptied; mkdir emptied; printf new >emptied/new; ln -s a app/link";

fn builder() -> User {
    let user = User::new().env("STORAGE_DRIVER", "vfs");
    user.env("FIRST", FIRST).env("SECOND", SECOND)
}

#[track_caller]
fn assert_built(user: &User, image: &str) {
    assert_eq!(user.tree(image), TREE, "{image}");
    let files = user.inside(image, "cat etc/environment etc/rc");
    for line in ["GREETING=a b\n", "\ncd \"/app\"", "exec 'run' \"$@\""] {
        assert!(files.contains(line), "{image}: {files}");
    }
    user.empty_store();
}

#[test]
fn buildah_and_podman_write_images_that_pull() {
    let user = builder();
    let layers = r#"#!/bin/sh -e
        base=scratch
        for change in "$FIRST" "$SECOND"; do
            container=$(buildah from $base)
            (cd "$(buildah mount $container)"; eval "$change")
            base=$(buildah commit -q --rm $container base)
        done"#;
    user.write("layers", layers);
    let recipe = "FROM base\nENV GREETING=\"a b\"\nLABEL empty=\"\"\nWORKDIR /app\n\
                  ENTRYPOINT [\"run\"]\nCMD []\nSTOPSIGNAL 9\nEXPOSE 80\n";
    user.write("context/Containerfile", recipe);
    let build = "buildah unshare ./layers
        buildah build -q --isolation chroot --format oci -t oci context
        buildah build -q --isolation chroot --format docker --layers -t docker context
        buildah build -q --isolation chroot --squash -t squashed context
        buildah manifest create list; buildah manifest add list oci";
    user.run(build).success();
    for (tag, push) in [
        ("oci", "buildah push oci"),
        ("docker", "podman push docker"),
        ("squashed", "podman push squashed"),
        ("zstd", "podman push --compression-format zstd oci"),
        (
            "chunked",
            "podman push --compression-format zstd:chunked oci",
        ),
        ("list", "buildah manifest push --all list"),
    ] {
        let image = format!("registry.example/built/{tag}");
        // The builder would rather reuse a layer that it knows the registry to have.
        let forget = "rm -rf .local/share/containers/cache";
        user.run(&format!("{forget}; {push} docker://{image}"))
            .success();
        assert_built(&user, &image);
    }
    let save = "podman save -o docker.tar docker; podman save --format oci-archive -o oci.tar oci";
    user.run(save).success();
    assert_built(&user, "docker-archive:docker.tar");
    assert_built(&user, "oci-archive:oci.tar");
}

#[test]
fn umoci_writes_images_that_pull() {
    let user = builder();
    user.run(
        r#"umoci init --layout layout; umoci new --image layout:v1
        for change in "$FIRST" "$SECOND"; do
            umoci unpack --rootless --image layout:v1 bundle
            (cd bundle/rootfs; eval "$change")
            umoci repack --image layout:v1 bundle; rm -r bundle
        done
        umoci config --image layout:v1 --config.env 'GREETING=a b' --config.workingdir /app \
            --config.entrypoint run
        skopeo --insecure-policy copy -q oci:layout:v1 docker://registry.example/built/umoci"#,
    )
    .success();
    assert_built(&user, "oci:layout:v1");
    assert_built(&user, "registry.example/built/umoci");
}
