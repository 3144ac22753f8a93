//! The upgrade of docs/install.md, from the package of the last release and under running jobs.

use std::fs;
use std::path::PathBuf;

use testbed::{Cluster, Host, Plugin, example, fixtures, wait_until};

use crate::deb::with_packages;
use crate::make::{VERSION, run_in};

const LAST_RELEASE: &str = "1768bec";

/// Builds that release from this repository's history, once for all runs.
fn last_release() -> PathBuf {
    let directory = fixtures::directory(&format!("release-{LAST_RELEASE}"), |directory| {
        let build = format!(
            "set -o pipefail; unset MAKEFLAGS CARGO_TARGET_DIR; source=$(mktemp -d); trap 'rm -r $source' EXIT
            git -C \"$CHECKOUT\" archive {LAST_RELEASE} | tar -xC $source
            make -C $source PROFILE=dev all deb PACKAGES=\"$PWD\" >&2; mv pyxis-rs_*.deb pyxis-rs.deb"
        );
        run_in(directory, &build);
    });
    directory.join("pyxis-rs.deb")
}

fn cluster_of_last_release() -> Cluster {
    let builder = (Cluster::builder().plugin(Plugin::Absent))
        .root(fixtures::debian_12_root())
        .file("/home/root/old.deb", fs::read(last_release()).unwrap());
    let builder = with_packages(builder);
    let cluster = builder
        .host_setup("dpkg --install old.deb")
        .host_setup(&example("ln -sf /usr/share/pyxis/pyxis.conf"))
        .host_setup("sed -i 's/^#remap_root = false/remap_root = true/' /etc/pyxis/pyxis.toml")
        .start();
    cluster
        .registry()
        .push("library/busybox", &fixtures::busybox());
    cluster
}

fn install(host: &Host) {
    assert_eq!(host.run("pyxis --version").success(), "pyxis 0.1.0");
    host.run(&example("--force-confold")).success();
    assert_eq!(
        host.run("pyxis --version").success(),
        format!("pyxis {VERSION}")
    );
}

#[test]
#[ignore = "`make test-packages`"]
fn running_and_queued_jobs_and_stored_containers_outlast_an_upgrade() {
    let cluster = cluster_of_last_release();
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    let busybox = "-w node1 --container-image=busybox";
    alice
        .run(&format!(
            "srun {busybox} --container-name=kept --container-save=old.sqsh sh -c 'echo kept >/note'"
        ))
        .success();
    let script = "echo running >/note; echo ready; until [ -e /shared/go ]; do sleep 0.1; done
        srun -N2 --container-name=own sh -c 'echo $(hostname) $(id -u)' 2>/dev/null | sort";
    let options = "--container-mounts=/shared --container-name=running --container-save=job.sqsh";
    let batch = alice.sbatch(&format!("-N2 --container-image=busybox {options}"), script);
    batch.wait_for_output("ready");
    let mut step = alice.spawn(
        "srun -w node1 --container-image=./old.sqsh --container-save=step.sqsh \
            sh -c 'echo ready; cat >/dev/null; cat /note; echo step >/note'",
    );
    step.wait_for_output("ready");
    let queued = alice.sbatch(
        &format!("--hold {busybox} --container-env=A=queued"),
        "echo $A",
    );

    cluster.nodes().iter().for_each(install);
    let from_old_login =
        alice.run("srun -w node1 --container-name=kept sh -c 'echo $(id -u) $(cat /note)'");
    assert_eq!(from_old_login.success(), "0 kept");
    install(cluster.login());
    // The cluster has no systemd.
    let check = example("systemctl restart slurmd").replace("systemctl restart slurmd", "");
    for number in [1, 2] {
        cluster.restart_slurmd(number);
        let node = cluster.node(number);
        node.run(&check).success();
        assert!(
            node.log()
                .contains(&format!("pyxis: event=load version={VERSION}\n"))
        );
    }
    let old_processes = || node.run(&example("(deleted)")).stdout;
    assert_ne!(old_processes(), "");

    let joined = alice.run("srun -w node1 --container-name=running:exec cat /note");
    assert_eq!(joined.success(), "running");
    let listed = node.run("pyxis list --all-users | awk '/pyxis_running/ { print $1, $6 }'");
    assert_eq!(listed.success(), "alice now");
    alice
        .run(&format!("touch /shared/go; scontrol release {}", queued.id))
        .success();
    assert_eq!(batch.wait().lines(), ["ready", "node1 0", "node2 0"]);
    assert_eq!(step.wait().lines(), ["ready", "kept"]);
    assert_eq!(queued.wait().lines(), ["queued"]);
    for (file, note) in [("old", "kept"), ("job", "running"), ("step", "step")] {
        let read = alice.run(&format!("srun --container-image=./{file}.sqsh cat /note"));
        assert_eq!(read.success(), note);
    }

    wait_until("no process of the old release is left", || {
        old_processes().is_empty()
    });
    node.run("sed -i '/^\\[registries]/a denied = [\"busybox\"]' /etc/pyxis/pyxis.toml")
        .success();
    alice
        .run("srun -w node1 --container-name=kept true")
        .fails_with("this site has denied busybox");
    let export =
        "srun -w node1 pyxis export pyxis_kept; srun --container-image=./pyxis_kept.sqsh cat /note";
    assert_eq!(alice.run(export).success(), "kept");
    cluster.assert_no_drained_node();
    cluster.assert_nothing_left_of(&alice);
}
