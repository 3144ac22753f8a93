//! The test cluster itself, with no plugin.

use testbed::{Cluster, Plugin, fixtures};

#[test]
fn plain_jobs_run_on_two_nodes_and_nothing_remains() {
    let cluster = Cluster::builder()
        .plugin(Plugin::Absent)
        .nvidia_gpus(2)
        .start();
    let alice = cluster.user("alice");
    let tasks = alice.run("srun -N2 sh -c 'echo $(hostname) $(id -Gn)'");
    assert_eq!(
        tasks.sorted_lines(),
        ["node1 alice research", "node2 alice research"]
    );

    let job = alice.sbatch("-N2", "srun touch /tmp/mark; echo $SLURM_JOB_NODELIST");
    assert_eq!(job.wait().lines(), ["node[1-2]"]);
    assert!(cluster.node(2).path("/tmp/mark").exists());
    assert!(!cluster.login().path("/tmp/mark").exists());

    let allowed = alice.run(
        "srun --gres=gpu:1 sh -c 'for n in 0 1; do test -r /dev/nvidia$n && echo $n; done; true'",
    );
    assert_eq!(allowed.lines(), ["0"]);

    cluster.assert_clean();
    let footprint = cluster.footprint();
    assert!(footprint.iter().all(|path| path.exists()));
    drop(cluster);
    assert!(!footprint.iter().any(|path| path.exists()), "{footprint:?}");
}

#[test]
fn the_only_network_is_loopback_with_the_registry_on_it() {
    let cluster = Cluster::builder()
        .plugin(Plugin::Absent)
        .nodes(1)
        .private_tmp()
        .start();
    let image = fixtures::debian();
    let digest = cluster.registry().push("library/debian:12", &image);
    let alice = cluster.user("alice");
    assert_eq!(alice.run("srun ls /sys/class/net").lines(), ["lo"]);

    let sum = alice.run(
        "srun curl -sSf -H 'Accept: application/vnd.oci.image.manifest.v1+json' \
         https://registry-1.docker.io/v2/library/debian/manifests/12 | sha256sum",
    );
    assert_eq!(format!("sha256:{}", &sum.success()[..64]), digest);
    let layer = &image.layers[1].blob;
    alice
        .run(&format!(
            "curl -sSf https://nvcr.io/v2/library/debian/blobs/{} | gzip -t",
            layer.digest
        ))
        .success();
    assert_eq!(cluster.registry().downloads(layer), 1);
    cluster.assert_clean();
}
