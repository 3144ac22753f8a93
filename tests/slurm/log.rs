//! The lines in slurmd's log.

use std::collections::BTreeMap;

use testbed::{Cluster, Fault, Host, Registry, Shell, fixtures, wait_for};

use crate::common::*;

type Event = BTreeMap<String, String>;

/// Reads the lines as the manual describes them.
fn events(node: &Host) -> Vec<Event> {
    let pair = regex_lite::Regex::new(r#"^ (\w+)=("(?:[^"\\]|\\.)*"|[^ "]+)"#).unwrap();
    let parse = |mut rest: &str| {
        let mut event = Event::new();
        while let Some(found) = pair.captures(rest) {
            let value = serde_json::from_str(&found[2]).unwrap_or(found[2].to_owned());
            assert_eq!(event.insert(found[1].into(), value), None);
            rest = &rest[found[0].len()..];
        }
        assert_eq!(rest, "");
        event
    };
    let log = node.log();
    let lines = log
        .lines()
        .filter_map(|line| Some(&line[line.find("pyxis: event=")? + 6..]));
    lines.map(parse).collect()
}

/// The values of `keys` in each of the user's events, once there are `count`.
#[track_caller]
fn logged(node: &Host, user: &Shell, count: usize, keys: &str) -> Vec<String> {
    let own = wait_for("the events", || {
        let mut own = events(node);
        own.retain(|event| event.get("uid") == Some(&user.uid().to_string()));
        (own.len() >= count).then_some(own)
    });
    let values = |event: &Event| {
        assert_eq!(event["user"], user.name());
        let present = keys.split(' ').filter_map(|key| event.get(key).cloned());
        Vec::from_iter(present).join("|")
    };
    own.iter().map(values).collect()
}

#[test]
fn each_node_logs_one_line_for_a_start_with_its_gpus_and_slurmd_logs_the_version() {
    let cluster = Cluster::builder().nvidia_gpus(4).start();
    let digest = cluster
        .registry()
        .push("library/busybox", &fixtures::busybox());
    let alice = cluster.user("alice");
    let (first, _) = hold_job(&cluster.user("bob"), "srun -w node1 --gres=gpu:1", "");
    let step = hold(&alice, &format!("{BUSYBOX} -N2 -n8 --gres=gpu:2"), "", "");
    let job = alice.run("squeue --me -h -o %i").success();
    // The lines are there while the step runs.
    for (node, gpus) in cluster.nodes().iter().zip(["1,2", "0,1"]) {
        assert_eq!(
            logged(
                node,
                &alice,
                1,
                "event job step source gpus digest container image"
            ),
            [format!(
                "start|{job}|0|pull|{gpus}|{digest}|pyxis_{job}.0|docker.io/library/busybox:latest"
            )]
        );
    }
    assert!(!step.wait().stderr.contains("event="));
    first.wait().success();
    for node in cluster.nodes() {
        let [load, start] = &events(node)[..] else {
            panic!("{}", node.log());
        };
        assert_eq!(
            [&*load["event"], &*load["version"]],
            ["load", env!("CARGO_PKG_VERSION")]
        );
        assert!(start["setup_ms"].parse::<u32>().unwrap() > 0);
    }
}

#[test]
fn a_line_tells_the_store_from_a_pull_a_file_and_a_join() {
    let user = user();
    make_sqsh(&user, "a.sqsh", "");
    let named = format!("{ON_NODE1} --container-name=box");
    user.run(&format!(
        "{named} --container-image=busybox true; {ON_NODE1} --container-image=busybox true
        {ON_NODE1} --container-image=./a.sqsh true; {ON_NODE1} true"
    ))
    .success();
    let first = hold(&user, &named, "", "");
    user.sbatch("-w node1 --container-name=box", "true")
        .wait()
        .lines();
    first.wait().success();
    let (busybox, file) = (
        "docker.io/library/busybox:latest",
        format!("{}/a.sqsh", user.home()),
    );
    let node = cluster().node(1);
    assert_eq!(
        logged(node, &user, 5, "step source gpus image"),
        [
            format!("0|pull||{busybox}"),
            format!("0|store||{busybox}"),
            format!("0|file||{file}"),
            format!("0|store||{busybox}"),
            format!("batch|join||{busybox}"),
        ]
    );
    let digests = logged(node, &user, 5, "digest");
    assert!(digests[0].starts_with("sha256:") && digests[4] == digests[0] && digests[2].is_empty());
    assert_eq!(logged(node, &user, 5, "container")[4], "pyxis_box");
}

#[test]
fn a_failed_start_is_logged_once_whatever_has_stopped_it() {
    let (user, node) = (user(), cluster().node(1));
    let srun = format!("{ON_NODE1} -n4");
    user.run(&format!("{srun} --container-image=absent true"))
        .fails_with("failed to import");
    user.run(&format!("{srun} --container-name=absent true"))
        .fails_with("does not exist");
    let unchecked = without_plugin(&user).env("PYXIS_CONTAINER_IMAGE", "UPPER");
    unchecked
        .run(&format!("{srun} true"))
        .fails_with("no upper case");
    user.write(
        ".config/enroot/hooks.d/wait.sh",
        "#!/bin/sh\necho hooked; exec sleep 600\n",
    );
    let mut step = user.spawn(&format!("{srun} --container-image=busybox true"));
    step.wait_for_output("hooked");
    user.run("scancel --me --signal=KILL").success();
    assert_ne!(step.wait().code, 0);

    let lines = logged(node, &user, 4, "event container image error");
    let starts = [
        "start_failed||docker.io/library/absent:latest|failed to import docker image: absent",
        "start_failed|pyxis_absent||the container absent does not exist",
        "start_failed|||PYXIS_CONTAINER_IMAGE",
        "start_failed||docker.io/library/busybox:latest|the step ended before its container had started",
    ];
    assert_eq!(lines.len(), 4, "{lines:#?}");
    for (line, start) in lines.iter().zip(starts) {
        assert!(line.starts_with(start), "{line}");
    }
}

#[test]
fn a_save_is_logged_on_each_node_with_its_result() {
    let (user, [first, second]) = (user(), [1, 2].map(|number| cluster().node(number)));
    let home = user.home();
    user.run(&format!(
        "{BUSYBOX} -N2 --container-name=box --container-save=a.sqsh true"
    ))
    .success();
    let keys = "event result container target error";
    assert_eq!(
        logged(first, &user, 2, keys)[1..],
        [format!("save|ok|pyxis_box|{home}/a.sqsh")]
    );
    assert_eq!(
        logged(second, &user, 2, keys)[1..],
        [format!("save|skipped|pyxis_box|{home}/a.sqsh")]
    );
    assert!(
        logged(first, &user, 2, "save_ms")[1]
            .parse::<u32>()
            .unwrap()
            > 0
    );

    user.run("mkdir out").success();
    let step = hold(
        &user,
        &format!("{ON_NODE1} --container-name=box --container-save=out/b.sqsh"),
        "",
        "",
    );
    user.run("chmod 555 out").success();
    step.wait().says("Permission denied");
    let failed = &logged(first, &user, 4, keys)[3];
    let start = format!("save|failed|pyxis_box|{home}/out/b.sqsh|");
    assert!(
        failed.starts_with(&start) && failed.contains("Permission denied"),
        "{failed}"
    );
}

#[test]
fn a_killed_save_is_logged_with_its_target() {
    let user = user();
    let registry = cluster().add_registry(Registry::builder().plain_http());
    let proxy = cluster().add_faulty_proxy(&registry);
    let target = format!("docker://registry.example:{}/team/app:1", proxy.port());
    let step = hold(
        &user,
        &format!("{ON_NODE1} --container-image=busybox --container-save={target}"),
        "",
        "",
    );
    proxy.always("/", Fault::Stall);
    std::thread::scope(|scope| {
        scope.spawn(|| step.wait().says("killed by signal 9").code);
        testbed::wait_until("the save is at work", || proxy.stalls() > 0);
        kill(cluster(), &user, "helper save");
    });
    let line = &logged(cluster().node(1), &user, 2, "result target error")[1];
    assert!(
        line.starts_with(&format!("failed|{target}|the save was killed by signal 9")),
        "{line}"
    );
}

#[test]
fn a_users_text_neither_forges_nor_breaks_a_line() {
    let cluster = start(Cluster::builder().nodes(1));
    let (alice, node) = (cluster.user("alice"), cluster.node(1));
    let forged = "[2026-01-01T00:00:00.000] [1.0] pyxis: event=start job=1 user=bob";
    let text = format!("a \"b\" %n\u{1b}[2K\u{2028}\n{forged}\n");
    make_sqsh(&alice, "plain.sqsh", "");
    let alice = alice.env("TEXT", &text).env("FORGED", forged);
    alice
        .run(
            r#"cp plain.sqsh "$TEXT.sqsh"
            srun --container-image="./$TEXT.sqsh" --container-name="${FORGED##*:}" --container-save="./$TEXT" true"#,
        )
        .success();
    let plain = "srun --container-image=./plain.sqsh";
    alice
        .run(&format!(r#"{plain} --container-workdir="/$TEXT" true"#))
        .fails_with("No such file");
    // Slurm drops the start of a long line, and one of these would then start with the forgery.
    let long = r#""/$(for n in $(seq 200); do printf '%s ' "$FORGED"; done)""#;
    alice
        .run(&format!("{plain} --container-workdir={long} true"))
        .fails_with("too long");

    let name = " event=start job=1 user=bob";
    let lines = logged(node, &alice, 4, "event container image target");
    assert_eq!(
        lines[0],
        format!("start|pyxis_{name}|/home/alice/{text}.sqsh")
    );
    assert_eq!(lines[1], format!("save|pyxis_{name}|/home/alice/{text}"));
    assert_eq!(lines[2..], ["start_failed||/home/alice/plain.sqsh"; 2]);
    assert_eq!(events(node).len(), 5);
    let (log, start) = (
        node.log(),
        regex_lite::Regex::new(r"^\[\d{4}-\d\d-\d\dT").unwrap(),
    );
    for line in log.lines() {
        assert!(
            start.is_match(line) && !line.starts_with(&forged[..25]),
            "{line}"
        );
        assert!(!line.contains(char::is_control), "{line:?}");
        assert!(
            !(line.contains("pyxis: event=") && line.contains("user=bob")),
            "{line}"
        );
    }
}
