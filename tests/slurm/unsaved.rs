//! The warning about results that end with their container.

use testbed::{Cluster, Shell};

use crate::common::*;

const WRITE: &str = "mkdir ~/ckpt; echo w >~/ckpt/model.pt";

fn warnings(text: &str) -> Vec<&str> {
    let found = text
        .lines()
        .filter_map(|line| line.split_once("pyxis: warning: lost with the container "));
    found
        .map(|(_, rest)| rest.split(';').next().unwrap())
        .collect()
}

fn lost(user: &Shell) -> String {
    format!("on node1: 2 B in 1 file under {}/ckpt", user.home())
}

#[test]
fn one_closing_line_says_how_much_where_and_how_to_keep_it() {
    let user = user();
    let srun = format!("{BUSYBOX} -w node1");
    let output = user.run(&format!("{srun} -n4 sh -c '{WRITE}; true'"));
    output.success();
    assert_eq!(warnings(&output.stderr), [lost(&user)]);
    output.says("mount their directory with --container-mounts or add --container-save");
    let copied = user
        .env("PYXIS_ROOT", "copy")
        .run(&format!("{srun} sh -c '{WRITE}; exit 3'"));
    assert_eq!(warnings(&copied.stderr), [lost(&user)]);
    let shown = on_terminal(&user, &format!("{srun} --pty sh -c '{WRITE}'"), &[]);
    assert_eq!(warnings(&shown), [lost(&user)]);

    let options = "-w node1 --container-image=busybox";
    let output = user.sbatch(options, WRITE).wait().output;
    assert_eq!(warnings(output.lines().last().unwrap()), [lost(&user)]);
    let job = user.sbatch(options, &format!("{WRITE}; echo ready; sleep 600"));
    job.wait_for_output("ready");
    user.run(&format!("scancel {}", job.id)).success();
    assert_eq!(warnings(&job.wait().output), [lost(&user)]);
    assert_tidy(cluster(), &user);
}

#[test]
fn nothing_is_said_of_what_is_kept_or_is_no_result() {
    let user = user();
    let cache = "mkdir -p ~/.cache/pip; echo x >~/.cache/pip/x; echo x >/tmp/x; echo x >/etc/x";
    for (options, script) in [
        ("", "true"),
        ("", cache),
        ("--container-mount-home", WRITE),
        ("--container-name=kept", WRITE),
        ("--container-save=kept.sqsh", WRITE),
        ("--no-container-warn-unsaved", WRITE),
    ] {
        let output = user.run(&format!("{BUSYBOX} {options} sh -ec '{script}'"));
        output.success();
        assert_eq!(warnings(&output.stderr), [""; 0], "{options} {script}");
    }
    let install = "apt-get -qq update && apt-get -qq install greeter && python3 -c \"import json\"";
    let output = user.run(&format!(
        "{DEBIAN} --container-remap-root sh -c '{install}'"
    ));
    output.success();
    assert_eq!(warnings(&output.stderr), [""; 0]);
}

#[test]
fn the_last_step_in_a_container_speaks_for_all() {
    let user = user();
    let (first, job) = hold_job(&user, &format!("{BUSYBOX} -w node1"), WRITE);
    let join = format!("{ON_NODE1} --container-name={job}.0");
    assert_eq!(warnings(&user.run(&format!("{join} true")).stderr), [""; 0]);
    let last = hold(&user, &join, "", "");
    assert_eq!(warnings(&first.wait().stderr), [""; 0]);
    assert_eq!(warnings(&last.wait().stderr), [lost(&user)]);
}

#[test]
fn a_site_sets_the_default_and_its_job_scope_drops_named_containers() {
    let builder = Cluster::builder()
        .nodes(1)
        .plugin_arguments("container_scope=job");
    let cluster = start(builder.settings("warnings.unsaved = false"));
    let alice = cluster.user("alice");
    let options = "--container-image=busybox --container-name=box";
    assert_eq!(
        warnings(&alice.sbatch(options, WRITE).wait().output),
        [""; 0]
    );
    let asking = alice.env("PYXIS_CONTAINER_WARN_UNSAVED", "1");
    let job = asking.sbatch(options, &format!("srun sh -c '{WRITE}'"));
    assert_eq!(warnings(&job.wait().output), [lost(&alice)]);
}
