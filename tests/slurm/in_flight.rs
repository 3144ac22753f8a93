//! A running step keeps no descriptor in a socket that counts against its user.
//!
//! The kernel counts by uid across all clusters, so each test here has a user that no other test has.

use std::time::Duration;

use testbed::Cluster;
use testbed::gpus::elf;

use crate::common::*;

fn cluster_with_probe(builder: testbed::ClusterBuilder) -> Cluster {
    let probe = elf::compile(include_str!("pass_descriptor.c"), &[]);
    start(
        builder
            .nodes(1)
            .executable("/usr/local/bin/pass-descriptor", probe),
    )
}

#[test]
fn steps_of_every_kind_leave_their_user_all_descriptors() {
    let cluster = cluster_with_probe(Cluster::builder());
    let user = cluster.user("user199");
    make_sqsh(&user, "image.sqsh", "");
    let options = [
        "--container-image=busybox -n2 --container-unshare=net,ipc,uts",
        "--container-image=./image.sqsh --container-save=out.sqsh",
        "--container-image=busybox --container-name=box",
        "--container-name=box:exec",
    ];
    let steps = options.map(|options| hold(&user, &format!("srun {options}"), "", ""));
    let job = user.sbatch(
        "--container-image=busybox",
        "srun sh -c 'echo ready; sleep 600'",
    );
    job.wait_for_output("ready");
    testbed::wait_until("no descriptor waits", || {
        user.run("pass-descriptor").code == 0
    });
    user.run(&format!("scancel {}", job.id)).success();
    steps
        .into_iter()
        .for_each(|step| drop(step.wait().success()));
    cluster.assert_clean();
}

#[test]
#[ignore = "runs 1,000 steps at once: `make test-heavy`"]
fn heavy_a_thousand_steps_run_under_a_limit_of_1024_descriptors() {
    let cluster = cluster_with_probe(Cluster::builder());
    let user = cluster.user("user200").patience(Duration::from_secs(1500));
    let step = "srun --quiet --overlap -n1 --container-image=busybox --container-mounts=.:/work \
        sh -c 'echo >>/work/started; exec sleep 3000'";
    let script = format!(
        "#!/bin/bash
        ulimit -Sn 1024; touch started
        for count in $(seq 1000); do
            {step} </dev/null &
            until [ $(wc -l <started) -gt $((count - 8)) ]; do sleep 0.1; done
        done
        until [ $(wc -l <started) = 1000 ]; do sleep 1; done
        sleep 1; pass-descriptor && echo passed with $(jobs -r | wc -l) steps\n"
    );
    user.write("steps", script);
    assert_eq!(
        user.run("salloc --quiet ./steps 2>errors").success(),
        "passed with 1000 steps"
    );
    assert!(
        !user.read("errors").contains("error: pyxis"),
        "{}",
        user.read("errors")
    );
}
