//! Images from a registry, as jobs use them. `tests/pull` has the pull itself.

use testbed::{Auth, Cluster, Compression, Layer, Registry, Tar, fixtures};

use crate::common::*;

fn version(text: &str) -> testbed::Image {
    busybox_with(Tar::new().file("version", text))
}

#[test]
fn only_the_first_job_downloads_and_a_moved_tag_is_noticed() {
    let (user, registry, first) = (user(), cluster().registry(), version("first of moved"));
    let digest = registry.push("team/moved:v2", &first);
    let run = |name: &str| {
        user.run(&format!(
            "{ON_NODE1} --container-image={name} sh -c 'echo $(cat /version) $PYXIS_IMAGE_DIGEST'"
        ))
    };
    let output = run("registry.example#team/moved:v2");
    output.says("pyxis: importing docker image: registry.example#team/moved:v2\npyxis: imported docker image: registry.example#team/moved:v2\n");
    let cached = run("docker://registry.example/team/moved:v2");
    assert_eq!(cached.success(), format!("first of moved {digest}"));
    assert!(!cached.stderr.contains("pyxis"), "{cached}");
    assert_eq!(registry.downloads(&first.layers[1].blob), 1);

    let moved = registry.push("team/moved:v2", &version("second of moved"));
    assert_eq!(
        run("registry.example/team/moved:v2").success(),
        format!("second of moved {moved}")
    );
    assert_eq!(
        run(&format!("registry.example/team/moved:v2@{digest}")).success(),
        output.success()
    );
}

#[test]
fn a_job_takes_enroots_spellings_and_keeps_a_password_out_of_its_log() {
    let (user, password) = ("me".into(), "s3cret".into());
    let registry = cluster().add_registry(Registry::builder().auth(Auth::Basic { user, password }));
    registry.push("team/app", &version("behind a password"));
    let (host, user) = (registry.host(), crate::common::user());
    let run = |login: &str| {
        let image = format!("--container-image={login}@{host}#/team/app");
        let output = user.run(&format!("PYXIS_DEBUG=1 {ON_NODE1} {image} cat /version"));
        assert!(!output.stderr.contains("s3cret"), "{output}");
        output
    };
    let name = format!("docker image: me:***@{host}#/team/app");
    run("me:s3cret-typo").fails_with(&format!("failed to import {name}"));
    let output = run("me:s3cret");
    output.says(&format!("imported {name}"));
    assert_eq!(output.success(), "behind a password");
}

#[test]
fn each_request_of_a_job_takes_the_proxy_that_enroot_conf_gives_it() {
    let conf = "https_proxy http://localhost:$GATE\nENROOT_MAX_CONNECTIONS 1\n";
    let cluster = start(Cluster::builder().file("/etc/enroot/enroot.conf", conf));
    let (far, tunnel) = (
        cluster.add_registry(Registry::builder()),
        cluster.add_tunnel(),
    );
    tunnel.divert_to(far.port());
    far.push("team/app", &version("through the proxy"));
    cluster.registry().push("team/app", &version("direct"));
    let user = cluster.new_user().env("GATE", &tunnel.port().to_string());
    // The tag is checked by slurmstepd's helper for one node, and by srun for two.
    for nodes in [1, 2] {
        let srun = format!("srun -N{nodes} --container-image=nvcr.io#team/app cat /version");
        assert_eq!(user.run(&srun).success(), "through the proxy".repeat(nodes));
    }
    assert_eq!(cluster.registry().count("team/app"), 0);
}

#[test]
fn steps_that_start_together_download_once() {
    let image = version("wanted by eight");
    let srun = srun_in("together", &image);
    let lines = user()
        .run(&format!(
            "for n in $(seq 8); do {srun} -w node1 grep eight /version & done; wait"
        ))
        .lines();
    assert_eq!(lines, ["wanted by eight"; 8]);
    assert_eq!(cluster().registry().downloads(&image.layers[1].blob), 1);
}

#[test]
fn a_job_keeps_one_image_on_all_nodes_while_its_tag_moves() {
    let (user, registry) = (user(), cluster().registry());
    let step = "srun -N2 --container-image=library/steady grep . /version";
    // A containerised script passes its image on. In any other script, srun has pinned the first digest.
    for (options, first) in [("", step), ("--container-image=library/steady", "true")] {
        registry.push("library/steady", &version("old"));
        let job = user.sbatch(
            &format!("-N2 {options} --container-mounts=~/"),
            &format!("{first}; echo ready; until rm ~/go 2>/dev/null; do sleep 0.1; done; {step}; srun grep . /dev/null || true"),
        );
        job.wait_for_output("ready");
        registry.push("library/steady", &version("new"));
        let asked = registry.count("steady/manifests/latest");
        user.write("go", "");
        let output = job.wait().output;
        assert!(
            output.split_once("ready").unwrap().1.matches("old").count() == 2
                && !output.contains("new"),
            "{output}"
        );
        assert_eq!(registry.count("steady/manifests/latest"), asked);
    }
}

#[test]
fn an_image_of_127_layers_runs() {
    let add = |image: testbed::Image, number| {
        let files = Tar::new().file(&format!("layers/{number}"), "");
        image.layer(Layer::from_tar(&files.into_bytes(), Compression::Zstd))
    };
    let srun = srun_in("tall", &(1..127).fold(fixtures::busybox(), add));
    assert_eq!(user().run(&format!("{srun} ls /layers")).lines().len(), 126);
}

#[test]
fn large_files_go_into_the_shared_cache_while_the_rest_is_downloaded() {
    let settings = "[store]\nshared_cache = \"/shared\"\n";
    let cluster = start(Cluster::builder().settings(settings));
    let noise = |seed| {
        let mut bytes = vec![0; 5 << 20];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    };
    let first = Tar::new().file("kept", noise(1)).hard_link("link", "kept");
    let last = Tar::new()
        .file("replaced", noise(3))
        .layer(Compression::Zstd);
    let image = busybox_with(first.file("replaced", noise(2))).layer(last.clone());
    let registry = cluster.add_registry(testbed::Registry::builder().plain_http());
    registry.push("large", &image);
    let proxy = cluster.add_faulty_proxy(&registry);
    proxy.inject(&last.blob.digest, [testbed::Fault::Stall]);

    let alice = cluster.user("alice");
    alice.write("expected", [noise(1), noise(1), noise(3)].concat());
    let step = alice.spawn(&format!(
        "srun -N2 --container-image=registry.example:{}/large --container-mount-home \
        sh -c 'cat /kept /link /replaced | cmp - ~/expected'",
        proxy.port()
    ));
    testbed::wait_until("both early files are written", || {
        alice
            .run("find /shared/$UID -name '*.partial' -size +9M | grep -q .")
            .code
            == 0
    });
    proxy.resume();
    step.wait().success();
    assert_eq!(registry.downloads(&image.layers[1].blob), 1);
    // Three files of noise, and none of them twice.
    alice
        .run("find /shared/$UID -name '*.sqsh' -size -18M | grep -q .; srun -N2 pyxis verify")
        .success();
    cluster.assert_clean();
}

#[test]
fn nodes_start_from_the_shared_cache_and_from_site_images() {
    let cluster = start(
        Cluster::builder()
            .settings("[store]\nshared_cache = \"/shared/cache\"\ntakeover_seconds = 10\n")
            .shared_disk("cache", 64),
    );
    let (alice, registry) = (cluster.user("alice"), cluster.registry());
    let (own, of_site) = (version("own"), version("of the site"));
    registry.push("library/own", &own);
    registry.push("library/site", &of_site);
    assert_eq!(
        alice
            .run("srun -N2 --container-image=own grep . /version")
            .lines(),
        ["own"; 2]
    );
    assert_eq!(registry.downloads(&own.layers[1].blob), 1);
    // The node that did not pull runs from the file, which must not look unused in a long job.
    let age_the_mark = "cd /shared/cache/$(id -u); touch -t 200001010000 *.used
        until find *.used -mtime -1 | grep -q .; do sleep 0.2; done";
    let srun = "srun -N2 --container-image=own --container-mounts=/shared/cache";
    alice
        .run(&format!("{srun} sh -ec '{age_the_mark}'"))
        .success();

    cluster.node(1).run("pyxis pull --site site").success();
    let bob = cluster.user("bob");
    assert_eq!(
        bob.run(&format!("{ON_NODE1} --container-image=site cat /version"))
            .success(),
        "of the site"
    );
    assert_eq!(registry.downloads(&of_site.layers[1].blob), 1);
    assert_eq!(stored(&cluster, &bob, "images"), [""; 0]);
    cluster.assert_clean();
}

#[test]
fn a_pull_on_the_host_warms_the_store() {
    let (user, image) = (user(), version("warmed"));
    let srun = srun_in("warmed", &image);
    user.run("srun -N2 pyxis pull warmed").success();
    let output = user.run(&format!("{srun} -N2 true"));
    assert!(
        output.code == 0 && !output.stderr.contains("imported"),
        "{output}"
    );
    assert_eq!(cluster().registry().downloads(&image.layers[1].blob), 2);
}

#[test]
fn debug_output_has_the_plan_and_the_phases() {
    let output = user()
        .env("PYXIS_DEBUG", "1")
        .env("PATH", "/usr/bin")
        .run(&format!("{BUSYBOX} --container-mounts=/etc:/host:ro true"));
    output.success();
    for text in [
        "digest sha256:",
        "mount /etc on /host, read-only",
        "mount /dev/null on",
        "\"PATH\"",
        "mounting the root took",
    ] {
        output.says(text);
    }
}

#[test]
fn a_tag_is_asked_about_once_and_a_secrets_command_runs_only_inside_the_step() {
    let login = Auth::Basic {
        user: "reader".into(),
        password: "secret".into(),
    };
    let (user, registry) = (
        user(),
        cluster().add_registry(Registry::builder().auth(login)),
    );
    registry.push("private", &version("private"));
    let srun = format!(
        "{ON_NODE1} --container-image=registry.example:{}/private cat /version",
        registry.port()
    );
    let secret =
        "$(grep -c '/step_0/task_\\|/step_0/user' /proc/self/cgroup >>~/places; echo secret)";
    user.write(
        ".config/enroot/.credentials",
        format!("machine registry.example login reader password {secret}\n"),
    );
    assert_eq!(user.run(&srun).success(), "private");
    let places = user.read("places");
    assert!(!places.is_empty() && !places.contains('0'), "{places}");

    let srun = srun_in("asked-once", &version("asked once")) + " -w node1 true";
    user.run(&format!("{srun}; {srun}")).success();
    assert_eq!(cluster().registry().count("asked-once/manifests/latest"), 2);
}
