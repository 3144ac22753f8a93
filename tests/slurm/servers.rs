//! Steps that join a container keep its `.sqsh`, whatever becomes of the step that started it.

use testbed::{Cluster, Shell, wait_until};

use crate::common::*;

const FILES: &str = "for n in 1 2 3; do seq ${n}00000 >$n; done";

fn servers(cluster: &Cluster, user: &Shell) -> Vec<u32> {
    let all = cluster.processes().into_iter();
    let own = all.filter(|p| p.uid == user.uid() && p.command.ends_with("helper serve"));
    own.map(|process| process.pid).collect()
}

#[test]
fn each_step_that_joins_outlasts_those_before_it() {
    for (name, mode) in [
        ("", ""),
        ("box", ""),
        ("box", ":no_exec --container-remap-root"),
    ] {
        let user = user();
        make_sqsh(&user, "image.sqsh", FILES);
        let naming = name.replace("box", "--container-name=box");
        let first = hold(
            &user,
            &format!("{ON_NODE1} --container-image=image.sqsh {naming}"),
            "echo $SLURM_JOB_ID.$SLURM_STEP_ID",
            "",
        );
        let label = first.stdout().lines().next().unwrap().to_owned();
        let name = if name.is_empty() { &label } else { name };
        let join = format!("{ON_NODE1} -Q --container-name={name}{mode}");
        let second = hold(&user, &join, "", "tail -n1 /1");
        let third = hold(
            &user,
            &format!("{join} --container-save=out.sqsh"),
            "",
            "tail -n1 /2; test $(stat -c %u /2) = $(id -u)",
        );
        user.run("rm image.sqsh").success();
        first.wait().success();
        let output = second.wait();
        assert_eq!(
            (output.lines(), &*output.stderr),
            (vec!["ready".into(), "100000".into()], "")
        );
        assert_eq!(third.wait().lines(), ["ready", "200000"]);
        assert_eq!(
            user.run("unsquashfs -cat out.sqsh 3 | wc -l").success(),
            "300000"
        );
        assert_tidy(cluster(), &user);
    }
}

#[test]
fn a_request_that_a_server_has_taken_is_answered_when_that_server_is_killed_or_stopped() {
    let export = &uncached_file_server("");
    let cluster = start(Cluster::builder().nodes(1).node_setup(export));
    for signal in ["KILL", "STOP"] {
        let user = cluster.new_user().env("PYXIS_BACKGROUND", "no");
        make_sqsh(&user, "image.sqsh", FILES);
        user.run("cp -n image.sqsh /shared/export").success();
        let first = hold(
            &user,
            "srun --container-image=/srv/image.sqsh",
            "echo $SLURM_JOB_ID.$SLURM_STEP_ID",
            "",
        );
        let [server] = servers(&cluster, &user)[..] else {
            panic!("one step has one server");
        };
        let label = first.stdout().lines().next().unwrap().to_owned();
        let mut second = hold(
            &user,
            &format!("srun --container-name={label}"),
            "ls -l /1 >/dev/null; echo ready; read go; wc -l </1",
            "",
        );
        // While the file server is stopped, the first server cannot answer what it has taken.
        let file_server =
            (cluster.processes().into_iter()).find(|p| p.command.starts_with("bindfs"));
        let file_server = file_server.unwrap().pid;
        let node = cluster.node(1);
        node.run(&format!("kill -STOP {file_server}")).success();
        second.send("go\n");
        wait_until("the server has taken a request", || {
            let waits = format!("grep -q request_wait_answer /proc/{server}/task/*/stack");
            node.run(&waits).code == 0
        });
        node.run(&format!(
            "kill -{signal} {server}; kill -CONT {file_server}"
        ))
        .success();
        second.wait_for_output("100000");
        second.wait().success();
        node.run(&format!("kill -CONT {server} || true")).success();
        let _ = first.wait();
    }
    cluster.assert_clean();
}

#[test]
fn the_server_of_a_command_ends_with_that_command() {
    let user = user();
    make_sqsh(&user, "image.sqsh", FILES);
    let step = hold(
        &user,
        &format!("{ON_NODE1} --container-image=image.sqsh --container-name=box"),
        "",
        "",
    );
    let on_node = user.on(cluster().node(1));
    assert_eq!(
        on_node.run("pyxis start box tail -n1 /1").success(),
        "100000"
    );
    wait_until("only the step has a server", || {
        servers(cluster(), &user).len() == 1
    });

    let command = hold(&on_node, "pyxis start box", "", "tail -n1 /2");
    step.wait().success();
    assert_eq!(command.wait().lines(), ["ready", "200000"]);
    assert_tidy(cluster(), &user);
}
