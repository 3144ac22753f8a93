//! `denied` under `[registries]`.

use testbed::{Cluster, Format, Index, example, fixtures};

use crate::common::*;

const DENIED: &str = "this site has denied";

fn deny(cluster: &Cluster, rule: &str) {
    let settings =
        format!("[registries]\nallowed = ['docker.io', 'nvcr.io']\ndenied = ['{rule}']\n");
    for host in [cluster.login(), cluster.node(1)] {
        host.write("/etc/pyxis/pyxis.toml", &settings, 0o644);
    }
}

#[test]
fn the_manuals_list_stops_jobs_and_commands_before_any_request() {
    let cluster = start(Cluster::builder().nodes(1).settings(&example("denied = [")));
    cluster
        .registry()
        .push("nvidia/pytorch:25.01-py3", &fixtures::busybox());
    let (alice, before) = (cluster.user("alice"), cluster.registry().requests().len());
    let unchecked = without_plugin(&alice);
    for image in [
        "centos:7",
        "docker://index.docker.io#library/centos",
        "nvcr.io:443/nvidia/pytorch:22.12-py3",
        "registry.example/untrusted/app",
        "busybox@sha256:0f6a2d5c9b8e47e1a3c2d4b6f8091a2b3c4d5e6f708192a3b4c5d6e7f8091a2b",
    ] {
        alice.write("Dockerfile", format!("FROM {image}\n"));
        for command in [
            "sbatch --wrap true --container-image",
            "pyxis pull",
            "pyxis import",
            "pyxis load",
            "pyxis build . #",
        ] {
            alice.run(&format!("{command} {image}")).fails_with(DENIED);
        }
        unchecked
            .env("PYXIS_CONTAINER_IMAGE", image)
            .run("srun true")
            .fails_with(DENIED);
        cluster
            .node(1)
            .run(&format!("pyxis pull --site {image}"))
            .fails_with(DENIED);
    }
    assert_eq!(cluster.registry().requests().len(), before);
    alice
        .run("srun --container-image=nvcr.io/nvidia/pytorch:25.01-py3 true")
        .success();

    deny(&cluster, "nvcr.io/nvidia/*");
    alice
        .run(&format!("{BUSYBOX} true"))
        .fails_with("pyxis.toml:3: cannot deny \"nvcr.io/nvidia/*\"");
    cluster.assert_clean();
}

#[test]
fn it_holds_for_what_is_cached_built_or_running_and_the_work_can_be_exported() {
    let cluster = start(Cluster::builder().nodes(1));
    let image = fixtures::busybox().env("A=bad");
    let manifest = cluster.registry().push("team/single", &image);
    let index = cluster
        .registry()
        .push("team/app:1", &Index::new(Format::Oci).image(&image));
    let (alice, bob) = (cluster.user("alice"), cluster.user("bob"));
    alice.write("context/Dockerfile", "FROM team/app:1\nENV B=1\n");
    let app = "srun --container-image=team/app:1";
    alice
        .run(&format!(
            "{app} --container-name=idle sh -c 'echo work >/note'; srun pyxis build -t team/built context"
        ))
        .success();
    let running = hold(
        &alice,
        &format!("{app} --container-name=running"),
        "",
        "echo ran on",
    );

    for (number, rule) in ["team/app", "team/app:1", &index, &manifest]
        .into_iter()
        .enumerate()
    {
        deny(&cluster, rule);
        let says = format!("{DENIED} {rule}");
        alice.run(&format!("{app} echo ran")).fails_with(&says);
        alice.run("srun pyxis pull team/app:1").fails_with(&says);
        for command in [
            "--container-name=idle",
            "--container-name=running",
            "pyxis start pyxis_idle",
        ] {
            let output = alice.run(&format!("srun {command} echo ran"));
            assert_eq!(
                output.fails_with(&says).says("`pyxis export pyxis_").stdout,
                ""
            );
        }
        // A build records only the digest that its base's name pointed to.
        if rule != manifest {
            let built = alice.run("srun --container-image=team/built true");
            built
                .fails_with(&says)
                .says("was built on docker.io/team/app:1");
        }
        let downloads = cluster.registry().downloads(&image.layers[0].blob);
        bob.run(&format!("{app} true")).fails_with(&says);
        assert_eq!(
            cluster.registry().downloads(&image.layers[0].blob),
            downloads
        );
        let export = format!(
            "srun pyxis export -o {number}.sqsh pyxis_idle; unsquashfs -cat {number}.sqsh note"
        );
        assert_eq!(alice.run(&export).success(), "work");
        alice.run(&format!("{BUSYBOX} true")).success();
    }
    alice
        .run("srun pyxis export -o docker://team/rescued:1 pyxis_idle")
        .success();
    assert_eq!(running.wait().lines(), ["ready", "ran on"]);

    deny(&cluster, "team/app:2");
    assert_eq!(
        alice.run("srun --container-name=idle cat /note").success(),
        "work"
    );
    cluster.assert_clean();
}

#[test]
fn it_holds_for_site_images_pinned_tags_and_the_sites_importer() {
    let importer = "#!/bin/sh\n[ $1 = release ] || { touch ~/imported; exit 1; }\n";
    let cluster = start(
        Cluster::builder()
            .nodes(1)
            .executable("/opt/importer", importer),
    );
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    let digest = node.run("pyxis pull --site busybox").success();
    let script =
        format!("{BUSYBOX} echo first; until [ -e go ]; do sleep 0.1; done; {BUSYBOX} echo second");
    let job = alice.sbatch("", &script);
    job.wait_for_output("first");
    deny(&cluster, &digest);
    alice.write("go", "");
    assert!(!job.wait().fails_with(DENIED).output.contains("second"));
    alice.run(&format!("{BUSYBOX} true")).fails_with(DENIED);

    deny(&cluster, "busybox");
    node.run("sed -i 's|$| importer=/opt/importer|' /etc/slurm/plugstack.conf")
        .success();
    let unchecked = without_plugin(&alice).env("PYXIS_CONTAINER_IMAGE", "busybox");
    unchecked.run("srun true").fails_with(DENIED);
    assert!(!alice.path("imported").exists());
    alice
        .run("srun --container-image=other true")
        .fails_with("importer");
    assert!(alice.path("imported").exists());
}
