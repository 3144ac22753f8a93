//! A step that cannot start says why once, runs nothing, and harms no node.

use testbed::{
    Cluster, Compression, Fault, FaultyProxy, Layer, Plugin, Registry, Shell, Tar, fixtures,
};

use crate::common::*;

/// Asserts that a step and a batch job with `options` fail with `message`, once for each node.
#[track_caller]
fn assert_refused(user: &Shell, options: &str, message: &str) {
    let output = user.run(&format!("srun -N2 -n6 {options} echo ran"));
    assert_eq!(output.fails_with(message).stdout, "");
    assert_eq!(
        output.stderr.matches("error: pyxis:").count(),
        2,
        "{output}"
    );
    let job = user
        .sbatch(&format!("--export=NONE {options}"), "echo ran")
        .wait();
    assert!(
        !job.fails_with(message).output.contains("ran\n"),
        "{}",
        job.output
    );
}

#[test]
fn mistakes_end_the_step_also_under_an_optional_plugin() {
    let cluster = start(Cluster::builder().plugin(Plugin::Optional(String::new())));
    let (alice, registry) = (cluster.user("alice"), cluster.registry());
    let layer = Layer::from_tar(
        &Tar::new().file("file", "right").into_bytes(),
        Compression::Plain,
    );
    registry.push("library/damaged", &fixtures::busybox().layer(layer.clone()));
    registry.replace(&layer.blob, Tar::new().file("file", "wrong").into_bytes());
    registry.push(
        "library/climbing",
        &busybox_with(Tar::new().file("../../../escaped", "")),
    );
    for (options, message) in [
        (
            "absent",
            "failed to import docker image: absent: tried docker.io/library/absent:latest",
        ),
        ("damaged", "digest"),
        ("climbing", "../../../escaped"),
        ("./absent.sqsh", "absent.sqsh"),
        (
            "busybox --container-mounts=/absent:/data",
            "source path does not exist: /absent",
        ),
        (
            "busybox --container-mounts=/etc:../x",
            "Invalid cross-device link",
        ),
        (
            "busybox --container-workdir=/absent",
            "/absent: No such file or directory",
        ),
    ] {
        assert_refused(&alice, &format!("--container-image={options}"), message);
    }
    alice
        .run("srun --container-image=Busybox echo ran")
        .fails_with("upper case");
    alice.run("srun -N2 pyxis verify").success();
    assert_tidy(&cluster, &alice);
    cluster.assert_clean();
}

#[test]
fn the_node_checks_a_forged_request() {
    let unchecked = without_plugin(&user());
    unchecked
        .env("SLURM_SPANK_PYXIS_REQUEST", "{")
        .sbatch("", "echo ran")
        .wait()
        .fails_with("has been damaged");
    assert_refused(
        &unchecked.env(
            "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_name",
            "../x",
        ),
        "",
        "must not contain /",
    );
    cluster().assert_no_drained_node();
}

#[test]
fn a_helper_or_the_building_task_may_die_during_a_pull() {
    let user = user();
    let image = busybox_with(Tar::new().file("slow", "to come"));
    let registry = cluster().add_registry(Registry::builder().plain_http());
    registry.push("stalled", &image);
    for (victim, message) in [
        ("helper pull", "the pull helper died"),
        ("slurmstepd", "was killed"),
    ] {
        let proxy = cluster().on_network(|| {
            FaultyProxy::start(&registry, Some(cluster().registry().certificates()))
        });
        proxy.inject(&image.layers[1].blob.digest, [Fault::Stall]);
        let srun = format!(
            "{ON_NODE1} -n3 --container-image=registry.example:{}/stalled --container-name=half echo ran",
            proxy.port()
        );
        let step = user.spawn(&srun);
        let is_pull = |process: &testbed::Process| {
            process.uid == user.uid() && process.command.contains("helper pull")
        };
        let helper = testbed::wait_for("the pull", || {
            cluster().processes().into_iter().find(is_pull)
        });
        let pid = match victim {
            "helper pull" => helper.pid.to_string(),
            _ => format!("$(ps -o ppid= {})", helper.pid),
        };
        user.run(&format!("kill -KILL {pid}")).success();
        assert_eq!(step.wait().fails_with(message).stdout, "");
        assert_tidy(cluster(), &user);
        assert_eq!(stored(cluster(), &user, "containers"), [""; 0]);
    }
}

#[test]
fn a_broken_site_fails_container_jobs_only() {
    let cluster = start(Cluster::builder().nodes(2));
    let alice = cluster.user("alice");
    let on_nodes = |script: &str| {
        cluster
            .nodes()
            .iter()
            .for_each(|node| drop(node.run(script).success()))
    };
    for (damage, repair, message) in [
        (
            "mkdir -p /etc/pyxis; printf '\\n[store]\\nsise = 1\\n' >/etc/pyxis/pyxis.toml",
            "rm /etc/pyxis/pyxis.toml",
            "/etc/pyxis/pyxis.toml:3:",
        ),
        (
            "sed -i 's/$/ importer=relative/' /etc/slurm/plugstack.conf",
            "sed -i 's/ importer=.*//' /etc/slurm/plugstack.conf",
            "importer=relative",
        ),
        (
            "mv /usr/local/lib/slurm/pyxis /pyxis",
            "mv /pyxis /usr/local/lib/slurm",
            "the program `pyxis`",
        ),
        (
            "rm -rf /var/lib/pyxis; touch /var/lib/pyxis",
            "rm /var/lib/pyxis",
            "/var/lib/pyxis",
        ),
    ] {
        on_nodes(damage);
        assert_refused(&alice, "--container-image=busybox", message);
        assert_eq!(
            alice.sbatch("-N2", "srun echo plain").wait().lines(),
            ["plain"; 2]
        );
        on_nodes(repair);
    }
    alice.run(&format!("{BUSYBOX} -N2 true")).success();
    cluster.assert_clean();
}

#[test]
fn a_job_that_locks_its_own_files_is_cleaned_up() {
    let user = user();
    user.run(&format!(
        "{BUSYBOX} -w node1 sh -c 'mkdir -p /a/b; touch /a/b/c; chmod 0 /a/b/c /a/b /a /'"
    ))
    .success();
    assert_tidy(cluster(), &user);
}

#[test]
fn the_clean_up_keeps_no_cgroup_of_a_job() {
    let cluster = start(Cluster::builder().nodes(1));
    let files = "sh -c 'mkdir /many; cd /many; seq 2000 | xargs touch'";
    let jobs = format!("for job in $(seq 10); do {BUSYBOX} {files}; done");
    cluster.user("alice").run(&jobs).success();
    cluster.assert_clean();
    let left = cluster
        .node(1)
        .run("find /sys/fs/cgroup -type d -name 'job_*'");
    assert_eq!(left.success(), "");
}
