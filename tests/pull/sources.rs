//! Images without a registry: layouts and archives that skopeo wrote, and a real Podman's.

use testbed::{Format, Image, Index, Tar};

use crate::support::{User, image_of, note, publish};

const TREE: [&str; 2] = ["kept 644 1", "new 644 2"];

fn sample() -> Image {
    let lower = Tar::new().file("kept", "1").file("gone", "1");
    let upper = Tar::new().whiteout("gone").file("new", "2");
    image_of([lower, upper.clone(), upper])
}

fn copy(user: &User, image: &str, destination: &str) {
    let copy = format!("skopeo --insecure-policy copy -q docker://{image} {destination}");
    user.run(&copy).success();
}

#[test]
fn layouts_and_archives_give_the_same_files() {
    let (user, image) = (User::new(), publish(&sample()));
    copy(&user, &image, "oci:layout:v1");
    copy(&user, &image, "oci-archive:oci.tar");
    copy(&user, &image, "docker-archive:docker.tar:team/app:v1");
    user.run("gzip -k oci.tar docker.tar; xz -k docker.tar; cp -r layout 'é b'")
        .success();
    for source in [
        "oci:layout",
        "oci:./é b:v1",
        "oci-archive:oci.tar",
        "oci-archive:oci.tar.gz",
        "docker-archive:docker.tar",
        "docker-archive:docker.tar.xz",
        "docker-archive:docker.tar.gz:team/app:v1",
    ] {
        assert_eq!(user.tree(source), TREE, "{source}");
        user.assert_store_is_sound();
        user.empty_store();
    }
}

#[test]
fn a_layout_may_hold_several_images_and_platforms_and_may_change() {
    let user = User::new();
    let other = note("other").platform("linux/s390x");
    let index = Index::new(Format::Oci).image(&other).image(&note("own"));
    copy(&user, &publish(&index), "--all oci:layout:one");
    copy(&user, &publish(&note("two")), "oci:layout:two");
    user.refused("oci:layout", r#"choose an image: it holds "one", "two""#);
    user.refused("oci:layout:three", r#"no image is named "three""#);
    assert_eq!(user.tree("oci:layout:one"), ["note 644 own"]);
    assert_eq!(user.tree("oci:layout:two"), ["note 644 two"]);
    copy(&user, &publish(&note("moved")), "oci:layout:two");
    assert_eq!(user.tree("oci:layout:two"), ["note 644 moved"]);
}

#[test]
fn a_wrong_or_damaged_file_is_explained() {
    let (user, image) = (User::new(), sample());
    let name = publish(&image);
    copy(&user, &name, "oci:layout");
    copy(&user, &name, "oci-archive:oci.tar");
    copy(&user, &name, "docker-archive:docker.tar");
    let blob = format!("layout/blobs/sha256/{}", image.layers[0].blob.hex());
    let damage = format!(
        "head -c 3000 docker.tar >short.tar; tar cf files.tar pyxis.toml; mkfifo fifo
        sed s/kept/Kept/ docker.tar >changed.tar; mkdir empty
        printf X | dd of={blob} bs=1 seek=30 conv=notrunc status=none"
    );
    user.run(&damage).success();
    for (source, cause) in [
        ("oci:absent", "absent: No such file or directory"),
        ("oci:empty", "empty/index.json: No such file or directory"),
        ("oci:oci.tar", "for an archive write oci-archive:"),
        ("oci-archive:layout", "for a layout write oci:"),
        ("oci-archive:docker.tar", "write docker-archive:FILE"),
        ("docker-archive:oci.tar", "write oci-archive:FILE"),
        ("docker-archive:files.tar", "not docker export"),
        ("docker-archive:short.tar", "not a whole one"),
        ("docker-archive:fifo", "is not a regular file"),
        ("docker-archive:changed.tar", "wrong digest"),
        ("oci:layout", "wrong digest"),
    ] {
        user.refused(source, cause);
    }
}

#[test]
fn a_compressed_layer_of_a_docker_archive_is_checked_against_the_config() {
    let (user, honest, forged) = (User::new(), note("honest"), note("forged"));
    copy(&user, &publish(&honest), "docker-archive:docker.tar");
    user.write("forged.tar.gz", forged.layers[0].blob.bytes());
    let repack = "mkdir files; cd files; tar xf ../docker.tar; layer=$(ls *.tar); chmod u+w $layer
        gzip -n <$layer >../honest.tar.gz
        for name in honest forged; do cp ../$name.tar.gz $layer; tar cf ../$name.tar *; done";
    user.run(repack).success();
    user.refused(
        "docker-archive:forged.tar",
        "wrong digest of the unpacked layer",
    );
    assert_eq!(user.tree("docker-archive:honest.tar"), ["note 644 honest"]);
}

/// Docker's daemon cannot run here, so Podman also answers as `docker`, as on Red Hat's systems.
#[test]
fn an_engine_hands_over_its_image() {
    let (user, image) = (User::new(), publish(&sample()));
    let home = user.home();
    let path = format!("{home}/bin:/usr/local/bin:/usr/bin:/usr/sbin");
    let user = user.env("PATH", &path).env("STORAGE_DRIVER", "vfs");
    user.run(&format!(
        "mkdir bin; ln -s /usr/bin/podman bin/docker; podman pull -q {image}"
    ))
    .success();
    for engine in ["podman", "dockerd"] {
        user.refused(&format!("{engine}://absent"), "image not known");
        assert_eq!(user.tree(&format!("{engine}://{image}")), TREE);
        user.empty_store();
    }
    let output = user.run("PATH=/absent /usr/local/bin/pyxis pull podman://app");
    output.fails_with("cannot run podman on this node");
}
