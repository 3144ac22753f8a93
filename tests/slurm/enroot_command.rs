//! The `enroot` command takes the command lines and the settings that Enroot does.

use testbed::{Cluster, Format, Index, Tar};

use crate::common::*;

#[test]
fn info_and_version_print_what_scripts_look_for() {
    let user = with_enroot(&user());
    let version = format!("4.1.2+pyxis-rs.{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(user.run("enroot version --short").success(), version);

    let conf = "ENROOT_CACHE_PATH /cache/$(id -u)\nENROOT_MOUNT_HOME y\nhttps_proxy http://me:secret@proxy\n";
    user.write("site/enroot.conf", conf);
    let lines = user
        .run("ENROOT_SYSCONF_PATH=~/site ENROOT_MOUNT_HOME=n PYXIS_STORE=~/store enroot info; test ! -e store")
        .lines();
    for line in [
        format!("Enroot version: {version}"),
        format!("Config file: {}/site/enroot.conf", user.home()),
        format!("Containers: {}/store", user.home()),
        format!("  ENROOT_CACHE_PATH=/cache/{}", user.uid()),
        "  ENROOT_MOUNT_HOME=n".to_owned(),
    ] {
        assert!(lines.contains(&line), "{line}: {lines:#?}");
    }
    assert!(!lines.concat().contains("secret"));
}

#[test]
fn options_may_be_repeated_and_their_values_may_start_with_a_dash() {
    let output = with_enroot(&user()).run(
        "enroot import -a x86_64 --arch=$(uname -m) -o unused -o -a.sqsh -- docker://busybox
        enroot create -f --force -n unused -n -a -- -a.sqsh
        enroot export --output -b.sqsh -- -a; enroot create -- -b.sqsh
        enroot list ignored; enroot remove -f -f -- -a -b; enroot list -f --fancy | wc -l; ls",
    );
    assert_eq!(
        output.lines(),
        ["-a", "-b", "1", "-a.sqsh", "-b.sqsh", "bin"]
    );
}

#[test]
fn load_takes_another_architecture_and_fetches_that_one_again() {
    let image = |name: &str| busybox_with(Tar::new().file("arch", name));
    let index = Index::new(Format::Oci)
        .image(&image("own"))
        .image(&image("other").platform("linux/ppc64le"));
    cluster().registry().push("library/several", &index);
    let output = user().run(
        "export PYXIS_STORE=~/store; pyxis load -n own several; pyxis load --arch ppc64le -n other several
        pyxis start own grep . /arch; pyxis start other grep . /arch
        rm -r store/layers/* store/images/*; pyxis start other grep . /arch",
    );
    assert_eq!(output.lines(), ["own", "other", "other"]);
}

#[test]
fn force_override_stands_for_the_flag_but_import_replaces_no_file() {
    let user = user();
    user.write("site/enroot.conf", "ENROOT_FORCE_OVERRIDE yes\n");
    let of_site = user.env("ENROOT_SYSCONF_PATH", &format!("{}/site", user.home()));
    user.run("pyxis import -o box.sqsh busybox").success();
    for forced in [&of_site, &user.env("ENROOT_FORCE_OVERRIDE", "y")] {
        let output = forced.run(
            "pyxis create box.sqsh; pyxis create box.sqsh; pyxis load -n box busybox
            pyxis export box; pyxis remove box; pyxis list",
        );
        assert_eq!(output.success(), "");
        (forced.run("pyxis import -o box.sqsh busybox")).fails_with("already exists");
    }
    of_site
        .run("pyxis create box.sqsh; ENROOT_FORCE_OVERRIDE=n pyxis create box.sqsh")
        .fails_with("already exists");
}

#[test]
fn an_archive_is_decompressed_under_the_temp_path() {
    let user = user();
    user.run(
        "skopeo --insecure-policy copy -q docker://registry.example/library/busybox oci-archive:image.tar
        gzip image.tar; mkdir -m 500 closed site; chmod 700 site
        echo ENROOT_TEMP_PATH $HOME/closed >site/enroot.conf",
    )
    .success();
    let refusal = format!("cannot decompress the archive into {}/closed", user.home());
    for command in ["digest", "import", "load"] {
        let command = format!("pyxis {command} oci-archive:image.tar.gz");
        for setting in ["ENROOT_TEMP_PATH=~/closed", "ENROOT_SYSCONF_PATH=~/site"] {
            user.run(&format!("{setting} {command}"))
                .fails_with(&refusal);
        }
        user.run(&format!(
            "ENROOT_TEMP_PATH=$PWD/new/tmp {command}; rmdir new/tmp"
        ))
        .success();
    }
    user.run("TMPDIR=~/closed pyxis digest oci-archive:image.tar.gz")
        .success();
}

#[test]
fn roots_import_says_how_to_fetch_an_image_for_all_users() {
    let cluster = start(Cluster::builder().nodes(1));
    let (node, alice) = (cluster.node(1), cluster.user("alice"));
    let output = node.run("pyxis import docker://busybox");
    output.success();
    let advice = output.stderr.split('`').nth(1).expect(&output.stderr);
    node.run(advice).success();
    let downloads = cluster.registry().count("/blobs/");
    alice.run(&format!("{BUSYBOX} true")).success();
    assert_eq!(cluster.registry().count("/blobs/"), downloads);
    let output = alice.run("pyxis import busybox");
    output.success();
    assert!(!output.stderr.contains("--site"), "{output}");
}
